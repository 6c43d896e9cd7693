"""Choosing small, varied cells to label: the model relaxes them a little, and ranks them."""

import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import cycle, islice

import numpy as np
from ase import Atoms

from nnp_uq.active.loop import Loop
from nnp_uq.active.ranking import ranked
from nnp_uq.crystals.symmetry import Crystal
from nnp_uq.crystals.varied import KINDS, VariedCells
from nnp_uq.data.frames import Frame, naming
from nnp_uq.data.records import Query
from nnp_uq.errors import InputError

_CELLS, _FOR_EACH_FURTHER_ELEMENT = 160, 60
_ROUNDS, _CANDIDATES, _TAUGHT = 4, 4, 2  # the last two for each label
_COMPLIANCE, _LONGEST_STEP = 0.08, 0.15  # Å²/eV and Å, of a step downhill


class Breadth:
    """Making one refuses structures, and a reference, that such cells do not suit."""

    def __init__(self, loop: Loop, structures: Sequence[Frame], count: int | None) -> None:
        self._loop, self._crystals = loop, list[Crystal]()
        for frame in structures:
            with naming(frame.origin):
                self._crystals.append(Crystal.of(frame.atoms))
        mixable = {z for each in self._crystals if each.bonding != "ionic" for z in each.elements}
        self.count = count or _CELLS + _FOR_EACH_FURTHER_ELEMENT * max(len(mixable) - 1, 0)
        cells = VariedCells(self._crystals[0], np.random.default_rng(0))
        loop.check([*structures, Frame(cells.draw("crystal"), origin="a small, varied cell")])

    def batch(self, done: int, seed: Sequence[int]) -> list[Atoms]:
        """The next, after so many. Each has its kind under `varied` in its info."""
        size, random = (
            min(math.ceil(self.count / _ROUNDS), self.count - done),
            np.random.default_rng(seed),
        )
        makers = cycle([VariedCells(each, random) for each in self._crystals])
        ends = np.round(max(size, 0) * np.cumsum([kind.share for kind in KINDS.values()]))
        counts = dict(zip(KINDS, np.diff(ends, prepend=0).astype(int).tolist(), strict=True))
        reference, teacher = self._loop.reference, self._loop.teacher
        spare = 1 if reference.model is None else _CANDIDATES
        pools = {
            kind: [
                f for maker in islice(makers, spare * n) if (f := self._drawn(maker, kind, random))
            ]
            for kind, n in counts.items()
        }
        if teacher is not None and size > 0:
            taught = [f for kind, pool in pools.items() for f in pool[: _TAUGHT * counts[kind]]]
            self._loop.teach([Query(frame.atoms) for frame in taught])
        return [atoms for kind, pool in pools.items() for atoms in self._best(pool, counts[kind])]

    def _drawn(self, maker: VariedCells, kind: str, random: np.random.Generator) -> Frame | None:
        reference, atoms = self._loop.reference, maker.draw(kind)
        with suppress(InputError):  # Its moments or its electrons do not suit the reference.
            reference.source.system.state(atoms)
            reference.source.index.check_cells([Frame(atoms)])
            for _ in range(random.integers(KINDS[kind].relaxation + 1) * reference.knows(atoms)):
                step = _COMPLIANCE * reference.evaluator.predict_known(atoms).forces
                moved = atoms.copy()
                moved.positions += step / max(np.linalg.norm(step, axis=1).max() / _LONGEST_STEP, 1)
                if not maker.is_sound(moved):
                    break
                atoms = moved
            atoms.info["varied"] = kind
            return Frame(atoms)
        return None

    def _best(self, pool: list[Frame], count: int) -> list[Atoms]:
        """At a fixed spacing of k-points, a label costs about the square of its atoms."""
        reference = self._loop.reference
        if len(pool) > count and all(reference.knows(frame.atoms) for frame in pool):
            costs = np.array([len(frame) ** 2 for frame in pool])
            pool = [pool[i] for i, _ in islice(ranked(reference.evaluator, pool, (), costs), count)]
        return [frame.atoms for frame in pool[:count]]
