"""Checks of the GPU, the secrets and the ledger."""

import os
import shlex
import stat
from contextlib import suppress
from pathlib import Path

from sitecal_client.enrolment.expiry import key_warnings
from sitecal_client.ledger import Ledger
from sitecal_client.readiness.finding import Finding, counted, failed, ok, ok_unless, warning
from sitecal_client.readiness.inputs import AlreadyReported, Inputs

NVIDIA_DRIVER = Path("/proc/driver/nvidia/version")
_OTHERS = stat.S_IRWXG | stat.S_IRWXO


def check_gpu(inputs: Inputs) -> Finding:
    import torch

    from sitecal_client.training.hardware import best_device, can_compile, has_native_bfloat16

    device = best_device()
    if device.type != "cuda":
        if NVIDIA_DRIVER.exists():
            return warning(
                f"An NVIDIA driver is loaded, but torch {torch.__version__} finds no GPU, so "
                "training uses the CPU. Check that nvidia-smi works for this user, and that this "
                "build of torch is for a CUDA version that the driver supports."
            )
        return warning(
            "None, so training uses the CPU. That gives the same guarantee, but every site waits "
            "for the slowest. For large bags of tiles, use a machine with an NVIDIA GPU."
        )
    card = torch.cuda.get_device_properties(device)
    found = f"{card.name}, with {card.total_memory / 2**30:.0f} GiB."
    try:
        torch.ones(8, device=device).sum().item()
    except RuntimeError as error:
        if "out of memory" in str(error) or "busy or unavailable" in str(error):
            return warning(f"{found} It is in use. Unless that is by this site's study, free it.")
        return failed(
            f"{found} It cannot compute: {str(error).splitlines()[0]}. Install a build of torch "
            'for this card, or set CUDA_VISIBLE_DEVICES="" to train on the CPU.'
        )
    concerns = []
    if has_native_bfloat16(device) and not can_compile():
        concerns.append(
            "Its faster kernels do not compile. Install a C compiler and Python's headers, and "
            "set TRITON_CACHE_DIR to a folder that this user can write to."
        )
    return ok_unless(concerns, found)


def check_secrets(inputs: Inputs) -> Finding:
    folder = inputs.folder
    keys = [folder.identity, folder.split_key_file]
    concerns = []
    with suppress(AlreadyReported):
        if inputs.settings().coordinator:
            keys.append(folder.node_key)
        concerns += key_warnings(folder)
    if _is_open(folder.root):
        concerns.append(
            "Other users can enter the site's folder, which holds patients' data. "
            f"Run: {shlex.join(['chmod', '700', str(folder.root)])}"
        )
    faults = [
        f"{key} is missing or unreadable. Run this as the site's own user, or restore the file "
        "from a backup."
        for key in keys
        if not os.access(key, os.R_OK)
    ]
    if any(key.exists() and _is_open(key) for key in keys):
        faults.append(
            f"A key in {folder.identity.parent} is open to other users. Close it with chmod 600. "
            "If anyone may have copied it, run: sitecal site renew"
        )
    if faults:
        return failed("\n".join([*faults, *concerns]))
    return ok_unless(concerns, "Only their owner can read the keys.")


def _is_open(path: Path) -> bool:
    return bool(path.stat().st_mode & _OTHERS)


def check_ledger(inputs: Inputs) -> Finding:
    entries = Ledger(inputs.folder.ledger).entries
    if not entries:
        return ok("Empty.")
    return ok(f"Intact, with {counted(len(entries), 'disclosure')}.")
