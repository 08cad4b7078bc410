"""Randomness that depends on the study's seed and a purpose, and on nothing that ran before."""

import hashlib
import json


def derived_bytes(seed: int, *purpose: str | int) -> bytes:
    return hashlib.sha256(json.dumps([seed, *purpose]).encode()).digest()


def derived_seed(seed: int, *purpose: str | int) -> int:
    return int.from_bytes(derived_bytes(seed, *purpose)[:7])
