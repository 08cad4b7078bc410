"""Well-formed messages with wrong contents, at every step of a study."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sitecal_client.site import _read
from sitecal_client.stages.registry import STEPS
from sitecal_shared.conformal.federation import Quantile
from sitecal_shared.errors import SitecalError
from sitecal_shared.guard import Evidence
from sitecal_shared.protocol.faults import Fault
from sitecal_shared.protocol.wire import Reply, pack, pack_request, unpack
from tests.fuzzing.contents import check_coordinator, check_site, drawing
from tests.fuzzing.recording import SITE, STUDIES, recorded

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    return [recorded(tmp_path_factory.getbasetemp(), study) for study in STUDIES]


def test_the_recordings_hold_every_step_and_replay(recordings):
    moments = [(recording, m) for recording in recordings for m in recording.moments]
    assert {moment.step for _, moment in moments} == STEPS.keys() - {"tile-judge"}  # of pixels
    for recording, moment in {moment.step: (r, moment) for r, moment in moments}.values():
        assert unpack(recording.site_at(moment).handle(moment.request), Reply)[0].fault is None


@settings(max_examples=200)
@given(st.data())
def test_a_site_answers_or_refuses_and_keeps_its_folder(recordings, data):
    pick = drawing(data)
    check_site(pick(recordings), pick)


@settings(max_examples=100)
@given(st.data())
def test_a_coordinator_finishes_or_names_the_cause(recordings, data):
    pick = drawing(data)
    check_coordinator(pick(recordings), pick)


def with_mixture(step, *edges):
    mixture = tuple(Quantile(value=edge, lower=edge, upper=edge) for edge in edges)
    floors = {a: each.model_copy(update={"mixture": mixture}) for a, each in step.floors.items()}
    return {"floors": floors}


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("standardise", lambda step: {"scale": 0 * step.scale}),
        ("standardise", lambda step: {"counts": -step.counts}),
        ("standardise", lambda step: {"mean": step.mean.astype(np.complex64)}),
        ("scatter", lambda step: {"patients": 1}),
        ("style", lambda step: {"classes": step.classes + 1}),
        ("train", lambda step: {"round": 4}),
        ("tune", lambda step: {"weights": step.weights + 1e30}),
        ("freeze", lambda step: {"evidence": Evidence(patients=9, total=1e300)}),
        ("calibrate", lambda step: with_mixture(step, 0.5, 0.5)),
        ("calibrate", lambda step: with_mixture(step, 0.5, 0.5, np.nan)),
    ],
)
def test_values_that_no_study_gives_are_refused(recordings, name, change):
    moment = next(moment for moment in recordings[0].moments if moment.step == name)
    request, step = _read(moment.request)
    wrong = step.model_copy(update=change(step))
    message = pack_request(wrong, job=request.job, counter=request.counter)
    assert unpack(recordings[0].site_at(moment).handle(message), Reply)[0].fault is Fault.MALFORMED


@pytest.mark.parametrize(
    ("name", "at", "word"),
    [("guard", -3, -(2**40)), ("evaluate", 0, 0)],
    ids=["negative squares", "more reported than there are patients"],
)
def test_totals_that_contradict_each_other_are_named(recordings, name, at, word):
    recording = recordings[0]
    asked = [moment.step for moment in recording.moments[1:]]  # the offer is no part of a study
    number = [at for at, replies in enumerate(recording.replies) if SITE in replies][
        asked.index(name)
    ]
    reply, arrays = unpack(recording.replies[number][SITE], Reply)
    words = arrays["words"].view(np.int64).copy()
    words[at] = word
    words[-1] = words[:-1].sum()
    with pytest.raises(SitecalError, match=f"sum of step '{name}' is impossible"):
        recording.run_with(number, SITE, pack(reply, {"words": words.view(np.uint64)}))


def test_a_site_that_joins_under_anothers_name_is_named(recordings):
    with pytest.raises(SitecalError, match="answer from 'North' is malformed"):
        recordings[0].run_with(0, "North", recordings[0].replies[0]["South"])
