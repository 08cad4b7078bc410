"""Normalisation layers: statistics that travel with the weights, and that a site may replace."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from sitecal_shared.arrays import Singles

_WITH_GAINS = (nn.BatchNorm2d, nn.LayerNorm, nn.GroupNorm)


class Statistics(nn.Module):
    """A network's running means and variances, as one parameter that gets no gradient.

    So the federation averages them with the weights, and a round depends on nothing else.
    """

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        layers = batch_norms(network)
        parts = [part for layer in layers for part in (layer.running_mean, layer.running_var)]
        self.values = nn.Parameter(torch.cat([torch.zeros(0), *parts]))

    def attach(self, network: nn.Module, *, training: bool) -> None:
        """Before each pass, since the parameter may have moved."""
        layers = batch_norms(network)
        sizes = [layer.num_features for layer in layers for _ in range(2)]
        parts = iter(self.values.data.split_with_sizes(sizes))
        for layer in layers:
            # As `data`, one layer's update does not count as a change to another's.
            layer.running_mean, layer.running_var = next(parts).data, next(parts).data
            layer.training = training


def batch_norms(network: nn.Module) -> list[Any]:
    kind = nn.BatchNorm2d
    return [one for one in network.modules() if isinstance(one, kind) and one.track_running_stats]


def gains_and_shifts(head: nn.Module) -> list[Tensor]:
    """Of every normalisation layer, frozen or not."""
    layers = [module for module in head.modules() if isinstance(module, _WITH_GAINS)]
    return [part for layer in layers for part in (layer.weight, layer.bias) if part is not None]


def running_statistics(head: nn.Module) -> list[Tensor]:
    return [module.values for module in head.modules() if isinstance(module, Statistics)]


def normalisation_arrays(head: nn.Module) -> dict[str, Singles]:
    """What `Pipeline.adapter` holds for a head that reads pixels."""
    return {
        name: nn.utils.parameters_to_vector(parts).detach().cpu().numpy()
        for name, parts in _parts(head).items()
        if parts
    }


def load_normalisation(head: nn.Module, arrays: Mapping[str, Singles]) -> None:
    for name, array in arrays.items():
        parts = _parts(head)[name]
        values = torch.tensor(array).split_with_sizes([part.numel() for part in parts])
        for part, own in zip(parts, values, strict=True):
            part.data.copy_(own.view_as(part))


def _parts(head: nn.Module) -> dict[str, list[Tensor]]:
    return {"statistics": running_statistics(head), "affine": gains_and_shifts(head)}
