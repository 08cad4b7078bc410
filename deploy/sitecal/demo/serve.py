"""`sitecal demo --serve`: a real deployment on loopback, left open on a finished study."""

import json
import secrets
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import tomli_w

from sitecal.demo.arrivals import NEW_PATIENTS, write_hospital_files
from sitecal.demo.hospitals import CLASSES
from sitecal.demo.setup import create_coordinator, enrol
from sitecal.simulation.folders import approve_everywhere
from sitecal.simulation.output import require_unused
from sitecal.simulation.processes import LOG, Processes, start_site, stop_sites
from sitecal_client.daily.status import workload
from sitecal_client.daily.store import Store
from sitecal_client.daily.tables import Decision
from sitecal_client.folder import SiteFolder
from sitecal_server.service import actions
from sitecal_server.service.coordinator import Coordinator
from sitecal_server.service.pace import Pace
from sitecal_server.service.run import running_service
from sitecal_server.service.status import status
from sitecal_server.store.records import State
from sitecal_shared.errors import SitecalError
from sitecal_shared.study import Study
from sitecal_shared.web.access.roles import AccountRole
from sitecal_shared.web.access.store import Access

STUDY = {"name": "Synthetic demo", "classes": CLASSES, "groups": {"sex": ["female", "male"]}}
ACTOR = "the demo"
ACCOUNT = "demo"
# Someone is watching, so they should not wait minutes for news of drift.
PACE = Pace(offer_s=1, drift_s=15)
LOOK_S = 0.5

Progress = Callable[[str, float], None]


@dataclass(frozen=True)
class ServedDemo:
    dashboard: str
    worklists: dict[str, str]  # by hospital
    account: str
    password: str
    study_file: Path


@contextmanager
def served_demo(folder: Path, *, seed: int, progress: Progress) -> Iterator[ServedDemo]:
    """Yields once the study has finished and the new patients are predicted."""
    require_unused(folder)
    progress("Making synthetic slides", 0)
    hospitals = write_hospital_files(folder / "synthetic-data", seed=seed)
    study_file = folder / "study.toml"
    study_file.write_text(tomli_w.dumps(STUDY))
    home = create_coordinator(folder / "coordinator")
    with ExitStack() as stack:
        service = stack.enter_context(running_service(home, PACE))
        progress("Enrolling the hospitals", 0.05)
        sites = {
            name: enrol(home, name, files, folder / "sites", seed=seed)
            for name, files in hospitals.items()
        }
        study = Study.model_validate(STUDY)
        proposal = actions.submit(service.coordinator, study, seed=seed, actor=ACTOR)
        approve_everywhere(sites, proposal, by=ACTOR)

        processes: Processes = {}
        stack.callback(stop_sites, processes)
        for name, site in sites.items():
            command = "site", "run", "--dir", site.root.absolute()
            processes[name] = start_site(site, "sitecal.demo.site_process", *command)
        password = secrets.token_hex(8)
        for root in (home.root, *(site.root for site in sites.values())):
            Access(root).accounts.add(ACCOUNT, AccountRole.ADMINISTRATOR, password, by=ACTOR)

        while not _has_finished(service.coordinator, proposal.id, progress):
            _pause(processes, sites)
        progress("Predicting new patients", 0.9)
        for name, site in sites.items():
            store = Store(site)
            while not _has_predicted(name, store):
                _pause(processes, sites)
        assert service.dashboard
        worklists = {name: _worklist(site) for name, site in sites.items()}
        yield ServedDemo(service.dashboard, worklists, ACCOUNT, password, study_file)


def _has_finished(coordinator: Coordinator, study: str, progress: Progress) -> bool:
    [view] = status(coordinator, study).studies
    if view.stop:
        raise SitecalError(f"The demo's study stopped. {view.stop.cause} {view.stop.cure}")
    if view.state is State.FINISHED:
        return True
    progress(view.stage or "Starting the hospitals", 0.1 + 0.8 * view.done)
    return False


def _has_predicted(name: str, store: Store) -> bool:
    work = workload(store)
    if work.problem:
        raise SitecalError(f"{name} could not predict its new patients. {work.problem}")
    return sum(work.cases.values()) - work.cases[Decision.UNPROCESSED] == NEW_PATIENTS


def _pause(processes: Processes, sites: Mapping[str, SiteFolder]) -> None:
    time.sleep(LOOK_S)
    for name, process in processes.items():
        if (ending := process.poll()) is not None:
            raise SitecalError(
                f"The process of {name!r} ended with status {ending}. Unless memory ran out, "
                f"the cause is in {sites[name].root / LOG}."
            )


def _worklist(site: SiteFolder) -> str:
    """Its address, which the daemon logs before it takes part in anything."""
    for line in (site.root / LOG).read_text(errors="replace").splitlines():
        with suppress(ValueError, KeyError):
            return str(json.loads(line)["url"])
    raise SitecalError(f"{site.root / LOG} names no worklist. Run the demo again.")
