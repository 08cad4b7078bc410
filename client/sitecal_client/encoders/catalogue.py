"""The encoders that are known by name. To add one, add its entry."""

import re
from dataclasses import replace

from sitecal_client.bags.records import encoder_name
from sitecal_client.encoders.encoder import Encoder, Loader, Preprocessing
from sitecal_shared.errors import SitecalError
from sitecal_shared.text import fold

DEFAULT_ENCODER = "h-optimus-0"

_TIMM = Loader(".networks:from_timm")
_TIMM_CONFIG = Loader(".networks:from_timm_config", files=("config.json",))
_TRANSFORMERS = Loader(".networks:from_transformers", files=("config.json",))
_TITAN = Loader(".publishers:from_titan", files=("config.json",))

_NC = "CC-BY-NC-ND-4.0"
_CLIP = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
_BIOPTIMUS = (0.707223, 0.578729, 0.703617), (0.211883, 0.230117, 0.177517)
_HISTAI = (0.7068, 0.5755, 0.722), (0.195, 0.2316, 0.1816)
_HALVES = (0.5, 0.5, 0.5), (0.5, 0.5, 0.5)
_BICUBIC = Preprocessing(interpolation="bicubic")
_VIT = {"img_size": 224, "init_values": 1e-5}
_SWIGLU = {**_VIT, "mlp_layer": "swiglu", "act_layer": "silu"}

# fmt: off
_H_OPTIMUS = Encoder(
    "h-optimus-0", "bioptimus/H-optimus-0", _TIMM, "cls", 112,
    Preprocessing(mean_and_std=_BIOPTIMUS),
    "vit_giant_patch14_reg4_dinov2", {**_VIT, "global_pool": "token"},
    width=1536, million_weights=1135, licence="Apache-2.0",
)
_VIRCHOW = Encoder(
    "virchow", "paige-ai/Virchow", _TIMM, "cls+mean", 112, _BICUBIC,
    "vit_huge_patch14_224", {**_SWIGLU, "mlp_ratio": 5.3375, "global_pool": ""},
    width=2560, million_weights=631, licence="Apache-2.0",
)
_GIGAPATH = Encoder(
    "gigapath", "prov-gigapath/prov-gigapath", _TIMM, "cls", 128, replace(_BICUBIC, resized=256),
    "vit_giant_patch14_dinov2",
    {**_VIT, "patch_size": 16, "embed_dim": 1536, "depth": 40, "num_heads": 24,
     "mlp_ratio": 5.33334},
    width=1536, million_weights=1135, licence="Apache-2.0, with conditions",
)
_CONCH_15 = Encoder(
    "conch1.5", "MahmoodLab/TITAN", _TITAN, "attention", 256, Preprocessing(448),
    publisher_code=True, width=768, million_weights=307, licence=_NC,
)
_PHIKON = Encoder(
    "phikon", "owkin/phikon", _TRANSFORMERS, "cls", 112, arguments={"add_pooling_layer": False},
    width=768, million_weights=86, licence="Owkin non-commercial", gated=False,
)
_HIBOU = Encoder(
    "hibou-b", "histai/hibou-b", _TRANSFORMERS, "pooler", 112,
    replace(_BICUBIC, mean_and_std=_HISTAI),
    publisher_code=True, width=768, million_weights=86, licence="Apache-2.0",
)
_ENCODERS = (
    _H_OPTIMUS,
    replace(_H_OPTIMUS, name="h-optimus-1", repository="bioptimus/H-optimus-1", licence=_NC),
    Encoder(
        "uni", "MahmoodLab/UNI", _TIMM, "cls",
        architecture="vit_large_patch16_224", arguments=_VIT,
        width=1024, million_weights=303, licence=_NC,
    ),
    Encoder(
        "uni2", "MahmoodLab/UNI2-h", _TIMM, "cls", architecture="vit_giant_patch14_224",
        arguments={**_SWIGLU, "depth": 24, "num_heads": 24, "embed_dim": 1536,
                   "mlp_ratio": 5.33334, "no_embed_class": True, "reg_tokens": 8},
        width=1536, million_weights=681, licence=_NC,
    ),
    _VIRCHOW,
    replace(
        _VIRCHOW, name="virchow2", repository="paige-ai/Virchow2",
        arguments={**_VIRCHOW.arguments, "reg_tokens": 4}, licence=_NC,
    ),
    _GIGAPATH,
    replace(
        _GIGAPATH, name="gigapath-slide", slide_encoder="gigapath", publisher_code=True,
        width=768, million_weights=1221,
    ),
    Encoder(
        "conch", "MahmoodLab/CONCH", Loader(".publishers:from_conch"), "attention", 256,
        Preprocessing(448, interpolation="bicubic", mean_and_std=_CLIP),
        publisher_code=True, width=512, million_weights=90, licence=_NC,
    ),
    _CONCH_15,
    replace(_CONCH_15, name="titan", slide_encoder="titan", million_weights=466),
    _PHIKON,
    replace(
        _PHIKON, name="phikon-v2", repository="owkin/phikon-v2", arguments={},
        width=1024, million_weights=303,
    ),
    Encoder(
        "midnight", "kaiko-ai/midnight", _TRANSFORMERS, "cls", 112,
        Preprocessing(mean_and_std=_HALVES), width=1536, million_weights=1136, licence="MIT",
    ),
    _HIBOU,
    replace(_HIBOU, name="hibou-l", repository="histai/hibou-L", width=1024, million_weights=304),
    Encoder(
        "resnet50", "timm/resnet50.tv_in1k", _TIMM, "layer3-mean", architecture="resnet50",
        width=1024, million_weights=9, licence="BSD-3-Clause", gated=False,
    ),
    Encoder(
        "dinov2-small", "facebook/dinov2-small", _TRANSFORMERS, "cls",
        preprocessing=_BICUBIC,
        width=384, million_weights=22, licence="Apache-2.0", gated=False,
        tested_with_real_weights=True,
    ),
)
# fmt: on
CATALOGUE = {encoder.name: encoder for encoder in _ENCODERS}


def find_encoder(spelling: str) -> Encoder:
    """By its name here, in another tool or on the hub. Any other name is a timm model's."""
    spelling = re.sub(r"^hf[-_]hub:", "", spelling.strip())
    owner = fold(spelling).rpartition("/")[0]
    known = CATALOGUE.get(encoder_name(spelling))
    if known and owner in ("", fold(known.repository).partition("/")[0]):
        return known
    if not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", spelling, re.ASCII):
        raise SitecalError(
            f"{spelling!r} is not an encoder's name; see `sitecal encoders`. "
            "To load an encoder from a folder, name it and add --weights FOLDER."
        )
    repository = spelling if owner else _timm_repository(spelling)
    for encoder in _ENCODERS:
        if fold(encoder.repository) == fold(repository):
            return encoder
    return Encoder(encoder_name(repository or spelling)[:64], repository, _TIMM_CONFIG, "default")


def _timm_repository(name: str) -> str:
    """Empty if timm does not know where its weights are."""
    from timm.models import get_pretrained_cfg

    try:
        config = get_pretrained_cfg(name)
    except RuntimeError:  # a known architecture with an unknown tag
        return ""
    return (config and config.hf_hub_id) or ""
