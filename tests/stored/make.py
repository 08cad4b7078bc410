"""Archive what this version stores, with its answers, for later versions to be tested on.

python -m tests.stored.make

Run it for each release. All the data are synthetic.
"""

import os
import shutil
import sys
import tarfile
import tempfile
import threading
from importlib.metadata import version
from pathlib import Path

import h5py
import numpy as np
import pandas as pd

import sitecal
from sitecal.demo.hospitals import CLASSES
from sitecal.demo.slides import paint, write_slide
from sitecal_client.daily.watcher import Watcher
from sitecal_client.folder import SiteFolder
from sitecal_client.models.pretrained import FOLDER_VARIABLE
from sitecal_client.release.release import load_release
from sitecal_server.folder import CoordinatorFolder
from tests.client.encoders.small import tiny_weights
from tests.client.models.textbook import random_checkpoint, save_checkpoint
from tests.client.slides.scans import EVERYWHERE
from tests.server.service.hospitals import THREE, Hospitals
from tests.small_study import QUICK, read_table, set_settings
from tests.stored.images import simulate_decoder, simulate_tile_models
from tests.stored.reading import ARCHIVES, PASSWORD, STUDY, command, embed, read_out

TILES, WIDTH = 20, 8
SMALL = {"model.hidden": 16, "training.learning_rate": 0.02}
# Every head of embeddings, every output layer, and each other part that changes a score.
MODELS = {
    "clam": {
        "model": {"head": "clam", "output": "mc-dropout", "output_width": 16},
        "elimination": {"method": "proxy", "share": 0.2, "rounds": 3},
    },
    "transmil": {
        "model": {"head": "transmil", "output": "sngp", "random_features": 32},
        "calibration": {"ood_score": "uncertainty"},
    },
    "mean": {
        "model": {"head": "mean", "output": "vbll", "output_width": 16},
        "calibration": {"score": "aps", "defer": 0.2},
    },
    "linear": {
        "model": {"head": "linear", "output": "vbll-generative", "output_width": 16},
        "calibration": {"ood_score": "probability", "guarantee": "group", "group": "sex"},
    },
    "ensemble": {
        "model": {"output": "variational", "members": 2},
        "elimination": {"method": "clusters", "share": 0.2, "rounds": 3},
    },
    "swag": {"model": {"swag_rounds": 2}, "calibration": {"max_error": 0.3}},
}


def write_cohort(folder, patients, seed):
    """`patients` is a count for each hospital. North's style leans towards the first class."""
    rng, rows = np.random.default_rng(seed), []
    (folder / "features").mkdir(parents=True)
    for site, count in patients.items():
        for _ in range(count):
            name, label = f"synthetic-{seed}-{len(rows):03}", rng.integers(len(CLASSES))
            centre = rng.normal(2 * np.eye(WIDTH)[label], 0.6)
            centre[0] += 2 * (site == "North")
            with h5py.File(folder / f"features/{name}.h5", "w") as file:
                # Whole numbers compress well.
                file["features"] = rng.normal(centre, size=(TILES, WIDTH)).round().astype("f2")
                file["coords"] = 256 * np.stack(np.divmod(np.arange(TILES), 5), axis=1)
            rows.append((name, name, CLASSES[label], site, rng.choice(["female", "male"])))
    table = pd.DataFrame(rows, columns=["patient", "slide", "label", "site", "sex"])
    table.to_csv(folder / "cases.csv", index=False)
    return folder / "cases.csv", folder / "features"


def federate(root, scratch, cohort):
    with Hospitals(scratch, cohort, THREE) as hospitals:
        hospitals.start()
        hospitals.connect()
        hospitals.reaches(hospitals.submit(name=STUDY, **SMALL), "finished")
    hub = shutil.copytree(hospitals.folder.root, root / "coordinator")
    # Its private key comes first.
    server = CoordinatorFolder(hub).tls_files.server
    server.write_text("".join(server.read_text().partition("-----BEGIN CERTIFICATE")[1:]))
    command(
        "coordinator", "export", STUDY, "--dir", hospitals.folder.root, "--out", root / "export"
    )
    site = SiteFolder(shutil.copytree(hospitals.sites["North"].root, root / "site"))
    shutil.copy(site.settings().cases, root / "north.parquet")
    set_settings(site, cases="../north.parquet", features="../cohort/features")
    for side, folder in (("coordinator", hub), ("site", site.root)):
        command(side, "user", "add", "ann", "--dir", folder, typed=f"{PASSWORD}\n")
    return site


def use_daily(site, new):
    """Predictions, diagnoses, a second release and an erasure."""
    where = {"watch__cases": "../new/cases.csv", "watch__features": "../new/features"}
    set_settings(site, **where, watch__audit_share=1)
    watcher = Watcher(site, threading.Event(), threading.Lock())
    watcher.look()
    watcher.look()
    for row in new[:5].itertuples():
        command("site", "audit", row.patient, row.label, "--dir", site.root)
    command("site", "recalibrate", "--alpha", 0.2, "--dir", site.root)
    command("site", "forget", new["patient"].iloc[-1], "--yes", "--dir", site.root)
    watcher.look()
    watcher.look()


def simulate_models(root, scratch, cohort):
    (root / "pretrained").mkdir()
    checksum = save_checkpoint(root / "pretrained", random_checkpoint(WIDTH, layers=1))
    os.environ[FOLDER_VARIABLE] = str(root / "pretrained")
    pinned = {"head": "slide-encoder", "slide_encoder": {"sha256": checksum, "layers": 1}}
    for name, sections in ({"slide-encoder": {"model": pinned}} | MODELS).items():
        own = {f"{part}.{key}": v for part, keys in sections.items() for key, v in keys.items()}
        done = sitecal.simulate(*cohort, scratch / name, settings=QUICK | SMALL | own)
        site = SiteFolder(shutil.copytree(done.sites["North"], root / "models" / name))
        set_settings(site, features="../../cohort/features")
    assert any(load_release(SiteFolder(site)).pipeline.adapter for site in root.glob("models/*"))
    return done.predictions()


def embed_a_slide(root):
    def coarsen(weights):  # so that they compress
        weights.update({name: (32 * values).round() / 32 for name, values in weights.items()})

    tiny_weights(root / "encoder", change=coarsen)
    write_slide(root / "slide.svs", paint((620, 320), [EVERYWHERE], 1, 0), mpp=1, quality=30)
    embed(root, root / "embedded")


def write_folders(root, scratch):
    cohort = write_cohort(root / "cohort", {"North": 120, "South": 50, "East": 50}, seed=0)
    new, _ = write_cohort(root / "new", {"North": 30}, seed=1)
    table = read_table(new)
    table[["patient", "slide", "sex"]].to_csv(new, index=False)
    use_daily(federate(root, scratch, cohort), table)

    scored = simulate_models(root, scratch, cohort).filter(regex="^(patient|site|label|p_.*)$")
    scored.to_csv(root / "probabilities.csv", index=False)
    command("calibrate", root / "probabilities.csv", "--out", root / "calibrated")
    once = {"repeats": 1, "workers": 1, "compare": ["federated"], "settings": QUICK | SMALL}
    manifest = sitecal.validate(*cohort, scratch / "validation", **once).manifest
    (root / "validation.json").write_text(manifest.read_text().replace(f"{root}{os.sep}", ""))
    embed_a_slide(root)
    simulate_tile_models(root / "images", scratch)
    simulate_decoder(root / "images", scratch)
    read_out(root, root / "answers")


def worth_keeping(member):
    """No cache, no report, and no private key but the one that splits patients."""
    path = Path(member.name)
    unwanted = "**/bags", "*.html", "*.lock", "keys/identity", "keys/node", "ca.key"
    if any(map(path.match, unwanted)):
        return None
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main():
    archive = ARCHIVES / f"{version('sitecal')}.tar.xz"
    if archive.exists():
        sys.exit(f"{archive} exists, and a release's archive never changes. Raise the version.")
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary, "stored")
        write_folders(root, Path(temporary))
        with tarfile.open(archive, "w:xz") as file:
            file.add(root, ".", filter=worth_keeping)
    print(f"Wrote {archive}: {archive.stat().st_size // 1000} kB")


if __name__ == "__main__":
    main()
