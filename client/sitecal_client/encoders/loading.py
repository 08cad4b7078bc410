"""From an encoder's entry to its networks, in float32 on the CPU."""

from dataclasses import dataclass, replace
from pathlib import Path

from sitecal_client.encoders import networks, publishers
from sitecal_client.encoders.encoder import Encoder
from sitecal_client.encoders.weights import digest, weights_folder
from sitecal_shared.errors import SitecalError

_SLIDE_LOADERS = {"titan": publishers.titan_slide, "gigapath": publishers.gigapath_slide}


@dataclass(frozen=True)
class Loaded:
    encoder: Encoder
    network: networks.Network
    slide_network: publishers.SlideNetwork | None
    weights_sha256: str
    scale_unknown: bool = False  # so `encoder.tile_um` is no guide


def load_encoder(
    encoder: Encoder, *, weights: Path | None = None, trust_publisher_code: bool = False
) -> Loaded:
    if encoder.publisher_code and not trust_publisher_code:
        raise SitecalError(
            f"{encoder.name} runs Python code from its publisher ({encoder.repository}), which "
            "could do anything that you can. If your site accepts that, add "
            "--trust-publisher-code. Otherwise choose another from `sitecal encoders`."
        )
    folder = weights_folder(encoder, weights)
    try:
        built: networks.Built = encoder.loader.load("sitecal_client.encoders")(encoder, folder)
        kind = encoder.slide_encoder
        slide = _SLIDE_LOADERS[kind](encoder, folder) if kind else None
        sha256 = digest(built.state, slide.model.state_dict() if slide else {})
    except SitecalError:
        raise
    except Exception as error:  # others' loaders, on others' files
        raise SitecalError(
            f"Cannot load {encoder.name} from {folder} ({type(error).__name__}: "
            f"{str(error)[:400]}). Check that these are its files, and whole. An encoder that "
            "`sitecal encoders` does not list must be in timm's format."
        ) from error
    tile_um = built.tile_um or encoder.tile_um
    encoder = replace(encoder, preprocessing=built.preprocessing, tile_um=tile_um)
    return Loaded(encoder, built.network, slide, sha256, built.scale_unknown)
