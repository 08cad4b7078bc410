"""Bringing a backbone's pretrained weights to this machine, when its user asks."""

import hashlib

from sitecal_client.encoders.catalogue import find_encoder
from sitecal_client.encoders.weights import checkpoint, weights_folder
from sitecal_client.pixels.backbone import FOLDER_VARIABLE, checkpoints
from sitecal_shared.errors import SitecalError
from sitecal_shared.settings.images import BackboneSettings
from sitecal_shared.settings_file import validated


def pin(name: str) -> str:
    """The SHA-256 of the file, which comes from the hub unless it is here."""
    validated(BackboneSettings, {"name": name, "sha256": "0" * 64}, source="the backbone")
    path = next((path for path in checkpoints(name) if path.is_file()), None)
    if path is None:
        if "." not in name or not (encoder := find_encoder(name)).repository:
            raise SitecalError(
                f"timm has no pretrained weights called {name}. Name an architecture and its tag, "
                f"as in resnet18.a1_in1k, or set {FOLDER_VARIABLE} to a folder of weights."
            )
        try:
            path = checkpoint(weights_folder(encoder, None))
        except SitecalError as error:
            cure = f"set {FOLDER_VARIABLE} to it"
            raise SitecalError(str(error).replace("add --weights FOLDER", cure)) from error
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
