"""What the peers' scripts share. They run in environments of their own, without nnp-uq."""

import json
import sys
import time

import ase.io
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


def fit(model, loader, loss_of, minutes):
    """MACE's usual recipe (AMSGrad, averaged weights), annealed to the budget."""
    import torch

    weights = list(model.parameters())
    optimiser = torch.optim.Adam(weights, 0.01, amsgrad=True)
    averages = [weight.detach().clone() for weight in weights]
    started, steps, done = time.monotonic(), 0, 0.0
    while done < 1:
        for batch in loader:
            if (done := (time.monotonic() - started) / (60 * float(minutes))) >= 1:
                break
            optimiser.param_groups[0]["lr"] = 0.01 * min(1, 3 * (1 - done))
            optimiser.zero_grad()
            loss_of(batch).backward()
            torch.nn.utils.clip_grad_norm_(weights, 10.0)
            optimiser.step()
            steps += 1
            for average, weight in zip(averages, weights, strict=True):
                average.lerp_(weight.detach(), max(0.01, 9 / (10 + steps)))
    for average, weight in zip(averages, weights, strict=True):
        weight.data.copy_(average)
    return steps


def report(steps, calculator, test_files):
    errors = []
    for path in test_files:
        frames = ase.io.read(path, ":")
        misses = [calculator.get_forces(frame) - frame.get_forces() for frame in frames]
        errors.append(float(np.sqrt(np.mean(np.square(misses)))))
    print(json.dumps({"steps": steps, "force_rmse": errors}), file=sys.__stdout__)
