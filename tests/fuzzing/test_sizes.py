"""The limits on a message's size admit the largest study, and are no larger than it needs."""

import math
from typing import get_args

import numpy as np
import pytest

from sitecal_client.site import _read
from sitecal_shared.identity.roster import Roster
from sitecal_shared.limits import (
    MAX_CLASSES,
    MAX_GROUP_LEVELS,
    MAX_GROUPS,
    MAX_SITES,
    MAX_TABLE_ROWS,
    MAX_WIDTH,
)
from sitecal_shared.metrics.verdicts import CoarseGap, GroupVerdict
from sitecal_shared.protocol import publication, steps, wire
from sitecal_shared.protocol.proposal import Proposal
from sitecal_shared.protocol.statuses import Calibrated
from sitecal_shared.protocol.step import Dimensions
from sitecal_shared.publication.agreement import Outline, SignedOutline
from sitecal_shared.publication.layout import Layout
from sitecal_shared.publication.table import Cell, Flow, Measurement, Published, Ranged
from sitecal_shared.settings.publication import Metric
from sitecal_shared.study import Study
from tests.fuzzing.recording import SITE, STUDIES, recorded


def longest_names(count):
    return [f"{number:03}".ljust(200, "\N{MICROSCOPE}") for number in range(count)]


def request_bytes(step):
    return len(wire.pack_request(step, job="0" * 32, counter=10**6))


def status_bytes(status):
    return len(wire.pack(wire.Reply(request="0" * 64, status=status.model_dump(mode="json")), {}))


@pytest.mark.parametrize("name", STUDIES)
@pytest.mark.parametrize("classes", [2, MAX_CLASSES])
@pytest.mark.parametrize("weights", [1000, 10**8])
def test_a_requests_limit_follows_its_largest_arrays(tmp_path_factory, name, classes, weights):
    recording = recorded(tmp_path_factory.getbasetemp(), name)
    settings = recording.proposal.study.model_dump(exclude_defaults=True)
    most = {"clusters": 2 * MAX_CLASSES} if name == "clusters" else {"proxy": "network"}
    settings |= {"classes": longest_names(classes), "elimination": settings["elimination"] | most}
    dimensions, sizes = Dimensions(Study.model_validate(settings), MAX_WIDTH, weights), []
    for moment in recording.moments:
        step = _read(moment.request)[1]
        # A shape that depends on the step's own arrays is cut down to the largest allowed.
        vast = {
            field: np.broadcast_to(np.zeros((), array.dtype), (10**6, 10**6))
            for field, array in step.arrays().items()
        }
        shapes = step.model_copy(update=vast).shapes(dimensions)
        sizes.append(sum(math.prod(shapes[field]) * vast[field].itemsize for field in vast))
    room = wire.request_limit(dimensions) - wire.MAX_HEADER_BYTES
    assert max(sizes) <= room <= 2.1 * max(sizes)


def test_the_largest_studys_headers_and_statuses_fit(tmp_path_factory):
    groups = dict.fromkeys(longest_names(MAX_GROUPS), longest_names(MAX_GROUP_LEVELS))
    study = Study(
        classes=longest_names(MAX_CLASSES), groups=groups, publication={"groups": list(groups)}
    )
    sites, layout = longest_names(MAX_SITES), Layout.of(study)
    roster = Roster(identities={site: f"{at:064}" for at, site in enumerate(sites)})
    proposal = Proposal(id="0" * 12, study=study, seed=0, roster=roster)
    outline = SignedOutline(
        outline=Outline(site=sites[0], smallest_cell=11, showable="1" * len(layout.items)),
        signature="0" * 128,
    )
    for step in (
        steps.Check(proposal=proposal),
        publication.PublishTable(outlines=[outline] * MAX_SITES),
    ):
        assert request_bytes(step) <= wire.request_limit(None)

    replies = recorded(tmp_path_factory.getbasetemp(), "clusters").replies
    statuses = (wire.unpack(each[SITE], wire.Reply)[0].status for each in replies if SITE in each)
    calibrated = next(status for status in statuses if status and "fairness" in status)
    gap = CoarseGap(gap=255.95, could_be_chance=False)
    fairness = [GroupVerdict(accuracy=gap, coverage=gap, set_size=gap)] * MAX_GROUPS
    for status in (outline, Calibrated(**calibrated | {"fairness": fairness})):
        assert status_bytes(status) <= wire.MAX_STATUS_BYTES

    figure = Ranged(**dict.fromkeys(Ranged.model_fields, 0.1 / 7))
    published = Published(
        smallest_cell=11,
        refused=(),
        flow=dict.fromkeys(Flow, MAX_TABLE_ROWS),
        characteristics=[
            [Cell(start=at, stop=at + 1, patients=MAX_TABLE_ROWS) for at in range(len(b.levels))]
            for b in layout.blocks
        ],
        metrics=[Measurement(metric="sensitivity", of_class=255, figure=figure)]
        * (MAX_CLASSES + len(get_args(Metric))),
    )
    assert status_bytes(published) <= publication.MAX_TABLE_BYTES
