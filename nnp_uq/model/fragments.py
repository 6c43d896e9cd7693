"""Which charges the labels have shown on fragments that lie out of each other's sight.

The network cannot tell whether a distant fragment took an electron with it. The forces within an
ion are not those within its molecule, so an unknown charge makes all its atoms uncertain.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from nnp_uq.data.compositions import formula_of
from nnp_uq.model.core import ELEMENT_ROWS
from nnp_uq.model.offsets import composition, span_of

FORCE_PER_CHARGE = 1.0  # eV/Å: about what losing an electron does to a small molecule's forces
_SAME_CHARGE = 2  # decimals


@dataclass(frozen=True, eq=False)
class KnownFragments:
    # Orthonormal rows that span the compositions which were neutral.
    neutral: np.ndarray = field(default_factory=lambda: np.zeros((0, ELEMENT_ROWS)))
    # By a fragment's formula: its structure's total charge and its own, in each label.
    charges: Mapping[str, list[tuple[int, float]]] = field(default_factory=dict)

    def including(self, fragments: Iterable[tuple[np.ndarray, int, float]]) -> "KnownFragments":
        """Each has its atomic numbers, its structure's total charge, and its own."""
        charges = {formula: set(map(tuple, own)) for formula, own in self.charges.items()}
        neutral = {}
        for numbers, total, own in fragments:
            if (own := round(own, _SAME_CHARGE) + 0.0) or total:
                charges.setdefault(formula_of(numbers), set()).add((total, own))
            else:
                neutral[formula_of(numbers)] = composition(numbers) / len(numbers)
        listed = {formula: sorted(own) for formula, own in charges.items()}
        return KnownFragments(span_of([*self.neutral, *neutral.values()]), listed)  # type: ignore[arg-type]

    def error(self, numbers: np.ndarray, total: int, charge: float) -> float:
        """How far, in e, a fragment's charge in the model may be from the true one."""
        known = [own for its, own in self.charges.get(formula_of(numbers), ()) if its == total]
        counts = composition(numbers)
        if total == 0 and np.allclose((self.neutral @ counts) @ self.neutral, counts, atol=1e-6):
            known.append(0.0)
        return min([1.0, *(abs(charge - each) for each in known)])
