"""[model.decoder], and what a study that draws masks cannot set."""

from typing import Any

from pydantic import Field

from sitecal_shared.settings.base import Settings

USUAL_CLASSES = ("background", "gland")
# They concern a patient's diagnosis, or the cutting of tiles. Each name's exceptions follow it.
_IDLE = {
    "out_of_domain": (),
    "label_level": (),
    "groups": (),
    "elimination": (),
    "publication": (),
    "calibration": ("alpha",),
    "training.batching": (),
    "model.backbone": ("name", "sha256", "trained_stages", "pixels"),
}


class DecoderSettings(Settings):
    width: int = Field(default=48, ge=8, le=512)
    # The backbone sees the mean of each square of this many pixels across.
    downsample: int = Field(default=2, ge=1, le=16)
    stages: int | None = Field(default=None, ge=1, le=200)  # the backbone's first. None: all


def refuse_idle_in_segmentation(changed: dict[str, Any]) -> None:
    """`changed` holds a study's settings that differ from their defaults."""
    if len(changed["classes"]) != len(USUAL_CLASSES):
        raise ValueError(
            'head = "decoder" draws one structure, so name two classes, the background first: '
            f"classes = {list(USUAL_CLASSES)}"
        )
    for name, allowed in _IDLE.items():
        section, _, last = name.rpartition(".")
        value = (changed.get(section, {}) if section else changed).get(last)
        if value is None:
            continue
        if keys := [f"{name}.{key}" for key in value if key not in allowed] if allowed else [name]:
            raise ValueError(f'segmentation (head = "decoder") has no use for {keys[0]}; remove it')
