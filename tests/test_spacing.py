from dataclasses import replace

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, molecule
from hypothesis import given
from hypothesis import strategies as st

from nnp_uq.calculators import NNPCalculator
from nnp_uq.data.pairs import find_pairs
from nnp_uq.model.file import load_model
from nnp_uq.model.spacing import MOST_NOVELTY, Spacing
from tests.systems import cluster

CUTOFF = 5.0


def fitted(structures, elements):
    return Spacing.fit([find_pairs(atoms, CUTOFF) for atoms in structures], elements, CUTOFF)


def doubt(spacing, atoms):
    return spacing.novelty(find_pairs(atoms, CUTOFF), CUTOFF)


def methanol(seed):
    atoms = molecule("CH3OH")
    atoms.rattle(0.04, seed=seed)
    return atoms


METHANOL = fitted(map(methanol, range(60)), [1, 6, 8])


def test_three_in_four_unseen_atoms_of_a_like_kind_are_under_the_usual_leverage():
    doubts = np.array([doubt(METHANOL, methanol(seed)) for seed in range(100, 300)])
    assert np.mean(doubts < 1 + 0.5 / (1 + 0.5 / 8)) == pytest.approx(0.75, abs=0.07)


def test_a_squeezed_angle_puts_its_two_hydrogens_in_doubt():
    atoms = molecule("CH3OH")
    atoms.set_angle(4, 0, 5, 80)
    doubts = doubt(METHANOL, atoms)
    assert doubts[[4, 5]].min() > 5 and doubts[[2, 3]].max() < 2


def test_a_pair_of_elements_that_never_met_is_doubted_but_within_the_limit():
    atoms = molecule("CH3OH") + Atoms("O", [(0, 0, 2.5)])
    assert 0.95 * MOST_NOVELTY < doubt(METHANOL, atoms)[1] <= MOST_NOVELTY


@given(seed=st.integers(100, 1000), angle=st.floats(0, 360))
def test_doubt_follows_the_atoms_through_rotation_and_reordering(seed, angle):
    atoms, order = methanol(seed), np.random.default_rng(seed).permutation(6)
    moved = atoms[order]
    moved.rotate(angle, (1, 2, 3))
    np.testing.assert_allclose(doubt(METHANOL, moved), doubt(METHANOL, atoms)[order], rtol=1e-8)


def test_one_perfect_crystal_vouches_for_its_supercell_and_for_no_other_density():
    spacing = fitted([bulk("Cu")], [29, 79])
    np.testing.assert_allclose(doubt(spacing, bulk("Cu") * 2), 1)
    assert doubt(spacing, bulk("Cu", a=3.5)) > 8


@pytest.mark.parametrize("backend", ["eager", "native"])
def test_a_saved_model_keeps_the_doubt_that_it_learned_on_the_fly(adaptive, backend):
    calculator, atoms = adaptive(threshold=0), cluster(7, 0.3)
    calculator.get_forces(cluster(500))
    model = replace(load_model(calculator.output), wall=None)
    both, bare = (
        NNPCalculator(each, backend=backend).get_property("nu", atoms)
        for each in (model, replace(model, spacing=None))
    )
    doubts, uncapped = doubt(model.spacing, atoms), bare < 2
    assert uncapped.any() and doubts[uncapped].max() > 1.5
    np.testing.assert_allclose(both[uncapped], (bare / doubts)[uncapped])
