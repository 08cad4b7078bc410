"""The heads written the textbook way, one bag at a time, sharing no code with the product."""

import pytest
import torch
from torch.nn import functional

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
DEVICES = [torch.device("cpu"), pytest.param(torch.device("cuda"), marks=needs_gpu, id="cuda")]
# Those that `logits` covers. test_poolings.py has the others.
HEADS = ["abmil", "mean"]


def logits(weights, tiles, lengths, masks=None):
    """`masks` multiply the input, the hidden layer and the gate, for each tile."""
    masks = masks or [torch.ones(len(tiles), 1)] * 3
    rows = []
    split = (tensor[: sum(lengths)].split(list(lengths)) for tensor in (tiles, *masks))
    for bag, first, second, *third in zip(*split, strict=True):
        project = weights["pooling.project.weight"], weights["pooling.project.bias"]
        hidden = torch.relu(functional.linear(bag * first, *project)) * second
        if "pooling.gate.weight" in weights:
            (v, u), (v0, u0) = (weights[f"pooling.gate.{p}"].chunk(2) for p in ("weight", "bias"))
            gated = torch.tanh(hidden @ v.T + v0) * torch.sigmoid(hidden @ u.T + u0) * third[0]
            pooled = ((gated @ weights["pooling.score.weight"].T).softmax(0) * hidden).sum(0)
        else:
            pooled = hidden.mean(0)
        rows.append(weights["output.weight"] @ pooled + weights["output.bias"])
    return torch.stack(rows)


def weights_of(head):
    return {name: p.detach().cpu().clone().requires_grad_() for name, p in head.named_parameters()}


def loss_and_gradients(head, tiles, lengths, labels, class_weights, masks=None):
    weights = weights_of(head)
    scores = logits(weights, tiles, lengths, masks)
    each = functional.cross_entropy(scores, torch.as_tensor(labels), reduction="none")
    loss = (torch.as_tensor(class_weights[labels]) * each).mean()
    return loss.item(), torch.autograd.grad(loss, list(weights.values()))


def relative_error(got, expected):
    got, expected = (torch.as_tensor(x).cpu().double().flatten() for x in (got, expected))
    return ((got - expected).norm() / expected.norm()).item()


def worst_error(flat, gradients):
    """Over the layers one by one, so that a large gradient cannot hide a wrong small one."""
    parts = torch.as_tensor(flat).split([gradient.numel() for gradient in gradients])
    return max(relative_error(*pair) for pair in zip(parts, gradients, strict=True))
