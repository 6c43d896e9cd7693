"""Which charges the labels have shown on fragments that lie out of each other's sight.

The network cannot tell whether a distant fragment took an electron with it. The forces within an
ion are not those within its molecule, so an unknown charge makes all its atoms uncertain.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from nnp_uq.data.compositions import formula_of
from nnp_uq.model.core import ELEMENT_ROWS
from nnp_uq.model.offsets import composition, span_of

FORCE_PER_CHARGE = 1.0  # eV/Å: about what losing an electron does to a small molecule's forces
_UNSEEN = 0.3  # e: enough for a hand-off, and short of stopping a model alone
_SAME_CHARGE = 2  # decimals


class Fragment(NamedTuple):
    numbers: np.ndarray
    total: int  # the charge of its structure
    charge: float
    is_apart: bool  # wholly out of the others' sight


@dataclass(frozen=True, eq=False)
class KnownFragments:
    # Orthonormal rows that span the compositions which were neutral.
    neutral: np.ndarray = field(default_factory=lambda: np.zeros((0, ELEMENT_ROWS)))
    # By a fragment's formula, in each label: its structure's total charge, its own, and whether it
    # was wholly out of sight.
    charges: Mapping[str, list[tuple[int, float, bool]]] = field(default_factory=dict)

    def including(self, fragments: Iterable[Fragment]) -> "KnownFragments":
        charges = {formula: set(map(tuple, own)) for formula, own in self.charges.items()}
        neutral = {}
        for numbers, total, own, is_apart in fragments:
            formula, own = formula_of(numbers), round(own, _SAME_CHARGE) + 0.0
            charges.setdefault(formula, set()).add((total, own, is_apart))
            if not (own or total):
                neutral[formula] = composition(numbers) / len(numbers)
        listed = {formula: sorted(own) for formula, own in charges.items()}
        return KnownFragments(span_of([*self.neutral, *neutral.values()]), listed)  # type: ignore[arg-type]

    def error(self, fragment: Fragment, largest: int) -> float:
        """How far, in e, a fragment's charge in the model may be from the true one.

        One that is made of neutral ones is neutral. If labels of up to `largest` atoms could have
        held it by itself, it is worth one all the same: no other fixes its energy. Nor does a
        label in which it was still in sight.
        """
        numbers, total, charge, is_apart = fragment
        known = self.charges.get(formula_of(numbers), ())
        errors = [1.0]
        for its_total, own, was_apart in known:
            if its_total == total:
                errors.append(abs(charge - own) + _UNSEEN * (is_apart and not was_apart))
        counts = composition(numbers)
        if total == 0 and np.allclose((self.neutral @ counts) @ self.neutral, counts, atol=1e-6):
            errors.append(abs(charge) + _UNSEEN * (2 * len(numbers) <= largest))
        return min(errors)
