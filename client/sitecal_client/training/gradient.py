"""The loss and gradient of one batch."""

import math

import numpy as np
import torch
from torch import Tensor

from sitecal_client.models.batch import Batch
from sitecal_client.models.head import Head
from sitecal_client.models.ops import Noise


def gradient_and_loss(head: Head, batch: Batch, targets: Tensor) -> Tensor:
    """The flat gradient followed by the loss. `targets[i, y]` weighs bag i's cross-entropy."""
    with torch.enable_grad():
        loss = -(head(batch).log_softmax(1) * targets).sum()
    gradients = torch.autograd.grad(loss, list(head.parameters()))
    return torch.cat([part.reshape(-1) for part in (*gradients, loss.detach())])


def cpu_noise(seed: int) -> Noise:
    """NumPy's raw bits come many times faster than torch's."""
    bits = np.random.SFC64(seed)

    def noise(shape: tuple[int, ...]) -> Tensor:
        count = math.prod(shape)
        words = bits.random_raw(-(-count // 8))
        return torch.from_numpy(words.view(np.uint8)[:count].reshape(shape))

    return noise
