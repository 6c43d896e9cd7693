"""Estimators beside the default one on acetylacetone, at two minutes a model.

python -m benchmarks.estimators DATA NAME...
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import common
from benchmarks.models import trained
from benchmarks.uncertainty import both_temperatures, compare, load_models, scores
from nnp_uq.calculators import NNPCalculator
from nnp_uq.model.file import load_model


def estimator_rows(models, comparisons, parts, atoms):
    calls = [common.force_call(NNPCalculator(m, backend="eager"), atoms) for m in models.values()]
    times = common.in_turns([partial(common.seconds_per_call, call, 5) for call in calls], 15)
    for name, cost in zip(models, np.median(times / times[:, :1], 0), strict=True):
        found = comparisons[name]
        chosen = [np.isin(found.frame, frames) for frames in parts.values()]
        table = np.array([scores([(found.epistemic, found.force_errors)], c)[0] for c in chosen])
        cells = [
            [f"{1e3 * np.sqrt(np.mean(found.force_errors[c] ** 2) / 3):.1f}" for c in chosen[:2]],
            [f"{value:.3f}" for value in table[:, 0]],
            [f"{value:.3f}" for value in table[:, 1]],
            [f"{found.coverage_curve(c)['0.9']:.1%}" for c in chosen[:2]],
        ]
        yield [name, f"{cost:.2f}", *(" / ".join(cell) for cell in cells)]


def main(data, names):
    models = {"counted": load_model(trained(data, "acetylacetone-seed0"))}
    for name in names:
        if name == "ensemble":
            models[name] = load_models(data)[name]
        else:
            models[name] = load_model(trained(data, f"acetylacetone-{name}"))
    tests, parts = both_temperatures(data)
    found = {name: compare(model, tests) for name, model in models.items()}
    headings = ["", "cost", "force RMSE", "Spearman", "AUROC", "90% bound"]
    common.print_table(headings, list(estimator_rows(models, found, parts, tests[0].atoms)))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
