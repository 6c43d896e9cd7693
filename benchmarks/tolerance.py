"""Runs from nothing at the default tolerance, with every step checked against the reference.

python -m benchmarks.tolerance DATA [NAME-SEED...]   such as ethanol-0; results are cached
"""

import json
import sys
from pathlib import Path

import ase.io
import numpy as np

import nnp_uq
from benchmarks import common, systems
from benchmarks.models import CACHE
from nnp_uq.data.constraints import free_atoms, worst_error
from nnp_uq.reference.asking import ask
from nnp_uq.reference.naming import Reference
from nnp_uq.uncertainty.tolerance import DEFAULT_TOLERANCE

SEEDS = {"ethanol": (0, 1, 2), "acetylacetone": (0, 1), "copper": (1,), "adsorbate": (0, 1)}
RUNS = [f"{name}-{seed}" for name, seeds in SEEDS.items() for seed in seeds]


def finished(data, run):
    name, seed = run.split("-")
    folder, start = CACHE / run, CACHE / f"{name}-start.xyz"
    if not start.exists():
        CACHE.mkdir(exist_ok=True)
        ase.io.write(start, systems.structure(name, data))
    if not folder.exists() or nnp_uq.inspect(folder)["status"] != "finished":
        settings = {"interval": 1, "seed": int(seed), "backend": "native"}
        nnp_uq.run_md(folder, structure=start, **systems.SETTINGS[name], **settings)
    return folder


def errors_of(folder):
    """Of each step that used the network's forces."""
    path = folder / "errors.json"
    if not path.exists():
        reference = Reference.parse(nnp_uq.inspect(folder)["settings"]["reference"]).build()
        errors = [
            worst_error(
                frame.get_forces(apply_constraint=False),
                ask(reference, frame).frame.forces,
                free_atoms(frame),
            )
            for frame in ase.io.iread(folder / "trajectory.xyz")
            if frame.info["source"] == "nnp"
        ]
        path.write_text(json.dumps(errors))
    return np.array(json.loads(path.read_bytes()))


def main(data, runs):
    rows = []
    for run in runs:
        folder = finished(data, run)
        summary, errors = nnp_uq.inspect(folder), errors_of(folder)
        steps, calls = summary["steps"], summary["reference_calls"]
        over = (f"{np.mean(errors > DEFAULT_TOLERANCE):.2%}", sum(errors > 2 * DEFAULT_TOLERANCE))
        rows.append([run, steps, f"{calls} ({calls / steps:.2%})", *over, f"{errors.max():.2f}"])
    headings = ["run", "steps", "calls", "over the tolerance", "steps over twice it", "worst, eV/Å"]
    common.print_table(headings, rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or RUNS)
