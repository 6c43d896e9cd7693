"""The process that compiles these kernels: python -m nnp_uq.backends.coulomb.build PATH."""

import sys
from dataclasses import replace

import numpy as np
from ase.build import molecule

from nnp_uq.backends.contribution import Batch
from nnp_uq.backends.coulomb.evaluator import CoulombEvaluator
from nnp_uq.backends.kernels import COULOMB
from nnp_uq.data.pairs import find_pairs
from nnp_uq.model.core import ELEMENT_ROWS
from nnp_uq.model.coulomb import Coulomb


def _call_every_entry() -> None:
    term = Coulomb.uncharged(5.0, np.zeros(ELEMENT_ROWS, np.int64))
    term = replace(term, by_bond=term.by_bond + 1, is_determined=True, readout=np.zeros((1, 1, 3)))
    evaluator, features = CoulombEvaluator(term), np.zeros((3, 2))
    for is_periodic in (False, True):
        atoms = molecule("H2O", cell=[8, 8, 8], pbc=is_periodic)
        evaluator.contributions(Batch(find_pairs(atoms, term.cutoff), [atoms], False, features))


if __name__ == "__main__":
    with COULOMB.recording(*sys.argv[1:]) as is_needed:
        if is_needed:
            _call_every_entry()
