"""The process that compiles these kernels: python -m nnp_uq.backends.coulomb.build PATH."""

import sys
from dataclasses import replace

import numpy as np
from ase.build import molecule

from nnp_uq.backends.coulomb.evaluator import CoulombEvaluator
from nnp_uq.backends.kernels import COULOMB
from nnp_uq.data.pairs import find_pairs
from nnp_uq.model.core import ELEMENT_ROWS
from nnp_uq.model.coulomb import Coulomb


def _call_every_entry() -> None:
    term = Coulomb.uncharged(5.0, np.zeros(ELEMENT_ROWS, np.int64))
    evaluator = CoulombEvaluator(replace(term, by_bond=term.by_bond + 1, is_determined=True))
    for is_periodic in (False, True):
        atoms = molecule("H2O", cell=[8, 8, 8], pbc=is_periodic)
        evaluator.contributions(find_pairs(atoms, term.cutoff), [atoms])


if __name__ == "__main__":
    with COULOMB.recording(*sys.argv[1:]) as is_needed:
        if is_needed:
            _call_every_entry()
