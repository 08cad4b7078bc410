import pytest
from argon2 import PasswordHasher
from argon2.profiles import CHEAPEST

from sitecal_shared.web.access import credentials
from tests.shared.web.toy.app import Toy
from tests.web import served


@pytest.fixture(autouse=True)
def cheap_hashing(monkeypatch):
    """These tests log in hundreds of times. The command's tests use the real cost."""
    monkeypatch.setattr(credentials, "_hasher", PasswordHasher.from_parameters(CHEAPEST))
    credentials._decoy.cache_clear()


@pytest.fixture
def toy(tmp_path):
    return Toy(tmp_path)


@pytest.fixture
def url(toy):
    with served(toy.web) as url:
        yield url
