"""One pass against a five-member ensemble, at two minutes a model."""

from dataclasses import replace

import numpy as np
import torch

from benchmarks import common
from benchmarks.models import MEMBERS, trained
from nnp_uq.backends.evaluator import Evaluator
from nnp_uq.data.labels import read_frames
from nnp_uq.model.file import load_model
from nnp_uq.training.comparison import Comparison
from nnp_uq.training.fit import finish
from nnp_uq.training.preparation import Job
from nnp_uq.uncertainty.metrics import auroc, spearman

RESAMPLES = 200


def load_models(data):
    """The first member is the default model; the members share one training split."""
    members = [load_model(trained(data, f"acetylacetone-seed{seed}")) for seed in MEMBERS]
    first = members[0]
    joined = replace(first, members=[model.members[0] for model in members])
    ensemble = finish(Job(joined, first.replay, first.held_out), 512, "auto", "cpu")[0]
    return {"counted": first, "ensemble": ensemble}


def compare(model, frames):
    return Comparison.of(frames, Evaluator(model).predict_frames(frames), model.calibration)


def scores(pairs, atoms):
    """(estimator, metric) for pairs of uncertainty and error."""
    return np.array([[f(u[atoms], e[atoms]) for f in (spearman, auroc)] for u, e in pairs])


def against_ensemble(name, ours, ensemble, frames):
    """Rows of Spearman and AUROC, with 95% intervals of the paired differences."""
    pairs = [
        (ours.epistemic, ours.force_errors),
        (ensemble.epistemic, ours.force_errors),
        (ensemble.epistemic, ensemble.force_errors),
    ]
    atoms = [np.flatnonzero(ours.frame == frame) for frame in frames]
    random = np.random.default_rng(0)
    draws = random.integers(len(atoms), size=(RESAMPLES, len(atoms)))
    resampled = np.array([scores(pairs, np.concatenate([atoms[i] for i in d])) for d in draws])
    found = scores(pairs, np.concatenate(atoms))
    for metric, title in enumerate(("Spearman", "AUROC")):
        row = [name, title, f"{found[0, metric]:.3f}"]
        for other in (1, 2):
            gaps = resampled[:, 0, metric] - resampled[:, other, metric]
            low, high = np.quantile(gaps, [0.025, 0.975])
            gap = found[0, metric] - found[other, metric]
            row += [f"{found[other, metric]:.3f}", f"{gap:+.3f} ({low:+.3f}, {high:+.3f})"]
        yield row


def both_temperatures(data):
    """The test frames, and the indices of each part."""
    cold, hot = (read_frames([data / f"acetylacetone/test_MD_{t}K.xyz"]) for t in (300, 600))
    every = np.arange(len(cold) + len(hot))
    return cold + hot, {"300 K": every[: len(cold)], "600 K": every[len(cold) :], "pooled": every}


def main(data):
    torch.set_num_threads(1)
    tests, parts = both_temperatures(data)
    models = load_models(data)
    found = {name: compare(model, tests) for name, model in models.items()}
    rows = []
    for name, frames in parts.items():
        rows += against_ensemble(name, found["counted"], found["ensemble"], frames)
    headings = ["ensemble, one member's error", "difference", "ensemble, its mean's error"]
    common.print_table(["", "", "one pass", *headings, "difference"], rows)


if __name__ == "__main__":
    main(common.data_folder(__doc__))
