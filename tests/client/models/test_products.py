import pytest
import torch
from torch.nn import functional

from sitecal_client.models import products


@pytest.mark.parametrize("rows", [(1,), (64,), (65,), (3, 50)], ids=str)
def test_the_route_through_a_convolution_is_a_linear_layer(monkeypatch, rows):
    monkeypatch.setattr(products, "_WORTH_CONVOLVING", 0)
    monkeypatch.setattr(products, "_convolves_faster", lambda: True)
    generator = torch.Generator().manual_seed(0)
    shapes = (*rows, 50), (21, 50), (21,)
    given = [torch.randn(shape, generator=generator, requires_grad=True) for shape in shapes]
    results = []
    for layer in (products.linear, functional.linear):
        out = layer(*given).relu_()
        results.append([out, *torch.autograd.grad(out.square().sum(), given)])
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-3)
