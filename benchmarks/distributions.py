"""Distances in the runs of benchmarks.tolerance, against pure reference MD from another seed.

python -m benchmarks.distributions DATA [NAME...]   also draws benchmarks/cache/distributions.png
"""

import sys
from pathlib import Path

import ase.io
import numpy as np
from ase.data import covalent_radii
from matplotlib.figure import Figure

from benchmarks import common, systems
from benchmarks.models import CACHE
from benchmarks.tolerance import SEEDS, finished
from nnp_uq.data.constraints import free_atoms

INTERVAL, BLOCKS, BINS = 10, 10, 40
# Of each run, to leave out: it equilibrates, and the copper melts.
SKIPPED = {"ethanol": 0.1, "acetylacetone": 0.1, "adsorbate": 0.1, "copper": 0.5}


def pure_run(name, seed):
    path, start = CACHE / f"{name}-pure-{seed}.xyz", CACHE / f"{name}-start.xyz"
    if not path.exists():
        frames = systems.reference_dynamics(
            start, systems.SETTINGS[name] | {"seed": seed}, INTERVAL
        )
        ase.io.write(path, [atoms.copy() for atoms in frames])
    return ase.io.read(path, ":")


def block_histograms(frames, skipped):
    """Of a molecule's bonds, or of all distances from a free atom in a cell: g(r) times r²."""
    first, periodic = frames[0], frames[0].pbc.any()
    pairs = np.triu(np.ones((len(first),) * 2, bool), 1)
    if periodic:
        pairs &= free_atoms(first) | free_atoms(first)[:, None]
    else:
        radii = covalent_radii[first.numbers]
        pairs &= first.get_all_distances() < 1.25 * (radii + radii[:, None])
    edges = np.linspace(*((1.0, 5.0) if periodic else (0.85, 1.75)), BINS + 1)
    counts = [
        np.histogram(frame.get_all_distances(mic=periodic)[pairs], edges)[0]
        for frame in frames[round(skipped * len(frames)) :]
    ]
    return edges, np.array([block.mean(0) for block in np.array_split(counts, BLOCKS)])


def differences(blocks, pure):
    # Blocks are paired in time, so that a ramp's own drift is no part of the error.
    gaps = (blocks - pure)[:, pure.mean(0) > 0.01 * pure.mean(0).max()]
    scores = gaps.mean(0) / (gaps.std(0, ddof=1) / np.sqrt(BLOCKS))
    moved = np.abs((blocks - pure).mean(0)).sum() / 2 / pure.mean(0).sum()
    return f"{moved:.1%}", f"{np.sqrt(np.mean(scores**2)):.2f}"


def main(data, names):
    rows, figure = [], Figure(figsize=(3.2 * len(names), 3), layout="constrained")
    for name, axes in zip(names, figure.subplots(1, len(names), squeeze=False)[0], strict=True):
        run = f"{name}-{SEEDS[name][0]}"
        frames = ase.io.read(finished(data, run) / "trajectory.xyz", f"::{INTERVAL}")
        edges, ours = block_histograms(frames, SKIPPED[name])
        pure, again = (block_histograms(pure_run(name, seed), SKIPPED[name])[1] for seed in (0, 1))
        rows.append([name, *differences(ours, pure), *differences(again, pure)])
        axes.stairs(pure.mean(0), edges, fill=True, color="0.8", label="reference")
        axes.stairs(ours.mean(0), edges, color="C0", label="nnp-uq")
        axes.set(title=name, xlabel="distance (Å)")
    figure.axes[0].set(ylabel="pairs per frame")
    figure.axes[0].legend(frameon=False)
    figure.savefig(CACHE / "distributions.png", dpi=110)
    headings = ["", "differs by", "RMS gap, standard errors", "second reference run", "its RMS gap"]
    common.print_table(headings, rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or list(systems.SETTINGS))
