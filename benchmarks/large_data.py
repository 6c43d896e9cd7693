"""Training on 5,000 and on 50,000 frames of 64 silicon atoms: memory, and time per frame.

The labels are random numbers, which cost as much to learn as any. Run it alone.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import nnp_uq
from benchmarks import common, systems
from nnp_uq.data.writing import to_extxyz

STEPS, DISTINCT = 1500, 500


def write(path, count):
    """Texts recur, since writing would take longer than training; each is read anew."""
    random, texts = np.random.default_rng(0), []
    for seed in range(DISTINCT):
        atoms = systems.silicon(2)
        atoms.rattle(0.03, seed=seed)
        labels = {"energy": random.normal(), "forces": random.normal(size=(len(atoms), 3))}
        texts.append(to_extxyz(atoms, labels))
    with path.open("w") as file:
        file.writelines(texts * (count // DISTINCT))


def measure(path):
    started, times = time.perf_counter(), []
    settings = {"steps": STEPS, "held_out": 0}
    note = lambda _: times.append(time.perf_counter())  # noqa: E731
    nnp_uq.train(path, path.with_suffix(".nnp"), progress=note, **settings)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"{times[0] - started:.0f} {1e3 * np.median(np.diff(times)):.1f} {peak:.2f}")


def main(folder):
    rows = []
    for count in (5000, 50_000):
        write(path := folder / f"{count}.xyz", count)
        printed = subprocess.check_output([sys.executable, "-m", __spec__.name, path], text=True)
        rows.append([count, *printed.split()])
    common.print_table(["frames", "reading, s", "ms per frame", "peak memory, GB"], rows)


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(Path(sys.argv[1]))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(Path(scratch))
