"""A head's weights as the one flat vector that the federation exchanges."""

import torch
from torch import Tensor, nn

from sitecal_shared.arrays import Singles
from sitecal_shared.errors import SitecalError


def flat_weights(head: nn.Module) -> Singles:
    return _joined(head).cpu().numpy()


def load_flat_weights(head: nn.Module, weights: Singles) -> None:
    parameters = [parameter.detach() for parameter in head.parameters()]
    sizes = [parameter.numel() for parameter in parameters]
    if weights.shape != (sum(sizes),):
        raise SitecalError(
            f"Got {weights.size:,} weights for a head of {sum(sizes):,}. "
            "Use the model settings and the encoder that the weights were trained with."
        )
    flat = torch.tensor(weights, device=parameters[0].device)
    for parameter, values in zip(parameters, flat.split(sizes), strict=True):
        parameter.copy_(values.view_as(parameter))


def tie_to_vector(head: nn.Module) -> Tensor:
    """Move the weights into one vector and return it: writing to it changes the head."""
    flat = _joined(head)
    nn.utils.vector_to_parameters(flat, head.parameters())
    return flat


def _joined(head: nn.Module) -> Tensor:
    return nn.utils.parameters_to_vector(head.parameters()).detach()
