"""Runs from nothing at the default tolerance, with every step checked against the reference.

python -m benchmarks.tolerance DATA [NAME-SEED...]   such as ethanol-0; results are cached
"""

import sys
from dataclasses import asdict
from pathlib import Path

import ase.io
import numpy as np

import nnp_uq
from benchmarks import common, systems
from benchmarks.models import CACHE
from nnp_uq.active.checks import CheckPlan
from nnp_uq.data.records import Forecast, Miss, Query
from nnp_uq.reference.asking import ask
from nnp_uq.reference.naming import Reference
from nnp_uq.runs.folder import RunFolder
from nnp_uq.runs.tally import Check
from nnp_uq.uncertainty.accuracy import Accuracy, Population, Sample
from nnp_uq.uncertainty.tolerance import DEFAULT_TOLERANCE

SEEDS = {"ethanol": (0, 1, 2), "acetylacetone": (0,), "copper": (1,), "adsorbate": (0,)}
RUNS = [f"{name}-{seed}" for name, seeds in SEEDS.items() for seed in seeds]
DRAWS = 200
FIGURES = {"force_rmse": 1000, "energy_rmse": 1000, "missed_share": 100}


def finished(data, run, teacher=None):
    name, seed = run.split("-")
    suffix = "" if teacher is None else "-taught" if isinstance(teacher, str) else "-misled"
    folder, start = CACHE / f"{run}{suffix}", systems.start_file(name, data)
    if not folder.exists() or nnp_uq.inspect(folder)["status"] != "finished":
        settings = {
            "interval": 5 if teacher else 1,
            "seed": int(seed),
            "backend": "native",
            "teacher": teacher,
        }
        nnp_uq.run_md(folder, structure=start, **systems.SETTINGS[name], **settings)
    return folder


def scores_of(folder):
    """Rows of a step's number and its `Sample`, for each that the network was trusted with."""
    path = folder / "scores.npy"
    if not path.exists():
        reference = Reference.parse(nnp_uq.inspect(folder)["settings"]["reference"]).build()
        tally = RunFolder(folder).read_tally()
        entries = RunFolder(folder).entries()
        rows = [(entries[check.row - 1].step, *check.sample) for check in tally.checks]
        for frame in ase.io.iread(folder / "trajectory.xyz"):
            if frame.info["source"] == "nnp":
                used = frame.get_potential_energy(), frame.get_forces(apply_constraint=False)
                forecast = Forecast(frame.arrays["epistemic"], frame.arrays["aleatoric"], *used)
                miss = Miss.of(Query(frame, forecast=forecast), ask(reference, frame).frame)
                rows.append((frame.info["step"], *Check.of(miss, len(frame), 0).sample))
        np.save(path, sorted(rows))
    return np.load(path)


def truths_of(scores):
    return *np.sqrt(np.mean(scores[:, 3:] ** 2, 0)), np.mean(scores[:, 2] > DEFAULT_TOLERANCE)


def simulated(scores, steps, approaches):
    """How often each interval holds its truth, and the force RMSE's is within a factor of 1.5."""
    population, truths, held = Population(), truths_of(scores), []
    for epistemic in scores[:, 1]:
        population.add(epistemic)
    for seed in range(1000, 1000 + DRAWS):
        plan = CheckPlan(steps=steps, seed=seed)
        checks = [(Sample(*row), 1.0) for step, *row in scores.tolist() if plan.draws(int(step), 0)]
        found = asdict(Accuracy.of(checks, population, DEFAULT_TOLERANCE, approaches))
        ends = [found[f"{name}_interval"] for name in FIGURES]
        held.append([low <= truth <= high for truth, (low, high) in zip(truths, ends, strict=True)])
        held[-1].append(ends[0][1] <= 1.5 * ends[0][0])
    return np.mean(held, 0)


def main(data, runs):
    calls, stated, coverage = [], [], []
    for run in runs:
        folder = finished(data, run)
        summary, scores = nnp_uq.inspect(folder), scores_of(folder)
        steps, checks, errors = summary["steps"], summary["spot_checks"], scores[:, 2]
        over = f"{truths_of(scores)[2]:.2%}", sum(errors > 2 * DEFAULT_TOLERANCE)
        others = summary["reference_calls"] - checks
        calls.append([run, steps, others, checks, *over, f"{errors.max():.2f}"])
        calls[-1].append(round(summary["seconds"]["training"]))
        stated.append([run])
        for (name, scale), truth in zip(FIGURES.items(), truths_of(scores), strict=True):
            low, high = (scale * end for end in summary["accuracy"][f"{name}_interval"])
            stated[-1] += [f"{scale * truth:.3g}", f"{low:.3g} to {high:.3g}"]
        approaches = [each for _, each in RunFolder(folder).read_tally().approaches]
        coverage.append([run, *(f"{share:.1%}" for share in simulated(scores, steps, approaches))])
    over = ["over the tolerance", "steps over twice it", "worst, eV/Å", "training, s"]
    common.print_table(["run", "steps", "calls beside the checks", "checks", *over], calls)
    names = ["force RMSE, meV/Å", "energy RMSE, meV/atom", "missed, %"]
    common.print_table(["run", *(each for name in names for each in (name, "stated"))], stated)
    common.print_table([f"of {DRAWS} draws", *FIGURES, "within a factor of 1.5"], coverage)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or RUNS)
