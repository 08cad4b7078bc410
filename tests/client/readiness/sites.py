"""A synthetic site whose table and features a test can spoil."""

import pandas as pd
import tomli_w

from sitecal_client.folder import SiteFolder, SiteSettings
from sitecal_client.readiness.checks import check_site
from tests.client.bags.files import tiles, write_h5


def make_site(root, labels, **columns):
    names = [f"p{number:03}" for number in range(len(labels))]
    slides = [f"{name}-s" for name in names]
    folder = SiteFolder(root / "site")
    settings = SiteSettings(name="North", cases="../cases.csv", features="../features")
    folder.create(settings, split_key=b"k" * 32)
    table = pd.DataFrame({"patient": names, "slide": slides, "label": labels, **columns})
    table.to_csv(root / "cases.csv", index=False)
    for seed, slide in enumerate(slides):
        write_h5(root / "features" / f"{slide}.h5", tiles(seed=seed))
    return folder


def study_file(root, **settings):
    path = root / "study.toml"
    path.write_text(tomli_w.dumps({"classes": ["A", "B"], **settings}))
    return str(path)


def findings(folder, study=None):
    return dict(check_site(folder, study))


def with_status(found, status):
    return {subject for subject, finding in found.items() if finding.status == status}
