"""A release's trained backbone, as a folder that `sitecal embed` takes for an encoder."""

import json
import shlex
from pathlib import Path

import safetensors.torch

from sitecal_client.bags.records import encoder_name
from sitecal_client.encoders.weights import CHECKPOINTS
from sitecal_client.models.head import build_head
from sitecal_client.models.weights import load_flat_weights
from sitecal_client.pixels.backbone import Backbone, input_pixels
from sitecal_client.release.pipeline import Pipeline
from sitecal_shared.errors import SitecalError
from sitecal_shared.storage.atomic import published


def export_backbone(pipeline: Pipeline, out: Path) -> None:
    """As the federation trained it, without this site's adapter, so every site's is the same."""
    if (settings := pipeline.model.backbone) is None:
        raise SitecalError("This release reads embeddings, so it has no backbone to export.")
    if pipeline.model.decoder and pipeline.model.decoder.stages:
        raise SitecalError(
            "This segmentation release keeps only its backbone's first stages, which make no "
            "encoder. To export one, train without model.decoder.stages."
        )
    if out.exists():
        raise SitecalError(f"{out} exists. Give --out the name of a new folder.")
    classes = len(pipeline.classes)
    head = build_head(pipeline.model, width=len(pipeline.mean), classes=classes, seed=0)
    load_flat_weights(head, pipeline.weights)
    backbone = next(module for module in head.modules() if isinstance(module, Backbone))
    network, pixels = backbone.network, input_pixels(settings)
    backbone.statistics.attach(network, training=False)
    own = network.pretrained_cfg
    config = {
        "architecture": settings.architecture,
        "num_classes": 0,
        "model_args": {"img_size": pixels} if own.get("fixed_input_size") else {},
        "pretrained_cfg": {
            **{key: own[key] for key in ("mean", "std")},
            "num_classes": 0,
            "input_size": [3, pixels, pixels],
            "interpolation": "bilinear",
            "sitecal_crop": settings.crop,
            "sitecal_tile_um": pipeline.extraction.space.tile_um,
        },
    }
    state = {name: tensor.clone() for name, tensor in network.state_dict().items()}
    with published(out) as draft:
        draft.mkdir()
        (draft / CHECKPOINTS[0]).write_bytes(safetensors.torch.save(state))
        (draft / "config.json").write_text(json.dumps(config, indent=1), encoding="utf-8")


def embed_options(pipeline: Pipeline, out: Path) -> str:
    """Those that cut and stain tiles as in training."""
    space = pipeline.extraction.space
    words = ["--encoder", encoder_name(out.absolute().name), "--weights", str(out)]
    words += ["--tile-um", f"{space.tile_um:g}" if space.tile_um else "PATCH_MICRONS"]
    words += ["--stain", stain] if (stain := space.stain_normalisation or "none") != "none" else []
    return shlex.join(words)
