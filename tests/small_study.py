"""A small synthetic federation that runs in a second or two."""

import pandas as pd
import tomli_w

from sitecal.demo.hospitals import CLASSES, Hospital, write_hospitals
from sitecal.simulation.folders import approved_proposal, create_sites, tables_by_site
from sitecal_client.cases.table import read_cases
from sitecal_client.site import Site
from sitecal_server.link.direct import DirectLink
from sitecal_shared.settings_file import read_toml, with_changes
from sitecal_shared.study import Study

HOSPITALS = (
    Hospital("North", 110, (0.5, 0.3, 0.2), style=1.0, ambiguity=0.7),
    Hospital("South", 80, (0.2, 0.5, 0.3), style=2.0, ambiguity=0.7),
    Hospital("East", 70, (0.3, 0.2, 0.5), style=2.0, ambiguity=0.7),
    Hospital("West", 30, (0.5, 0.0, 0.5), style=3.0, ambiguity=0.7),
    Hospital("Outpost", 8, (0.4, 0.3, 0.3), style=3.0, ambiguity=0.7),
)
QUICK = {"training.rounds": 4, "training.learning_rate": 0.004, "adaptation.steps": 3}


def write_cohort(folder):
    return write_hospitals(folder, HOSPITALS, seed=1)


def read_table(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def quick_study(**changes):
    base = {"classes": CLASSES, "groups": {"sex": ["female", "male"]}}
    dotted = {key.replace("__", "."): value for key, value in changes.items()}
    return Study.model_validate(with_changes(base, {**QUICK, **dotted}))


def site_folders(cohort, parent, only=None):
    cases, features = cohort
    tables = tables_by_site(read_cases(cases, groups=["sex"]))
    chosen = {name: table for name, table in tables.items() if only is None or name in only}
    return create_sites(parent, chosen, features=features, roles={}, seed=0)


def propose(folders, *, seed=0, **changes):
    """A quick study that every one of these sites has approved."""
    return approved_proposal(folders, quick_study(**changes), seed=seed)


def set_settings(folder, **changes):
    """Change site.toml, as in policy__smallest_cohort=3."""
    dotted = {key.replace("__", "."): value for key, value in changes.items()}
    settings = with_changes(read_toml(folder.settings_file), dotted)
    folder.settings_file.write_text(tomli_w.dumps(settings))


def direct_link(folders, *, masked=True):
    return DirectLink({name: Site(f, masked=masked).handle for name, f in folders.items()})


class RecordingLink:
    def __init__(self, link):
        self.link = link
        self.exchanges = []

    def exchange(self, requests, *, reply_limit):
        replies = self.link.exchange(requests, reply_limit=reply_limit)
        assert all(len(reply) <= reply_limit for reply in replies.values())
        self.exchanges.append((requests, replies))
        return replies
