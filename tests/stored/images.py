"""The part of an archive whose models read pixels."""

import shutil

import sitecal
from sitecal_client.folder import SiteFolder
from sitecal_client.release.release import load_release
from tests.client.pixels.patches import TILE_MODEL, TINTS, write_patches
from tests.client.segmentation.glands import SETTINGS, write_glands

DARK = {"West": (0.6, 0.5, 0.7)}
SMALLEST_BACKBONE = {"model.backbone.name": "test_efficientnet"}


def store(root, name, site, new):
    shutil.copytree(site, root / name / "site")
    new[["patient", "slide"]].to_csv(root / name / "new.csv", index=False)


def simulate_tile_models(root, scratch):
    """A site that trained and calibrated, and one that only adapted."""
    cases = write_patches(scratch / "patches", TINTS | DARK, each=2, mixed=True)
    cases.loc[cases["site"] == "West", "label"] = ""
    settings = TILE_MODEL | SMALLEST_BACKBONE | {"label_level": "item", "training.steps": 24}
    done = sitecal.simulate(cases, scratch / "patches", scratch / "tiles", settings=settings)
    assert load_release(SiteFolder(done.sites["West"])).pipeline.adapter
    for site in ("North", "West"):
        (folder := root / f"tile-{site}").mkdir(parents=True)
        new = write_patches(folder / "new", {"New": (TINTS | DARK)[site]}, patients=4, seed=1)
        store(root, folder.name, done.sites[site], new)


def simulate_decoder(root, scratch):
    glands = write_glands(scratch / "glands"), scratch / "glands"
    done = sitecal.simulate(*glands, scratch / "masks", study=SETTINGS)
    store(
        root,
        "decoder",
        done.sites["North"],
        write_glands(root / "decoder/new", {"New": {"test": 1}}),
    )
