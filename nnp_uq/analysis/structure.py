"""Radial distributions, and the number of neighbours up to their first minimum."""

from collections.abc import Iterator
from functools import partial
from itertools import combinations_with_replacement

import numpy as np
from ase import Atoms
from ase.data import chemical_symbols
from scipy.ndimage import gaussian_filter1d
from scipy.signal import find_peaks
from vesin import NeighborList

from nnp_uq.analysis.averages import too_short
from nnp_uq.analysis.observable import Estimate, Grid, Refusal, Sampling, Snapshot
from nnp_uq.analysis.series import BLOCKS, error_of_mean

_BIN, _REACHES = 0.04, (4.0, 8.0)  # Å. Between those, half of the cell's width.
_MOST_FRAMES = 5000  # More would be too alike to add much.
_SMOOTHING = 2.0  # bins, for finding a shell's end
_PROMINENT = 0.2  # of g(r)


class Structure:
    """Without a volume there is no g(r): a molecule or a slab gets its neighbours per Å."""

    def __init__(self, sampling: Sampling) -> None:
        atoms = sampling.atoms
        self._sampling, self._is_bulk = sampling, bool(atoms.pbc.all())
        widths = 1 / atoms.cell.reciprocal().lengths()[atoms.pbc]
        reach = np.clip(widths.min(initial=np.inf) / 2, *_REACHES)
        self._edges = _BIN * np.arange(int(reach / _BIN) + 1)
        self._search = NeighborList(cutoff=float(self._edges[-1]), full_list=False)
        numbers, self._kinds, self._counts = np.unique(
            atoms.numbers, return_inverse=True, return_counts=True
        )
        self._symbols = [chemical_symbols[number] for number in numbers]
        self._stride = -(-sampling.frames // _MOST_FRAMES)
        self._ends: dict[tuple[int, int], int | None] = {}  # of the first shells, in bins
        self._checked: dict[bytes, np.ndarray] = {}

    def begin(self) -> None:
        self._sums = np.zeros((BLOCKS, 2, *[len(self._counts)] * 2, len(self._edges) - 1))
        self._frames, self._energies = np.zeros(BLOCKS), list[float]()

    def add(self, frame: int, snapshot: Snapshot) -> None:
        if frame % self._stride == 0:
            block = self._sampling.block_of(frame)
            self._sums[block] += self._tables(snapshot.positions, snapshot.cell)
            self._frames[block] += 1
            self._energies.append(snapshot.energy)

    def _tables(self, positions: np.ndarray, cell: np.ndarray) -> np.ndarray:
        """The distribution, and the running count, of each element around each."""
        pbc, counts, bins = self._sampling.atoms.pbc, self._counts, len(self._edges) - 1
        first, second, lengths = self._search.compute(positions, cell, pbc, "ijd", copy=False)
        kinds = self._kinds[first] * len(counts) + self._kinds[second]
        places = kinds * bins + np.minimum((lengths / _BIN).astype(int), bins - 1)
        found = np.bincount(places, minlength=len(counts) ** 2 * bins)
        found = found.reshape(len(counts), len(counts), bins)
        around = (found + found.swapaxes(0, 1)) / counts[:, None, None]
        even: np.ndarray | float = _BIN
        if self._is_bulk:
            others = np.maximum(counts - np.eye(len(counts)), 1) / abs(np.linalg.det(cell))
            even = others[..., None] * 4 / 3 * np.pi * np.diff(self._edges**3)
        return np.array([around / even, around.cumsum(-1)])

    def _of_structure(self, place: tuple[int, ...], atoms: Atoms, energy: float) -> np.ndarray:
        if (key := atoms.positions.tobytes()) not in self._checked:
            self._checked[key] = self._tables(atoms.positions, atoms.cell.array)
        return self._checked[key][place]

    def results(self) -> Iterator[Estimate | Refusal]:
        name = "radial_distribution" if self._is_bulk else "distance_distribution"
        if refusal := too_short(name, np.array(self._energies)):
            yield refusal
            return
        blocks = (self._sums.T / self._frames).T
        means, errors = blocks.mean(0), error_of_mean(blocks)
        grid = Grid("distance", "Å", self._edges[1:] - _BIN / 2)

        def estimate(name: str, unit: str, *place: int, **more: object) -> Estimate:
            pair = "-".join(self._symbols[kind] for kind in place[1:3])
            function = partial(self._of_structure, place)
            found = (name, pair), unit, means[place], errors[place]
            return Estimate(*found, of_structure=function, **more)  # type: ignore[arg-type]

        for a, b in combinations_with_replacement(range(len(self._counts)), 2):
            if not means[0, a, b].any():
                continue
            yield estimate(name, "" if self._is_bulk else "1/Å", 0, a, b, grid=grid)
            if end := self._ends.setdefault((a, b), _shell_end(means[0, a, b], errors[0, a, b])):
                details = {"cutoff": round(float(self._edges[end + 1]), 3)}
                for pair in dict.fromkeys([(a, b), (b, a)]):
                    yield estimate("coordination", "", 1, *pair, end, details=details)


def _shell_end(curve: np.ndarray, errors: np.ndarray) -> int | None:
    """The bin of the minimum after the first peak, if there is one within reach."""
    smooth = gaussian_filter1d(curve, _SMOOTHING)
    peaks, _ = find_peaks(smooth, prominence=np.maximum(_PROMINENT, 2 * errors))
    if not len(peaks):
        return None
    between = smooth[peaks[0] : peaks[1] if len(peaks) > 1 else None]
    lowest = np.flatnonzero(between == between.min())
    middle = len(lowest) // 2 if len(peaks) > 1 else 0  # of an empty stretch
    if (end := int(peaks[0] + lowest[middle])) == len(curve) - 1:
        return None
    return end
