"""Functions on the sphere: real harmonics and their products, as small matrix multiplications."""

import itertools
from functools import cache

import numpy as np
import torch
from scipy.integrate import lebedev_rule
from scipy.special import sph_harm_y
from torch import Tensor, nn


def multiplicities(degree: int) -> list[int]:
    return [2 * each + 1 for each in range(degree + 1)]


def _real_harmonics(degree: int, directions: np.ndarray) -> np.ndarray:
    """Each of mean square 1. With y as the pole, those of degree 1 are √3 (x, y, z)."""
    x, y, z = directions.T
    columns = []
    for each in range(degree + 1):
        for order in range(-each, each + 1):
            values = (-1) ** abs(order) * sph_harm_y(
                each, abs(order), np.arccos(y), np.arctan2(x, z)
            )
            columns.append((values.imag if order < 0 else values.real) * (2**0.5 if order else 1))
    return np.sqrt(4 * np.pi) * np.stack(columns, 1)


@cache
def quadrature(degree: int) -> tuple[Tensor, Tensor, Tensor]:
    """Points, weights and harmonics that integrate a product of three harmonics exactly."""
    points, weights = lebedev_rule(3 * degree + 1 - (3 * degree) % 2)
    directions = torch.from_numpy(np.ascontiguousarray(points.T))
    harmonics = torch.from_numpy(_real_harmonics(degree, points.T))
    return directions, torch.from_numpy(weights / weights.sum()), harmonics


class Harmonics(nn.Module):
    """The harmonics of a unit vector, expanded in monomials to keep the traced graph short."""

    factors: Tensor
    coefficients: Tensor

    def __init__(self, degree: int, dtype: torch.dtype) -> None:
        super().__init__()
        directions, _, harmonics = quadrature(degree)
        # With 1 as a fourth coordinate, every monomial is a product of `degree` coordinates.
        choices = torch.tensor(list(itertools.combinations_with_replacement(range(4), degree)))
        factors = nn.functional.one_hot(choices.T, 4).mT.double()
        monomials = (nn.functional.pad(directions, (0, 1), value=1.0) @ factors).prod(0)
        coefficients = torch.linalg.pinv(monomials, rtol=1e-10) @ harmonics
        self.register_buffer("factors", factors.to(dtype).contiguous(), persistent=False)
        self.register_buffer("coefficients", coefficients.to(dtype), persistent=False)
        self.sizes = multiplicities(degree)

    def forward(self, directions: Tensor) -> tuple[Tensor, ...]:
        """(..., 3) to one (..., 2l + 1) block per degree, each component of mean square 1."""
        monomials = directions @ self.factors[0, :3] + self.factors[0, 3]
        for factor in self.factors[1:]:
            monomials = monomials * (directions @ factor[:3] + factor[3])
        return (monomials @ self.coefficients).split(self.sizes, dim=-1)


class GauntProduct(nn.Module):
    """Multiply two functions on the sphere, channel by channel, and keep degrees up to theirs."""

    to_grid: Tensor
    from_grid: Tensor

    def __init__(self, degree: int, dtype: torch.dtype) -> None:
        super().__init__()
        _, weights, harmonics = quadrature(degree)
        from_grid = (harmonics.T * weights / (degree + 1)).contiguous()
        self.register_buffer("to_grid", harmonics.to(dtype, copy=True), persistent=False)
        self.register_buffer("from_grid", from_grid.to(dtype), persistent=False)

    def forward(self, left: Tensor, right: Tensor) -> Tensor:
        """Both factors and the result have the shape (components, N, channels)."""
        on_grid = (self.to_grid @ left.flatten(1)) * (self.to_grid @ right.flatten(1))
        return (self.from_grid @ on_grid).view_as(left)
