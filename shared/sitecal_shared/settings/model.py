"""The [model] section of a study file."""

from typing import Self

from pydantic import model_validator

from sitecal_shared.settings.choices import choosing
from sitecal_shared.settings.decoder import DecoderSettings
from sitecal_shared.settings.heads import HEADS, PretrainedSettings
from sitecal_shared.settings.images import BackboneSettings
from sitecal_shared.settings.locked import LockedModel
from sitecal_shared.settings.output import OUTPUTS, OutputSettings

PIXEL_HEADS = ("tile", "decoder")


@choosing(head=HEADS, output=OUTPUTS)
class ModelSettings(PretrainedSettings, OutputSettings):
    head: str = "abmil"
    local_bias: bool = True
    locked: LockedModel | None = None
    backbone: BackboneSettings | None = None  # for a head that reads pixels, and for no other
    decoder: DecoderSettings | None = None

    @property
    def segments(self) -> bool:
        """Whether it draws masks, and names no diagnosis."""
        return self.head == "decoder"

    @model_validator(mode="after")
    def _pixels_have_a_backbone(self) -> Self:
        if (self.head in PIXEL_HEADS) != (self.backbone is not None):
            raise ValueError(
                f'head = "{self.head if self.backbone is None else PIXEL_HEADS[0]}" and '
                "[model.backbone], with its name, go together; give both or neither"
            )
        if self.decoder and not self.segments:
            raise ValueError('[model.decoder] needs head = "decoder"; set it, or remove the table')
        if self.backbone and self.swag_rounds:
            raise ValueError(
                "swag_rounds would draw a backbone's running variances at random; remove it, and "
                "set members or output in its place"
            )
        return self

    @model_validator(mode="after")
    def _external_model_is_named(self) -> Self:
        if (self.head == "external") != (self.locked is not None):
            raise ValueError(
                'head = "external" and locked = { name = "...", version = "..." } go together; '
                "give both or neither"
            )
        return self

    @model_validator(mode="after")
    def _pretrained_head_is_pinned(self) -> Self:
        if (self.head == "slide-encoder") != (self.slide_encoder is not None):
            raise ValueError(
                'head = "slide-encoder" and [model.slide_encoder], with its checkpoint\'s sha256, '
                "go together; give both or neither"
            )
        return self
