"""Stain normalisation: fitted once for a slide, and applied to batches of its tiles.

Fitting each tile alone would paint nuclei into a tile that has none.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from sitecal_client.slides.slide import BadSlide

Normaliser = Callable[[Tensor], Tensor]  # on tiles × 3 × pixels × pixels bytes

# Macenko et al. (2009), with the reference stains and strengths in common use.
_LIGHT, _LEAST_DENSITY = 240, 0.15
_REFERENCE_STAINS = torch.tensor([[0.5626, 0.2159], [0.7201, 0.8012], [0.4062, 0.5581]])
_REFERENCE_STRENGTHS = torch.tensor([1.9705, 1.0308])
_FEWEST_STAINED_PIXELS = 100
# Reinhard et al. (2001), in CIELAB: round figures for a well-stained H&E section.
_REFERENCE_LAB = torch.tensor([65.0, 25.0, -10.0]), torch.tensor([16.0, 9.0, 6.0])
_RGB_TO_XYZ = torch.tensor(
    [[0.412453, 0.357580, 0.180423], [0.212671, 0.715160, 0.072169], [0.019334, 0.119193, 0.950227]]
) / torch.tensor([[0.95047], [1.0], [1.08883]])
_TO_LAB = torch.tensor([[0.0, 116.0, 0.0], [500.0, -500.0, 0.0], [0.0, 200.0, -200.0]])
_LAB_OFFSET = torch.tensor([-16.0, 0.0, 0.0])
_TOO_PALE = "it has too little stain to normalise. Embed the cohort without --stain."


def fit_macenko(pixels: Tensor) -> Normaliser:
    """`pixels` are N × 3 bytes."""
    density = _density(pixels)
    stained = density[(density >= _LEAST_DENSITY).all(dim=1)].double()
    if len(stained) < _FEWEST_STAINED_PIXELS:
        raise BadSlide(_TOO_PALE)
    plane = torch.linalg.eigh(stained.T.cov()).eigenvectors[:, 1:]
    # Angles are taken from the mean stain, so that none wraps round.
    points = torch.view_as_complex((stained @ plane).contiguous())
    centre = points.mean().sgn()
    ends = torch.stack([_percentile((points / centre).angle(), share) for share in (0.01, 0.99)])
    stains = plane @ torch.view_as_real(centre * torch.polar(torch.ones_like(ends), ends)).T
    stains = stains[:, stains[0].argsort(descending=True)]  # haematoxylin absorbs more red
    unmix = torch.linalg.pinv(stains).float()
    strengths = _percentile(density @ unmix.T, 0.99)
    if not (strengths > 0).all() or ends[1] - ends[0] < 1e-3:
        raise BadSlide(_TOO_PALE)
    matrix = _REFERENCE_STAINS * (_REFERENCE_STRENGTHS / strengths) @ unmix
    return partial(_macenko, matrix)


def fit_reinhard(pixels: Tensor) -> Normaliser:
    lab = _cube_roots(pixels.T[None, :, None])[0, :, 0].T @ _TO_LAB.T + _LAB_OFFSET
    if (spread := lab.std(dim=0)).min() < 0.01:
        raise BadSlide(_TOO_PALE)
    gain = _REFERENCE_LAB[1] / spread
    shift = (_LAB_OFFSET - lab.mean(dim=0)) * gain + _REFERENCE_LAB[0] - _LAB_OFFSET
    back = _TO_LAB.inverse()
    return partial(_reinhard, back @ (gain[:, None] * _TO_LAB), back @ shift)


FITTERS: dict[str, Callable[[Tensor], Normaliser]] = {
    "macenko": fit_macenko,
    "reinhard": fit_reinhard,
}


def _macenko(matrix: Tensor, tiles: Tensor) -> Tensor:
    return _bytes(_LIGHT * torch.exp(-_mixed(matrix, _density(tiles))))


def _reinhard(matrix: Tensor, shift: Tensor, tiles: Tensor) -> Tensor:
    roots = _mixed(matrix, _cube_roots(tiles)) + shift.to(tiles.device).view(3, 1, 1)
    xyz = torch.where(roots > 0.2068966, roots**3, (roots - 16 / 116) / 7.787)
    light = _mixed(_RGB_TO_XYZ.inverse(), xyz)
    coded = torch.where(light > 0.0031308, 1.055 * light ** (1 / 2.4) - 0.055, 12.92 * light)
    return _bytes(255 * coded)


def _cube_roots(tiles: Tensor) -> Tensor:
    """CIELAB is an affine function of these."""
    coded = tiles / 255
    light = torch.where(coded > 0.04045, ((coded + 0.055) / 1.055) ** 2.4, coded / 12.92)
    xyz = _mixed(_RGB_TO_XYZ, light)
    return torch.where(xyz > 0.008856, xyz ** (1 / 3), 7.787 * xyz + 16 / 116)


def _density(pixels: Tensor) -> Tensor:
    return -torch.log((pixels.float() + 1) / _LIGHT)


def _mixed(matrix: Tensor, tiles: Tensor) -> Tensor:
    return (matrix.to(tiles.device) @ tiles.flatten(2)).view(tiles.shape)


def _percentile(values: Tensor, share: float) -> Tensor:
    return values.kthvalue(1 + round(share * (len(values) - 1)), dim=0).values


def _bytes(values: Tensor) -> Tensor:
    return values.round_().clamp_(0, 255).to(torch.uint8)
