"""Cells whose labels would disagree at one level of theory: by their moments or their k-points."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from ase import Atoms

from nnp_uq.data.compositions import formula_of
from nnp_uq.data.frames import Frame, naming
from nnp_uq.data.kpoints import Mesh, fixed_meshes, is_alike, sampling
from nnp_uq.data.level import Level, parts_of
from nnp_uq.data.magnetism import magnetic_states
from nnp_uq.errors import InputError

_WITHOUT_ELECTRONS = ("emt", "lennardjones", "morsepotential")


class _Sampled(NamedTuple):
    atoms: int
    sampling: tuple[float, ...]

    def agrees_with(self, other: "_Sampled") -> bool:
        """One cell, however strained, has one smooth surface of energy."""
        return self.atoms == other.atoms or is_alike(self.sampling, other.sampling)


class Peers:
    """The structures that have labels at a level, which further ones must fit."""

    def __init__(self, level: Level | None, structures: Iterable[Atoms] = ()) -> None:
        self._meshes = sorted(fixed_meshes(level))
        programs = [part.get("program") for part in parts_of(level) if "parts" not in part]
        self._has_electrons = level is None or not set(programs) <= set(_WITHOUT_ELECTRONS)
        self._states = defaultdict[str, set[str]](set)
        # By mesh and elements, each with how a message names it.
        self._cells = defaultdict[tuple[Mesh, bytes], dict[_Sampled, str]](dict)
        self.add(structures)

    def add(self, structures: Iterable[Atoms]) -> None:
        for atoms in structures if self._has_electrons else ():
            for substance, state in magnetic_states(atoms):
                self._states[substance].add(state)
            for group, cell in self._sampled(atoms):
                self._cells[group].setdefault(cell, _described(atoms))

    def check(self, frames: Sequence[Frame], holder: str) -> None:
        """Refuse frames that do not fit those of the `holder`, or each other."""
        if self._has_electrons:
            self._check_magnetism(frames, holder)
            self._check_sampling(frames, holder)

    def _check_magnetism(self, frames: Sequence[Frame], holder: str) -> None:
        earlier: dict[str, str] = {}
        for frame in frames:
            for substance, state in magnetic_states(frame.atoms):
                others = dict.fromkeys(self._states[substance], holder)
                others.setdefault(earlier.setdefault(substance, state), "another frame")
                for other in sorted(others.keys() - {state}):
                    with naming(frame.origin):
                        raise InputError(
                            f"magnetic states cannot be mixed: {others[other]} has {substance} "
                            f"with {other}, and this has {state}. The network sees only elements "
                            "and positions: give all cells initial moments of one order, or each "
                            "state labels and a model of its own"
                        )

    def _check_sampling(self, frames: Sequence[Frame], holder: str) -> None:
        groups = defaultdict[tuple[Mesh, bytes], dict[_Sampled, Frame]](dict)
        for frame in frames:
            for group, cell in self._sampled(frame.atoms):
                groups[group].setdefault(cell, frame)
        for group, waiting in groups.items():
            first = next(iter(waiting))
            known = self._cells[group] or {first: _described(waiting[first].atoms)}
            reached = list(known)
            while reached and waiting:  # Cells in between link two that are far apart.
                cell = reached.pop()
                for other in [each for each in waiting if each.agrees_with(cell)]:
                    del waiting[other]
                    reached.append(other)
            for frame in waiting.values():
                mesh, whose = group[0], holder if self._cells[group] else "another frame"
                points = "Γ alone" if max(mesh) == 1 else "{}×{}×{} k-points".format(*mesh)
                with naming(frame.origin):
                    raise InputError(
                        f"cells of such different sizes cannot share {points}, for their labels "
                        f"would disagree: {whose} has {next(iter(known.values()))}, and this has "
                        f"{_described(frame.atoms)}. Give the reference a spacing of k-points, "
                        "as the files in calculators/ do. xtb has none: repeat the smaller cell"
                    )

    def _sampled(self, atoms: Atoms) -> Iterator[tuple[tuple[Mesh, bytes], _Sampled]]:
        if atoms.pbc.any() and not Frame(atoms).is_isolated_atom:
            for mesh in self._meshes:
                elements = np.unique(atoms.numbers).astype(int).tobytes()
                yield (mesh, elements), _Sampled(len(atoms), sampling(atoms, mesh))


def _described(atoms: Atoms) -> str:
    lengths = " × ".join(f"{length:.1f}" for length in atoms.cell.lengths())
    return f"{formula_of(atoms.numbers)} in {lengths} Å"
