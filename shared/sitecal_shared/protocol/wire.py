"""Messages as bytes: a JSON header and plain tensors, in one safetensors buffer."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import Field, StringConstraints

from sitecal_shared.elimination import largest_shape
from sitecal_shared.limits import MAX_SETTINGS_BYTES
from sitecal_shared.protocol.faults import Fault
from sitecal_shared.protocol.fixed_point import LARGEST_WORD, Number
from sitecal_shared.protocol.step import Dimensions, Step
from sitecal_shared.record import Record
from sitecal_shared.style import most_columns

HEADER = "header"
MAX_HEADER_BYTES = 2 * MAX_SETTINGS_BYTES
MAX_STATUS_BYTES = 8_192
# Whatever a coordinator sends is made from what sites could sum.
_LARGEST = LARGEST_WORD / Number.REAL.value

H = TypeVar("H", bound=Record)
Arrays = Mapping[str, NDArray[Any]]


class Request(Record):
    protocol: Literal[1] = 1
    job: Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{32}$")]
    counter: int = Field(ge=0)
    step: str = Field(max_length=32)
    arguments: dict[str, Any]


class Reply(Record):
    request: str  # its digest, so that an answer to one request cannot pass for another's
    status: dict[str, Any] | None = None
    fault: Fault | None = None


def pack(header: Record, arrays: Arrays) -> bytes:
    text = np.frombuffer(header.model_dump_json().encode(), np.uint8)
    # safetensors reads the raw buffer, whatever the strides.
    tensors = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    return safetensors.numpy.save({HEADER: text, **tensors})


def unpack(message: bytes, kind: type[H]) -> tuple[H, dict[str, NDArray[Any]]]:
    """Raises ValueError for anything that `pack` would not have made."""
    try:
        arrays = safetensors.numpy.load(message)
        text = arrays.pop(HEADER).tobytes()
    except (safetensors.SafetensorError, KeyError) as error:
        raise ValueError("not a sitecal message") from error
    if len(text) > MAX_HEADER_BYTES:
        raise ValueError("its header is too large")
    return kind.model_validate_json(text), arrays


def pack_request(step: Step, *, job: str, counter: int) -> bytes:
    arrays = step.arrays()
    arguments = step.model_dump(mode="json", exclude=set(arrays))
    return pack(Request(job=job, counter=counter, step=step.name, arguments=arguments), arrays)


def check_arrays(step: Step, dimensions: Dimensions) -> None:
    shapes = step.shapes(dimensions)
    for name, array in step.arrays().items():
        # NaN fails each comparison.
        if not (
            (array.shape, array.dtype.kind) == (shapes[name], step.kinds.get(name, "f"))
            and -_LARGEST <= array.min(initial=0) <= array.max(initial=0) <= _LARGEST
        ):
            raise ValueError(f"{name} must be of its type and shape {shapes[name]}, and in range")
    if not step.is_possible(dimensions):
        raise ValueError("the values cannot be those of this study")


def request_limit(dimensions: Dimensions | None) -> int:
    """The most bytes that a request can need, before a study is open and during one."""
    if dimensions is None:
        return MAX_HEADER_BYTES
    width, classes = dimensions.width, dimensions.classes
    tile_filter = math.prod(
        largest_shape(dimensions.study.elimination, dimensions.tile_width, classes)
    )
    swag = (dimensions.study.model.swag_rounds or 0) * dimensions.weights
    doubles = dimensions.weights + most_columns(classes) * (width + 1)
    return MAX_HEADER_BYTES + 8 * doubles + 4 * (tile_filter + swag)
