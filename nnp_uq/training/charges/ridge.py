"""Linear least squares, with as much of a ridge as the data themselves call for."""

from typing import NamedTuple

import numpy as np

_RIDGES = np.logspace(-10, 2, 49)  # in the largest eigenvalue


class Ridge(NamedTuple):
    """The rows' covariance is noise × (1 + X Xᵀ / ridge), with the likeliest of both."""

    directions: np.ndarray  # of the columns, each divided by the root of its eigenvalue + ridge
    noise: float
    cost: float  # twice the negative logarithm of the evidence

    @classmethod
    def of(
        cls,
        gram: np.ndarray,
        overlaps: np.ndarray,
        squares: float,
        rows: int,
        least_noise: float,
        widest: float = np.inf,
    ) -> "Ridge":
        """From XᵀX, Xᵀy and yᵀy. `widest` is the most variance that a weight may be expected to
        have: a few labels can be fitted exactly, by weights that are absurd."""
        return cls._likeliest(*np.linalg.eigh(gram), overlaps, squares, rows, least_noise, widest)

    @classmethod
    def of_rows(cls, x: np.ndarray, y: np.ndarray, least_noise: float, widest: float) -> "Ridge":
        """For fewer rows than columns."""
        eigenvalues, left = np.linalg.eigh(x @ x.T)
        kept = eigenvalues > 1e-12 * eigenvalues[-1]
        spectrum = eigenvalues[kept], x.T @ (left[:, kept] / np.sqrt(eigenvalues[kept]))
        return cls._likeliest(*spectrum, y @ x, y @ y, len(y), least_noise, widest)

    @classmethod
    def _likeliest(
        cls,
        eigenvalues: np.ndarray,
        directions: np.ndarray,
        overlaps: np.ndarray,
        squares: float,
        rows: int,
        least_noise: float,
        widest: float,
    ) -> "Ridge":
        eigenvalues = eigenvalues.clip(0)
        ridges = _RIDGES[:, None] * (eigenvalues.max(initial=0) or 1.0)
        explained = ((overlaps @ directions) ** 2 / (eigenvalues + ridges)).sum(1)
        noises = np.maximum((squares - explained) / rows, least_noise)
        costs = rows * np.log(noises) + (squares - explained) / noises
        costs += np.log1p(eigenvalues / ridges).sum(1)
        costs[:-1][(noises > widest * ridges[:, 0])[:-1]] = np.inf
        best = costs.argmin()
        return cls(directions / np.sqrt(eigenvalues + ridges[best]), noises[best], costs[best])

    def solution(self, overlaps: np.ndarray) -> np.ndarray:
        return self.directions @ (overlaps @ self.directions)

    def leverages(self, rows: np.ndarray) -> np.ndarray:
        return np.square(rows @ self.directions).sum(1)
