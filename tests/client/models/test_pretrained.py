import hashlib
from pathlib import Path

import numpy as np
import pytest
from pydantic import ValidationError
from safetensors.torch import save_file

from sitecal_client.models.head import build_head
from sitecal_client.models.pretrained import FOLDER_VARIABLE, pretrained_state
from sitecal_client.models.weights import flat_weights, load_flat_weights
from sitecal_shared.errors import SitecalError
from sitecal_shared.settings.model import ModelSettings
from tests.client.models.textbook import random_checkpoint, save_checkpoint

STATE = random_checkpoint(12)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv(FOLDER_VARIABLE, str(tmp_path))
    return tmp_path


def head_of(sha256, width=12, **own):
    pinned = {"sha256": sha256, "layers": 2} | own
    settings = ModelSettings(head="slide-encoder", slide_encoder=pinned)
    return build_head(settings, width=width, classes=2, seed=0)


def test_either_kind_of_file_gives_the_same_head(folder):
    save_file(STATE, path := folder / "slide_encoder.safetensors")
    checksums = (
        hashlib.sha256(path.read_bytes()).hexdigest(),
        save_checkpoint(folder, STATE).upper(),
    )
    assert np.array_equal(*(flat_weights(head_of(checksum)) for checksum in checksums))


def test_training_one_head_leaves_the_next_ones_first_weights(folder):
    checksum = save_checkpoint(folder, STATE)
    first = flat_weights(head := head_of(checksum, trained_layers=2))
    load_flat_weights(head, 0 * first)
    assert np.array_equal(flat_weights(head_of(checksum, trained_layers=2)), first)


def test_a_missing_or_other_checkpoint_is_refused(folder, monkeypatch):
    with pytest.raises(SitecalError, match="holds no slide_encoder"):
        head_of("0" * 64)
    checksum = save_checkpoint(folder, STATE)
    with pytest.raises(SitecalError, match=f"has the SHA-256 {checksum}, and the study's .* 0000"):
        head_of("0" * 64)
    monkeypatch.delenv(FOLDER_VARIABLE)
    with pytest.raises(SitecalError, match=f"Set {FOLDER_VARIABLE}"):
        head_of(checksum)


@pytest.mark.parametrize(
    ("change", "cause"), [({"width": 13}, "12 wide, and these are 13"), ({"layers": 3}, "layers.2")]
)
def test_a_checkpoint_of_another_shape_is_refused(folder, change, cause):
    with pytest.raises(SitecalError, match=cause):
        head_of(save_checkpoint(folder, STATE), **change)


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_code_in_a_checkpoint_is_not_run_though_its_checksum_matches(folder):
    checksum = save_checkpoint(folder, STATE | {"extra": Touches(folder / "ran")})
    with pytest.raises(SitecalError, match="not a checkpoint of plain tensors"):
        pretrained_state(checksum)
    assert not (folder / "ran").exists()


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ({"head": "slide-encoder"}, "both or neither"),
        ({"slide_encoder": {"sha256": "0" * 64}}, "both or neither"),
        ({"slide_encoder": {"sha256": "0" * 64, "trained_layers": 12}}, "11 at most"),
    ],
)
def test_settings_that_do_not_go_together(model, cause):
    with pytest.raises(ValidationError, match=cause):
        ModelSettings(**model)
