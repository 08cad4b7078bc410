"""Arrays as fields of a JSON document, bit for bit."""

import base64
import io
from typing import Annotated, Any

import numpy as np
from pydantic import PlainSerializer, PlainValidator


def _to_text(array: np.ndarray[Any, Any]) -> str:
    file = io.BytesIO()
    np.save(file, array, allow_pickle=False)
    return base64.b64encode(file.getbuffer()).decode()


def _to_array(value: np.ndarray[Any, Any] | str) -> Any:
    if isinstance(value, np.ndarray):
        return value
    return np.load(io.BytesIO(base64.b64decode(value)), allow_pickle=False)


StoredArray = Annotated[np.ndarray[Any, Any], PlainValidator(_to_array), PlainSerializer(_to_text)]
