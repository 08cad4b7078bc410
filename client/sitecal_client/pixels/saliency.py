"""Grad-CAM (Selvaraju et al., 2017): where in a tile the evidence for a class lies."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from sitecal_client.models.head import Head
from sitecal_client.pixels.pooling import TileBatch
from sitecal_shared.arrays import Floats, Ints
from sitecal_shared.errors import SitecalError

_FEWEST_CELLS = 4  # across a map. A small tile's last one may be a single cell


def grad_cam(head: Head, tiles: Tensor, classes: Ints) -> Floats:
    """N × H × W, each from 0 to 1, for float32 tiles and one class for each."""
    maps: list[Tensor] = []

    def note(_: nn.Module, __: object, output: object) -> None:
        if isinstance(output, Tensor) and output.ndim == 4 and output.shape[2] >= _FEWEST_CELLS:
            maps[:] = [output]

    hooks = [stage.register_forward_hook(note) for stage in _stages(head)]
    try:
        with torch.enable_grad():
            logits = head(TileBatch.singly(tiles.detach().requires_grad_()))
            margins = logits - logits.mean(dim=1, keepdim=True)
            evidence = margins[list(range(len(tiles))), classes.tolist()].sum()
    finally:
        for hook in hooks:
            hook.remove()
    if not maps:
        raise SitecalError("Grad-CAM needs a convolutional backbone, and this release has none.")
    (slopes,) = torch.autograd.grad(evidence, maps)
    heat = (slopes.mean(dim=(2, 3), keepdim=True) * maps[0].detach()).sum(dim=1, keepdim=True)
    heat = functional.interpolate(heat.relu(), tiles.shape[2:], mode="bilinear")[:, 0]
    return (heat / heat.amax(dim=(1, 2), keepdim=True).clamp(min=1e-12)).cpu().double().numpy()


def _stages(head: Head) -> list[nn.Module]:
    """Those that timm names as ending a stage, in the first member's backbone."""
    network = next(module for module in head.modules() if hasattr(module, "pretrained_cfg"))
    stages = getattr(network, "feature_info", ())
    return [network.get_submodule(stage["module"]) for stage in stages]
