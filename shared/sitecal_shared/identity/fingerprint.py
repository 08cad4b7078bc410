"""A digest that two people can compare by telephone."""

import hashlib
import re
from typing import Annotated

from pydantic import StringConstraints

Fingerprint = Annotated[str, StringConstraints(pattern=r"^\s*([0-9][\s-]*){40}$")]


def spoken_digest(content: bytes) -> str:
    """Eight groups of five digits, to read out in any language.

    At 133 bits, nobody can show two sites different things that read the same.
    """
    digits = f"{int.from_bytes(hashlib.sha256(content).digest()) % 10**40:040}"
    return " ".join(digits[start : start + 5] for start in range(0, 40, 5))


def same_fingerprint(typed: str, actual: str) -> bool:
    return re.sub(r"[\s-]", "", typed) == actual.replace(" ", "")
