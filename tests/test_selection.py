from itertools import islice

import ase.io
import numpy as np
import pytest
from ase.constraints import FixAtoms
from hypothesis import given
from hypothesis import strategies as st

import nnp_uq
from nnp_uq.calculators import NNPCalculator
from nnp_uq.errors import InputError
from nnp_uq.uncertainty.selection import _Group, choose
from tests.systems import TINY, cluster, data_set, labelled


@given(st.integers(0, 1000), st.integers(1, 12))
def test_the_rank_update_equals_a_new_inverse(seed, rows):
    features = np.random.default_rng(seed).normal(0, 3, (30, 6))
    group, leverage = _Group(features), np.square(features).sum(1)
    leverage -= group.learn(np.arange(rows)) + group.learn(np.array([20, 21]))
    taken = features[[*range(rows), 20, 21]]
    inverse = np.linalg.inv(np.eye(6) + taken.T @ taken)
    np.testing.assert_allclose(leverage, ((features @ inverse) * features).sum(1), atol=1e-8)


@given(st.integers(0, 1000))
def test_a_batch_takes_each_kind_once_however_many_picks_there_are(seed):
    random = np.random.default_rng(seed)
    kinds = random.normal(0, 1, (30, 3, 8)) * random.uniform(1, 3, (30, 1, 1))
    features = (np.repeat(kinds, 4, 0) + random.normal(0, 1e-3, (120, 3, 8))).reshape(-1, 8)
    variances, groups = np.square(features).sum(1), np.tile([0, 0, 1], 120)
    picks = [index // 4 for index, _ in choose(features, groups, variances, np.full(120, 3))]
    assert sorted(picks) == list(range(30))


def test_what_one_pick_teaches_is_not_picked_again():
    features = np.array([[10.0, 0], [-9, 0], [0, 3]])
    picks = choose(features, np.zeros(3, int), np.square(features).sum(1), np.ones(3, int))
    assert [index for index, _ in islice(picks, 2)] == [0, 2]


def test_select_takes_strange_frames_and_no_copies(model_file, tmp_path, cli):
    strange = [cluster(seed, spread=0.25) for seed in (500, 501)]
    turned = strange[0].copy()
    turned.rotate(40, "x")
    pool = [*(cluster(seed) for seed in range(600, 620)), *strange, *[turned] * 5]
    ase.io.write(tmp_path / "pool.xyz", [labelled(atoms) for atoms in pool])
    assert "Wrote 22 frames" in cli("select", model_file, "pool.xyz", "-o", "all.xyz", "-n", 99)
    chosen = ase.io.read(tmp_path / "all.xyz", ":")
    indices = [atoms.info["pool_index"] for atoms in chosen]
    assert min(indices[:2]) >= 20 and 21 in indices[:2] and max(indices[2:]) < 20
    np.testing.assert_allclose(chosen[0].get_forces(), labelled(chosen[0]).get_forces(), atol=1e-5)
    between = (chosen[1].info["remaining_epistemic"] + chosen[2].info["remaining_epistemic"]) / 2
    files = model_file, tmp_path / "pool.xyz", tmp_path / "few.xyz"
    assert nnp_uq.select(*files, count=99, threshold=between) == indices[:2]
    with pytest.raises(InputError, match="exists"):
        nnp_uq.select(*files, count=1)


def test_fixed_atoms_make_no_frame_worth_a_label(model_file, tmp_path):
    held = cluster(500, spread=0.3)
    held.set_constraint(FixAtoms(range(len(held))))
    ase.io.write(tmp_path / "pool.xyz", [held, cluster(600)])
    assert nnp_uq.select(model_file, tmp_path / "pool.xyz", tmp_path / "a.xyz", count=1) == [1]


@pytest.mark.parametrize("estimator", ["evidential", "ensemble"])
def test_every_estimator_can_select(estimator, tmp_path):
    ase.io.write(data := tmp_path / "data.xyz", data_set(6))
    ase.io.write(pool := tmp_path / "pool.xyz", data_set(4, first_seed=50) * 2)
    settings = {"architecture": TINY, "estimator": estimator, "members": 2, "backend": "eager"}
    nnp_uq.train(data, model := tmp_path / "m.nnp", steps=3, **settings)
    chosen = nnp_uq.select(model, pool, tmp_path / "a.xyz", count=8, backend="eager")
    assert sorted(index % 4 for index in chosen) == [0, 1, 2, 3]
    with pytest.raises(InputError, match="not calibrated"):
        nnp_uq.predict(model, pool, tmp_path / "b.xyz", threshold=1.0)


def test_predict_keeps_only_confident_frames(model_file, tmp_path):
    pool = [cluster(seed, spread) for seed, spread in enumerate((0.05, 0.3, 0.05, 0.3), 700)]
    ase.io.write(tmp_path / "pool.xyz", pool)
    doubts = [NNPCalculator(model_file).get_property("epistemic", a).max() for a in pool]
    files = model_file, tmp_path / "pool.xyz", tmp_path / "sure.xyz"
    assert nnp_uq.predict(*files, threshold=float(np.median(doubts))) == 2
    assert [atoms.info["pool_index"] for atoms in ase.io.read(files[2], ":")] == [0, 2]
