"""An encoder's files, from a folder or the hub, and the digest of its weights."""

import hashlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import huggingface_hub as hub
import torch
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError
from safetensors.torch import load_file

from sitecal_client.encoders.encoder import Encoder
from sitecal_shared.errors import SitecalError

State = Mapping[str, torch.Tensor]
CHECKPOINTS = ("model.safetensors", "pytorch_model.bin")
GIGAPATH_SLIDE_CHECKPOINT = "slide_encoder.pth"
_HUB_TIMEOUT_S = 10


def weights_folder(encoder: Encoder, given: Path | None) -> Path:
    """The given folder, else the hub's cache. The network is tried only if both are missing."""
    hub.constants.HF_HUB_DISABLE_TELEMETRY = True  # for a publisher's code too
    if given is not None:
        if missing := _missing(encoder, given):
            raise SitecalError(
                f"{given} has no {missing}. Give --weights the folder that holds the files of "
                f"{encoder.repository or encoder.name}."
            )
        return given
    if not encoder.repository:
        raise SitecalError(
            f"No encoder is called {encoder.name!r}. Choose one from `sitecal encoders`, or name a "
            "timm model, as in timm/resnet18.a1_in1k."
        )
    return cached_weights(encoder) or _download(encoder)


def cached_weights(encoder: Encoder) -> Path | None:
    for name in CHECKPOINTS if encoder.repository else ():
        cached = hub.try_to_load_from_cache(encoder.repository, name)
        if isinstance(cached, str) and not _missing(encoder, Path(cached).parent):
            return Path(cached).parent
    return None


def checkpoint(folder: Path) -> Path:
    return next(folder / name for name in CHECKPOINTS if (folder / name).is_file())


def read_state(path: Path) -> State:
    if path.suffix == ".safetensors":
        return load_file(path)
    state: State = torch.load(path, map_location="cpu", weights_only=True)
    return state


def digest(*states: State) -> str:
    """Of the tensors and their names, so it is the same whichever kind of file held them."""

    def of_tensor(entry: tuple[str, torch.Tensor]) -> bytes:
        name, tensor = entry
        part = hashlib.sha256(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        part.update(tensor.contiguous().flatten().view(torch.uint8).numpy().data)
        return part.digest()

    entries = [(name, state[name]) for state in states for name in sorted(state)]
    with ThreadPoolExecutor(8) as pool:
        return hashlib.sha256(b"".join(pool.map(of_tensor, entries))).hexdigest()


def _other_files(encoder: Encoder) -> list[str]:
    for_slides = [GIGAPATH_SLIDE_CHECKPOINT] if encoder.slide_encoder == "gigapath" else []
    return [*encoder.loader.files, *for_slides]


def _missing(encoder: Encoder, folder: Path) -> str | None:
    if not any((folder / name).is_file() for name in CHECKPOINTS):
        return " or ".join(CHECKPOINTS)
    return next((name for name in _other_files(encoder) if not (folder / name).is_file()), None)


def _download(encoder: Encoder) -> Path:
    repository = encoder.repository
    try:
        # One short attempt. Without a network, a download would retry for minutes.
        about = hub.model_info(repository, timeout=_HUB_TIMEOUT_S)
        held = {file.rfilename for file in about.siblings or ()}
        code = sorted(name for name in held if name.endswith(".py") and encoder.publisher_code)
        # The checkpoint comes last, so a cache that has it has the rest.
        names = [*code, *_other_files(encoder), *[name for name in CHECKPOINTS if name in held][:1]]
        paths = [Path(hub.hf_hub_download(repository, name)) for name in names]
    except GatedRepoError as error:
        raise SitecalError(
            f"{repository} is gated. Ask for access at https://huggingface.co/{repository}, then "
            "run `hf auth login` or set HF_TOKEN."
        ) from error
    except RepositoryNotFoundError as error:
        raise SitecalError(
            f"The hub has no model {repository} that this user may see. Check the name against "
            "`sitecal encoders`. For a folder, use --weights."
        ) from error
    except Exception as error:  # the hub's HTTP library, and so its errors, change with its version
        gated = encoder.gated and encoder.licence  # known only of the catalogue's
        access = " It is gated: first ask for access, and run `hf auth login`." if gated else ""
        raise SitecalError(
            f"The weights of {repository} are not on this machine, and could not be fetched "
            f"({str(error).strip().partition(chr(10))[0]}). Where there is a network, run\n"
            f"  hf download {repository} --local-dir FOLDER\n"
            "then bring that folder here, and add --weights FOLDER." + access
        ) from error
    if not paths or _missing(encoder, paths[-1].parent):
        raise SitecalError(f"{repository} has no {' or '.join(CHECKPOINTS)}. Choose another model.")
    return paths[-1].parent
