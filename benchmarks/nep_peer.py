"""NEP's optimised CPU code (NEPAdapters): untrained, with GPUMD's default sizes and our cutoff.

python nep_peer.py time STRUCTURE   one line of seconds per call for each line of input
"""

import sys
import tempfile

import ase.io
import numpy as np
import peer
from nep_adapters.ase import NepAseCalculator

N_MAX, BASIS, L_MAX, NEURONS = 4, 8, 4, 30


def untrained(symbol):
    inputs = (N_MAX + 1) * (L_MAX + 2)
    count = (inputs + 2) * NEURONS + 1 + 2 * (N_MAX + 1) * (BASIS + 1) + inputs
    lines = [f"nep4 1 {symbol}", f"cutoff {peer.CUTOFF} {peer.CUTOFF} 100 100"]
    lines += [f"n_max {N_MAX} {N_MAX}", f"basis_size {BASIS} {BASIS}", f"l_max {L_MAX} 2 0"]
    lines += [f"ANN {NEURONS} 0", *map(str, np.random.default_rng(0).normal(0, 0.1, count))]
    return "\n".join(lines)


if __name__ == "__main__":
    atoms = ase.io.read(sys.argv[2])
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as model:
        print(untrained(atoms.symbols[0]), file=model, flush=True)
        peer.serve_timings(atoms, NepAseCalculator(model.name))
