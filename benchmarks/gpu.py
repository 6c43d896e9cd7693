"""A GPU beside the kernels on the same machine's cores: force calls, training and learning.

python -m benchmarks.gpu [calls] [training] [learning]   after nnp-uq compile
"""

import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import ase.io
import numpy as np
import torch
from ase.build import bulk
from ase.calculators.emt import EMT

import nnp_uq
from benchmarks import common
from nnp_uq.calculators import NNPCalculator
from tests.systems import labelled

CORES = torch.get_num_threads()
# The back end, the device and the threads.
WAYS = {
    "one core": ("native", "cpu", 1),
    f"{CORES} cores": ("native", "cpu", CORES),
    "GPU": ("compiled", "cuda", CORES),
}


def copper(repeats, seed=0):
    atoms = bulk("Cu", cubic=True) * repeats
    atoms.rattle(0.1, seed=seed)
    return atoms


def trained(folder, name, **settings):
    if not (data := folder / "copper.xyz").exists():
        ase.io.write(data, [labelled(copper(2, seed), EMT()) for seed in range(100)])
    nnp_uq.train(data, model := folder / f"{name}.nnp", **settings)
    return model


def timed_call(call, threads, repeats):
    torch.set_num_threads(threads)
    return common.seconds_per_call(call, repeats)


def calls(folder):
    model, rows = trained(folder, "timed", steps=300, device="cpu"), []
    for atoms in map(copper, (1, 2, 3, 4, 6, 10, 20, 30)):
        repeats, timers, forces = int(np.clip(20_000 / len(atoms), 1, 50)), [], []
        for backend, device, threads in WAYS.values():
            calculator = NNPCalculator(model, backend=backend, device=device)
            forces.append(calculator.get_forces(atoms))
            call = common.force_call(calculator, atoms)
            timers.append(partial(timed_call, call, threads, repeats))
        milliseconds = 1000 * np.median(common.in_turns(timers, 3), 0)
        difference = 1000 * np.abs(forces[-1] - forces[0]).max()
        rows.append([len(atoms), *(f"{each:.3g}" for each in (*milliseconds, difference))])
    common.print_table(["atoms: ms per call", *WAYS, "largest difference, meV/Å"], rows)
    print(f"{torch.cuda.max_memory_allocated() / len(atoms) / 1e3:.0f} kB per atom on the GPU")


def training(folder):
    unseen, rows = labelled(copper(3, 1000), EMT()), []
    for batch in (32, 256, 2048):
        for name, (backend, device, threads) in WAYS.items():
            if name != "GPU" and threads > 1:  # The kernels train on one.
                continue
            steps, started = min(1000, 400_000 // batch), time.perf_counter()
            settings = {"backend": backend, "device": device, "batch_atoms": batch}
            model = trained(folder, f"{device}-{batch}", steps=steps, **settings)
            each = (time.perf_counter() - started) / steps
            errors = NNPCalculator(model).get_forces(unseen.copy()) - unseen.get_forces()
            rows.append([batch, name, steps, f"{1000 * each:.1f}", f"{1000 * errors.std():.1f}"])
    common.print_table(["atoms in a batch", "", "steps", "ms each", "force RMSE, meV/Å"], rows)


def learning(folder):
    ase.io.write(start := folder / "start.xyz", copper(2))
    settings, rows = {"reference": "emt", "steps": 2000, "temperature": 900, "timestep": 4}, []
    for device in ("cpu", "cuda", "auto"):
        started = time.perf_counter()
        summary = nnp_uq.run_md(folder / device, structure=start, device=device, **settings)
        seconds, error = time.perf_counter() - started, 1000 * summary.accuracy.force_rmse
        rows.append([device, f"{seconds:.0f}", sum(summary.calls.values()), f"{error:.1f}"])
    common.print_table(["device", "seconds", "calls", "force RMSE, meV/Å"], rows)


if __name__ == "__main__":
    print(torch.cuda.get_device_name(), "with torch", torch.__version__)
    cases = {each.__name__: each for each in (calls, training, learning)}
    with tempfile.TemporaryDirectory() as scratch:
        for case in sys.argv[1:] or cases:
            cases[case](Path(scratch))
