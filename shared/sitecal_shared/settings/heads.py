"""The heads that a study can name, each with its keys under [model]."""

from dataclasses import dataclass

from pydantic import Field

from sitecal_shared.settings.base import DropoutRate, Settings
from sitecal_shared.settings.choices import Choice
from sitecal_shared.settings.slide_encoder import SlideEncoderSettings


class WidthSettings(Settings):
    hidden: int | None = Field(default=None, ge=8, le=2048)  # None: from the embedding's width


class MeanSettings(WidthSettings):
    input_dropout: DropoutRate = 0.1
    dropout: DropoutRate = 0.25


class AttentionSettings(MeanSettings):
    attention: int | None = Field(default=None, ge=8, le=2048)  # None: from the hidden width


class ClamSettings(AttentionSettings):
    instance_weight: float = Field(default=0.3, ge=0, le=0.9)
    instance_tiles: int = Field(default=8, ge=1, le=1024)
    subtyping: bool | None = None  # None: on for more than two classes


class TransformerSettings(Settings):
    transformer_dropout: DropoutRate = 0.1


class TransMilSettings(TransformerSettings, WidthSettings):
    pass


class PretrainedSettings(TransformerSettings):
    slide_encoder: SlideEncoderSettings | None = None


@dataclass(frozen=True)
class HeadChoice(Choice):
    holds_whole_slide: bool = False  # so that the limit on a sequence's tiles applies


HEADS = {
    "abmil": HeadChoice(".abmil:GatedAttention", AttentionSettings),
    "clam": HeadChoice(".clam:Clam", ClamSettings),
    "transmil": HeadChoice(".transmil:TransMil", TransMilSettings, holds_whole_slide=True),
    "mean": HeadChoice(".mean:MeanPooling", MeanSettings),
    "linear": HeadChoice(".linear:LinearProbe"),
    "slide-encoder": HeadChoice(
        ".slide_encoder:SlideEncoder", PretrainedSettings, holds_whole_slide=True
    ),
    "tile": HeadChoice("..pixels.pooling:TileEncoder"),
    "decoder": HeadChoice("..segmentation.decoder:Decoder"),
    "external": HeadChoice(""),
}
