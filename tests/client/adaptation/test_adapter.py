import numpy as np
import pytest
import torch

from sitecal_client.adaptation.adapter import Adapter


def test_the_adapter_starts_as_the_identity_and_follows_its_formula():
    rng = np.random.default_rng(0)
    centre, directions = rng.normal(size=6), np.linalg.qr(rng.normal(size=(6, 2))).Q
    adapter = Adapter(centre, directions, 3)
    tiles = torch.tensor(rng.normal(size=(5, 6)), dtype=torch.float32)
    assert torch.equal(adapter(tiles), tiles)

    gamma, g, b, read, write = (rng.normal(size=size) for size in (6, 2, 6, (6, 3), (3, 6)))
    adapter.set(content_gain=gamma, style_gain=g, shift=b, read=read, write=write)
    centred = tiles.numpy() - centre
    style = centred @ directions
    content = centred - style @ directions.T
    restyled = centre + (1 + gamma) * content + ((1 + g) * style) @ directions.T + b
    found = Adapter.from_arrays(adapter.arrays())(tiles).detach().numpy()
    assert found == pytest.approx(restyled + centred @ read @ write, abs=1e-5)
