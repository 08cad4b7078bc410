"""Well-formed messages with wrong contents, which get past the codec to whatever acts on them."""

import json
from functools import reduce
from operator import getitem

import numpy as np
import safetensors.numpy
from hypothesis import strategies as st

from sitecal_shared.errors import SitecalError
from sitecal_shared.protocol.faults import Fault
from sitecal_shared.protocol.wire import HEADER, Reply, unpack

NUMBERS = 0, 1, 2, -1, 0.5, 1000, 2**31, 2**63, 10**30, 1e300, -1e300, 1e-300, np.nan, np.inf
TEXTS = "", "../../etc", "C:\\x", "\ud800", "\0", "<b>", "South", "x" * 300, "NaN", "0" * 64
OTHERS = None, True, [], {}, json.loads("[" * 150 + "]" * 150)
DTYPES = bool, np.uint8, np.int64, np.uint64, np.float16, np.float32, np.float64, np.complex64


def changed(message, pick):
    """With one change. `pick` chooses one of a sequence."""
    arrays = safetensors.numpy.load(message)
    header = json.loads(arrays.pop(HEADER).tobytes())
    if arrays and pick([True, True, False]):
        name = pick(sorted(arrays))
        with np.errstate(all="ignore"):
            array = arrays[name] = np.ascontiguousarray(_changed_array(arrays[name], pick))
        if name == "words" and array.ndim == 1 and array.size:
            array[-1] = array[:-1].sum()  # or the check word would refuse them all
    else:
        *above, key = pick(list(_places(header)))
        parent = reduce(getitem, above, header)
        if (value := pick(_instead_of(parent[key]))) is ...:
            del parent[key]
        else:
            parent[key] = value
    text = np.frombuffer(json.dumps(header).encode(), np.uint8)
    return safetensors.numpy.save({HEADER: text, **arrays})


def check_site(recording, pick):
    """A site answers, or refuses for a reason that it can name and changes no file."""
    step = pick(sorted({moment.step for moment in recording.moments}))
    moment = pick([moment for moment in recording.moments if moment.step == step])
    site = recording.site_at(moment)
    reply, _ = unpack(site.handle(changed(moment.request, pick)), Reply)
    if reply.fault:
        detail = recording.folder.last_error.read_text()
        assert reply.fault not in (Fault.INTERNAL, Fault.INPUT), f"{step}: {detail}"
        # An offer is kept for the operator to read, and a round's state is saved before its sum.
        changes = recording.files().items() ^ moment.files.items()
        assert {path.parent.name for path, _ in changes} <= {"proposals", "rounds"}, step
    return reply.fault


def check_coordinator(recording, pick):
    """A study ends in results that can be stored, or in an error that a user can act on."""
    number = pick([number for number, replies in enumerate(recording.replies) if replies])
    site = pick(sorted(recording.replies[number]))
    try:
        results = recording.run_with(
            number, site, changed(recording.replies[number][site], pick)
        ).results
    except SitecalError as error:
        return error
    type(results).model_validate_json(results.model_dump_json())
    return None


def drawing(data):
    """A `pick` that Hypothesis can shrink."""
    return lambda options: options[data.draw(st.integers(0, len(options) - 1))]


def _places(value, above=()):
    inside = value.items() if isinstance(value, dict) else enumerate(value[:2])
    for key, part in inside:
        if key not in ("job", "request", "protocol") or above:
            yield (*above, key)
        if isinstance(part, dict | list):
            yield from _places(part, (*above, key))


def _instead_of(value):
    """Mostly of its own type. An ellipsis removes it."""
    match value:
        case bool():
            near = [not value] * 6
        case int() | float():
            near = [*NUMBERS, value - 1, value + 1]
        case str():
            near = [*TEXTS, value[::-1]]
        case list():
            near = [value[1:], value[::-1], value * 2, value * 300, [-1], [2**63]]
        case _:
            near = [*NUMBERS[:3], *TEXTS[:2]]
    return [*near, *near, *OTHERS, ...]


def _changed_array(array, pick):
    match pick(["shape", "type", "all", "all", "one", "one"]):
        case "shape":
            return pick([array[1:], array[None], array.T, array[..., :0], np.tile(array, 2)])
        case "type":
            return array.astype(pick(DTYPES))
        case "all":
            return np.full_like(array, _as_type(pick(NUMBERS), array.dtype))
    array = array.copy()
    array.reshape(-1)[pick([np.s_[:1], np.s_[-1:]])] = _as_type(pick(NUMBERS), array.dtype)
    return array


def _as_type(number, dtype):
    whole = np.array(float(number)).astype(np.int64)
    return (whole if dtype.kind in "iu" else np.array(float(number))).astype(dtype)
