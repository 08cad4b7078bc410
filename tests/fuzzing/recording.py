"""A small study, recorded so that either side can be taken back to any of its steps."""

import hashlib
import shutil
import tempfile
from copy import copy
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from sitecal_client.earlier_sums import EarlierSums, Summed
from sitecal_client.folder import SiteFolder
from sitecal_client.site import Site
from sitecal_server.asking import Job
from sitecal_server.link.direct import DirectLink
from sitecal_server.rounds.study import run_study
from sitecal_shared.protocol.membership import Holding
from sitecal_shared.protocol.proposal import Proposal
from sitecal_shared.protocol.steps import AskDrift, Offer
from sitecal_shared.protocol.wire import Reply, Request, pack, unpack
from tests.small_study import RecordingLink, propose, site_folders, write_cohort

# Between them, they take every step of a study of features.
STUDIES = {
    "clusters": {
        "elimination": {"method": "clusters", "rounds": 1, "share": 0.2},
        "publication": {"groups": ["sex"]},
    },
    "proxy": {"elimination": {"method": "proxy", "rounds": 1}, "model__swag_rounds": 2},
}
SITE = "East"
# A refusal is recorded in these, and must change nothing else.
_RECORDS = ("ledger", "last-error", "site.lock")


@dataclass(frozen=True)
class Moment:
    """One site, just before a request."""

    step: str
    request: bytes
    session: object
    files: dict


@dataclass
class Recording:
    folder: SiteFolder
    proposal: Proposal
    moments: list = field(default_factory=list)
    replies: list = field(default_factory=list)  # every site's, for each exchange of the study

    def files(self):
        paths = (path for path in self.folder.root.rglob("*") if path.is_file())
        return {p: p.read_bytes() for p in paths if not p.name.startswith(_RECORDS)}

    def site_at(self, moment):
        now = self.files()
        for path in (*now.keys() - moment.files.keys(), *self.folder.root.glob("ledger*")):
            path.unlink()
        for kept in (self.folder.releases, self.folder.pipelines):
            for part in kept.glob("*/"):
                if not any(part.iterdir()):
                    shutil.rmtree(part)
        for path, content in moment.files.items() - now.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        site = Site(self.folder, masked=False)
        site._session = copy(moment.session)
        return site

    def run_with(self, number, site, reply):
        """The coordinator's side again, with one reply replaced."""
        replies = [*self.replies]
        replies[number] = replies[number] | {site: reply}
        return run_study(_Replay(iter(replies)), self.proposal)


@cache
def recorded(scratch, study):
    parent = Path(tempfile.mkdtemp(dir=scratch))
    (parent / "cohort").mkdir()
    folders = site_folders(write_cohort(parent / "cohort"), parent, only=["North", "South", SITE])
    if study == "proxy":  # a later study, whose sums are reweighted
        EarlierSums(folders[SITE]).record(Summed(holding=Holding.TRAINING, sites=(), patients={}))
    recording = Recording(folders[SITE], propose(folders, training__rounds=3, **STUDIES[study]))
    sites = {name: Site(folder, masked=False) for name, folder in folders.items()}

    def watched(request):
        step, session = unpack(request, Request)[0].step, copy(sites[SITE].session)
        recording.moments.append(Moment(step, request, session, recording.files()))
        return sites[SITE].handle(request)

    link = DirectLink({name: site.handle for name, site in sites.items()} | {SITE: watched})
    Job(link).tell(Offer(proposal=recording.proposal), [SITE])
    run_study(taped := RecordingLink(link), recording.proposal)
    Job(link).tell(AskDrift(study_id=recording.proposal.id), [SITE])
    recording.replies = [dict(replies) for _, replies in taped.exchanges]
    return recording


@dataclass(frozen=True)
class _Replay:
    replies: object

    def exchange(self, requests, *, reply_limit):
        replies = next(self.replies, {})
        return {site: _answering(requests[site], replies.get(site, b"")) for site in requests}


def _answering(request, message):
    """Each job has a new id, so a reply's digest of its request is renewed."""
    try:
        reply, arrays = unpack(message, Reply)
    except ValueError:
        return message
    return pack(reply.model_copy(update={"request": hashlib.sha256(request).hexdigest()}), arrays)
