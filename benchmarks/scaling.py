"""The native calculator on silicon: its share of the core's peak, threads, size and start-up.

Run it alone, with two cores.
"""

import resource
import subprocess
import sys
import time
from functools import partial

import numpy as np
import torch

from benchmarks import common, operations, systems
from benchmarks.models import trained
from nnp_uq.calculators import NNPCalculator
from nnp_uq.data.pairs import find_pairs
from nnp_uq.model.file import load_model

SIZES = [(5, 5, 5), (10, 10, 12), (25, 25, 20)]
FIRST_FORCES = """
import sys, time, ase.build, nnp_uq.backends.native.backend
from nnp_uq.calculators import NNPCalculator
started = time.perf_counter()
NNPCalculator(sys.argv[1], backend="native").get_forces(ase.build.bulk("Si", cubic=True) * 3)
print(time.perf_counter() - started)
"""


def timer(call, calls, threads=1):
    def timed():
        torch.set_num_threads(threads)
        return common.seconds_per_call(call, calls)

    return timed


def share_of_peak(path):
    atoms, shape = systems.silicon(SIZES[0]), load_model(path).shape
    neighbours = 2 * len(find_pairs(atoms, shape.cutoff).first) / len(atoms)
    flops, matrix = operations.count(shape, neighbours), np.ones((1024, 1024), np.float32)
    call = common.force_call(NNPCalculator(path, backend="native"), atoms)
    # The better of two libraries: each has processors that it serves badly.
    products = [partial(np.matmul, matrix, matrix), partial(torch.mm, *[torch.tensor(matrix)] * 2)]
    ours, *theirs = common.in_turns([timer(each, 5) for each in (call, *products)], 15).T
    rate, peak = flops * len(atoms) / ours, 2 * len(matrix) ** 3 / np.min(theirs, 0)
    row = [f"{flops / 1e3:.0f}", *(f"{np.median(each) / 1e9:.1f}" for each in (rate, peak))]
    headings = ["kFLOP per atom", "GFLOP/s", "matrix product, GFLOP/s", "share"]
    common.print_table(headings, [[*row, f"{np.median(rate / peak):.0%}"]])


def sizes_and_threads(path):
    timers, counts = [], []
    for cells in SIZES:
        atoms = systems.silicon(cells)
        call = common.force_call(NNPCalculator(path, backend="native"), atoms)
        timers += [timer(call, max(1, 30_000 // len(atoms)), threads) for threads in (1, 2)]
        counts.append(len(atoms))
    times = common.in_turns(timers, 7).reshape(-1, len(SIZES), 2) / np.array(counts)[:, None]
    one, two = times[..., 0], times[..., 1]
    columns = [np.median(each, 0) for each in (1e6 * one, one / one[:, :1], one / two)]
    rows = [[n, *(f"{v:.2f}" for v in row)] for n, *row in zip(counts, *columns, strict=True)]
    common.print_table(["atoms", "µs per atom", "over the smallest", "two threads' speed-up"], rows)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    common.print_table(["peak memory of the process, with all three in it, GB"], [[f"{peak:.2f}"]])


def start_up(path):
    def first_forces():
        return float(subprocess.check_output([sys.executable, "-c", FIRST_FORCES, path]))

    def usage():
        started = time.perf_counter()
        subprocess.check_output([sys.executable, "-m", "nnp_uq", "--help"])
        return time.perf_counter() - started

    seconds = np.median(common.in_turns([first_forces, usage], 3), 0)
    common.print_table(["model to first forces, s", "--help, s"], [[f"{s:.2f}" for s in seconds]])


if __name__ == "__main__":
    model = trained(common.data_folder(__doc__), "silicon-seed0")
    share_of_peak(model)
    sizes_and_threads(model)
    start_up(model)
