"""All the studies of a crystal, and what one method finds in them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple, get_args

import numpy as np

from nnp_uq.crystals.defects import defects
from nnp_uq.crystals.elasticity import elasticity
from nnp_uq.crystals.lattice import lattice
from nnp_uq.crystals.phases import mixing, phases
from nnp_uq.crystals.phonons import phonons
from nnp_uq.crystals.search import Builder
from nnp_uq.crystals.study import Findings, Results, Study
from nnp_uq.crystals.surfaces import surfaces
from nnp_uq.crystals.symmetry import Crystal
from nnp_uq.crystals.thermal import thermal

Group = Literal[
    "lattice", "elasticity", "phonons", "thermal", "defects", "surfaces", "phases", "mixing"
]
GROUPS: tuple[Group, ...] = get_args(Group)
_NEED_STABILITY = ("thermal", "defects")  # Their cells would collapse.


class Survey(NamedTuple):
    groups: Sequence[Group]
    matrix: np.ndarray  # of the supercell
    kelvin: float

    def studies(self, crystal: Crystal, born: np.ndarray | None) -> list[Study]:
        matrix = self.matrix
        makers: dict[Group, Callable[[], list[Study]]] = {
            "lattice": lambda: lattice(crystal),
            "elasticity": lambda: elasticity(crystal),
            "phonons": lambda: phonons(crystal, matrix, born),
            "thermal": lambda: thermal(crystal, matrix, born, self.kelvin),
            "defects": lambda: defects(crystal, matrix),
            "surfaces": lambda: surfaces(crystal),
            "phases": lambda: phases(crystal),
            "mixing": lambda: mixing(crystal, matrix),
        }
        return [study for group in GROUPS if group in self.groups for study in makers[group]()]

    def given(self, findings: Mapping[str, Findings]) -> "Survey":
        """Without what an unstable crystal does not have."""
        return self._among(False) if instabilities(findings) else self

    def in_order(
        self, crystal: Crystal, born: np.ndarray | None, findings: Mapping[str, Findings]
    ) -> Iterator[list[Study]]:
        """First those that show whether it is stable. The caller adds to `findings` in between."""
        yield self._among(False).studies(crystal, born)
        yield self.given(findings)._among(True).studies(crystal, born)

    def _among(self, needs_stability: bool) -> "Survey":
        own = [each for each in self.groups if (each in _NEED_STABILITY) == needs_stability]
        return self._replace(groups=own)


def builders_of(studies: Sequence[Study]) -> dict[str, Builder]:
    return {name: build for study in studies for name, build in study.structures.items()}


def findings_of(studies: Sequence[Study], results: Results) -> dict[str, Findings]:
    """Of the studies whose structures all have results."""
    return {
        study.name: study.findings({name: results[name] for name in study.structures})
        for study in studies
        if study.structures.keys() <= results.keys()
    }


def instabilities(findings: Mapping[str, Findings]) -> list[str]:
    return [each.instability for each in findings.values() if each.instability]
