"""Reading 50,000 labelled frames, here and in another checkout of the project.

    git worktree add ../earlier 6f06a37
    python -m benchmarks.reading ../earlier

The two take turns, each in a process of its own, and are timed by the CPU's clock.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from ase.build import molecule

from benchmarks import common
from nnp_uq.data.writing import to_extxyz

FRAMES, DISTINCT = 50_000, 500
# Run in a checkout, whose package is then the one that is imported.
TIMER = """
import os, sys, time
import nnp_uq.data.labels as labels
assert labels.__file__.startswith(os.getcwd())
started = time.process_time()
frames = labels.read_frames([sys.argv[1]])
print(len(frames), time.process_time() - started)
"""


def write(path):
    """Small frames with a state, since the checks cost by the frame and not by the atom."""
    random, texts = np.random.default_rng(0), []
    for seed in range(DISTINCT):
        atoms = molecule("CH3CH2OH", vacuum=5)
        atoms.rattle(0.05, seed=seed)
        atoms.info = {"config_type": "md", "charge": 0, "spin": 0}
        labels = {"energy": -4209 + random.normal(), "forces": random.normal(size=(9, 3))}
        texts.append(to_extxyz(atoms, labels))
    with path.open("w") as file:
        file.writelines(texts * (FRAMES // DISTINCT))


def seconds(checkout, path):
    printed = subprocess.check_output([sys.executable, "-c", TIMER, path], cwd=checkout, text=True)
    count, spent = printed.split()
    assert int(count) == FRAMES
    return float(spent)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("earlier", type=Path, help="the checkout to compare with")
    parser.add_argument("--rounds", type=int, default=2)
    arguments, here = parser.parse_args(), Path(__file__).parents[1]
    with tempfile.TemporaryDirectory() as scratch:
        write(path := Path(scratch) / "frames.xyz")
        turns = range(arguments.rounds)
        times = [[seconds(each, path) for each in (arguments.earlier, here)] for _ in turns]
    rows = [[f"{old:.1f}", f"{new:.1f}", f"{new / old:.2f}"] for old, new in times]
    common.print_table(["earlier, CPU s", "here, CPU s", "ratio"], rows)
