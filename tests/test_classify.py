import ase.io
import numpy as np
import pytest
import torch
from ase.build import bulk, fcc111
from scipy.special import digamma, gammaln

import nnp_uq
from nnp_uq.errors import InputError
from nnp_uq.uncertainty.classifiers import HEADS, divergence_from_uniform, fitted


def copper(kind, seed):
    atoms = {
        "fcc": bulk("Cu", a=3.65, cubic=True) * 2,
        "body centred": bulk("Cu", "bcc", a=2.9, cubic=True) * (2, 2, 4),
        "slab": fcc111("Cu", (2, 2, 7), a=3.65, vacuum=6.0),
    }[kind]
    atoms.rattle(0.04, seed=seed)
    atoms.info = {"config_type": kind}
    return atoms


@pytest.fixture
def examples(tmp_path):
    frames = [copper(kind, seed) for kind in ("fcc", "body centred") for seed in range(20)]
    ase.io.write(tmp_path / "examples.xyz", frames)
    return tmp_path / "examples.xyz"


def test_the_divergence_has_its_closed_form():
    alpha = np.array([1.0, 2.5, 7.0])
    expected = gammaln(alpha.sum()) - gammaln(3) - gammaln(alpha).sum()
    expected += ((alpha - 1) * (digamma(alpha) - digamma(alpha.sum()))).sum()
    assert divergence_from_uniform(torch.tensor(alpha)).item() == pytest.approx(expected)


@pytest.mark.parametrize("method", HEADS)
def test_heads_know_their_classes_and_doubt_what_is_far(method):
    generator, labels = torch.Generator().manual_seed(0), torch.arange(900) % 3
    features = torch.randn(900, 6, generator=generator) + 8 * torch.eye(6)[labels]
    state = torch.get_rng_state()
    head = fitted(HEADS[method], features[:600], labels[:600], seed=0)
    scores, known = head(features[600:])
    _, far = head(30 * torch.randn(300, 6, generator=generator))
    assert (scores.argmax(1) == labels[600:]).float().mean() > 0.98
    assert far.quantile(0.05) > known.quantile(0.95) and 0 <= known.min() <= far.max() <= 1
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("method", HEADS)
def test_crystals_are_named_and_a_surface_is_unknown(model_file, examples, tmp_path, method):
    # The atoms of a small cell err together, so a share takes several frames.
    crystals = [copper(kind, seed) for kind in ("fcc", "body centred") for seed in range(90, 100)]
    ase.io.write(tmp_path / "new.xyz", [*crystals, copper("slab", 99)])
    files = model_file, tmp_path / "new.xyz", tmp_path / "named.xyz"
    counts = nnp_uq.classify(*files, examples=examples, method=method)
    *crystals, slab = ase.io.read(files[2], ":")
    fcc, bcc = np.split(np.concatenate([each.arrays["class"] for each in crystals]), 2)
    assert np.mean(fcc == "fcc") > 0.9 and sum(counts.values()) == 668
    assert np.mean(bcc == "body_centred") > 0.9
    assert set(slab.arrays["class"][np.isin(slab.get_tags(), (1, 7))]) == {"unknown"}


def test_a_column_gives_classes_and_the_report_shows_them(cli, model_file, tmp_path):
    slabs = [copper("slab", seed) for seed in range(8)]
    for atoms in slabs:
        atoms.arrays["class"] = np.where(np.isin(atoms.get_tags(), (1, 7)), "top", "inner")
    ase.io.write(tmp_path / "slabs.xyz", slabs[:-1])
    slabs[-1].symbols[0] = "Au"
    ase.io.write(tmp_path / "new.xyz", slabs[-1])
    cli("classify", model_file, "new.xyz", "-o", "named.xyz", "--examples", "slabs.xyz")
    named = ase.io.read(tmp_path / "named.xyz").arrays["class"]
    assert named[0] == "unknown" and np.mean(named[-8:] == slabs[-1].arrays["class"][-8:]) > 0.7
    page = nnp_uq.view(model_file, copper("slab", 50), examples=tmp_path / "slabs.xyz").page
    assert '"classes":["inner","top"' in page


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"key": "phase"}, "Keys present: config_type"), ({"method": "svm"}, "dirichlet or duq")],
)
def test_bad_settings_are_refused(model_file, examples, tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        nnp_uq.classify(model_file, examples, tmp_path / "a.xyz", examples=examples, **settings)
    assert not (tmp_path / "a.xyz").exists()
