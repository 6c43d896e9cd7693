"""What the peers' scripts share. They run in environments of their own, without nnp-uq."""

import sys
import time

import numpy as np

CUTOFF = 5.0


def serve_timings(atoms, calculator):
    """For each line of input, which is a number of calls, print the seconds per call."""
    atoms.calc, random = calculator, np.random.default_rng(0)
    for line in sys.stdin:
        calls, started = int(line), time.perf_counter()
        for _ in range(calls):
            atoms.positions += random.normal(0, 1e-4, atoms.positions.shape)
            atoms.get_forces()
        print((time.perf_counter() - started) / calls, file=sys.__stdout__, flush=True)
