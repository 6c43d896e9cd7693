"""Each element's self-diffusion, from the slope of its mean squared displacement."""

import math
from collections.abc import Iterator

import numpy as np
from ase import Atoms
from ase.cell import Cell

from nnp_uq.analysis.observable import (
    Estimate,
    Grid,
    Refusal,
    Sampling,
    Snapshot,
    by_element,
    sampled_atoms,
)
from nnp_uq.analysis.series import BLOCKS, block_means, error_of_mean

_MOST_ATOMS, _MOST_TIMES, _LAGS = 2000, 2000, 40
# The slope is taken between a time and this multiple of it. By then atoms have left their cages,
# and the mean squared displacement grows as the time to a power this near to 1.
_SPAN, _CAGE, _LINEAR = 3, 2.0, 0.15  # Å² for the cage
_CM2_PER_S = 0.1  # of 1 Å²/fs


class Diffusion:
    """Along the periodic directions, and without the drift of the whole."""

    def __init__(self, sampling: Sampling) -> None:
        self._sampling, self._chosen = sampling, sampled_atoms(sampling.atoms, _MOST_ATOMS)
        self._stride = -(-sampling.frames // _MOST_TIMES)
        self._lags: dict[str, int] = {}

    def begin(self) -> None:
        atoms, times = self._sampling.atoms, -(-self._sampling.frames // self._stride)
        self._paths = np.zeros((times, len(self._chosen), 3), np.float32)
        self._centres, self._moved = np.zeros((times, 3)), np.zeros((len(atoms), 3))
        self._fractions: np.ndarray | None = None

    def add(self, frame: int, snapshot: Snapshot) -> None:
        # In fractions of the cell, or a barostat would shake those atoms most that have gone far.
        cell = Cell(snapshot.cell).complete().array
        fractions = snapshot.positions @ np.linalg.inv(cell)
        if self._fractions is not None:
            self._moved += ((fractions - self._fractions) * self._sampling.atoms.pbc) @ cell
        self._fractions = fractions
        if frame % self._stride == 0:
            masses = self._sampling.atoms.get_masses()
            self._paths[frame // self._stride] = self._moved[self._chosen]
            self._centres[frame // self._stride] = masses @ self._moved / masses.sum()

    def results(self) -> Iterator[Estimate | Refusal]:
        atoms, _, spacing, friction, *_ = self._sampling
        if spacing is None or friction is None:
            why = "the time step and the thermostat are not on record"
            yield Refusal(("diffusion",), why, needs="conditions")
            return
        if friction:
            why = "the thermostat's friction slows it"
            yield Refusal(("diffusion",), why, needs="no friction")
            return
        has_moved = np.abs(self._moved).sum(1) > 0
        paths = self._paths - self._centres[:, None] if has_moved.all() else self._paths
        chosen = Atoms(atoms.numbers[self._chosen])
        for symbol, own in by_element(chosen, has_moved[self._chosen]).items():
            yield from self._of_element(symbol, paths[:, own], spacing * self._stride)

    def _of_element(
        self, symbol: str, paths: np.ndarray, spacing: float
    ) -> Iterator[Estimate | Refusal]:
        longest = len(paths) // BLOCKS  # Longer ones would tie the blocks together.
        lags = np.unique(np.geomspace(1, longest, _LAGS).round().astype(int))
        blocks = np.array([block_means(_squares(paths, lag).mean(1)) for lag in lags]).T
        curve, grid = blocks.mean(0), Grid("time", "ps", lags * spacing / 1000)
        yield Estimate(("squared_displacement", symbol), "Å²", curve, error_of_mean(blocks), grid)
        if (lag := self._lags.get(symbol) or _diffusive_from(lags, curve)) is None:
            why = (
                f"its motion is not diffusive for long enough within {grid.values[-1]:.2g} ps, a "
                f"tenth of the run, in which it moves by {math.sqrt(curve[-1]):.2g} Å"
            )
            yield Refusal(("diffusion", symbol), why, longer=4)
            return
        self._lags[symbol], late = lag, _squares(paths, _SPAN * lag)
        scale = _CM2_PER_S / (2 * self._sampling.atoms.pbc.sum() * (_SPAN - 1) * lag * spacing)
        rates = scale * (late - _squares(paths, lag)[: len(late)])
        # Blocks see what the atoms do together, and atoms what lasts longer than a block.
        samples = [block_means(rates.mean(1)), rates.mean(0)]
        error = max(error_of_mean(each) for each in samples if len(each) >= BLOCKS)
        details = {"fitted_ps": [lag * spacing / 1000, _SPAN * lag * spacing / 1000]}
        yield Estimate(("diffusion", symbol), "cm²/s", rates.mean(), error, details=details)


def _squares(paths: np.ndarray, lag: int) -> np.ndarray:
    """For each starting time and atom."""
    moves = paths[lag:] - paths[:-lag]
    return np.einsum("tai,tai->ta", moves, moves).astype(float)


def _diffusive_from(lags: np.ndarray, curve: np.ndarray) -> int | None:
    later = np.interp(_SPAN * lags, lags, curve, right=np.nan)
    is_linear = np.abs(np.log(later / curve) / math.log(_SPAN) - 1) < _LINEAR
    return next(map(int, lags[is_linear & (curve > _CAGE)]), None)
