"""MACE (32x0e+32x1o), run by the benchmarks in an environment of its own.

python mace_peer.py time STRUCTURE            one line of seconds per call for each line of input
python mace_peer.py train MINUTES TRAIN TEST...   one line of JSON: force RMSE on each test file
"""

import contextlib
import json
import sys
import time

import numpy as np
import peer

with contextlib.redirect_stdout(sys.stderr):  # MACE prints while it is imported.
    import ase.io
    import mace.calculators
    import torch
    from e3nn import o3
    from mace import data, modules, tools


def build(frames, offsets, force_scale=1.0, neighbours=14.0):
    numbers = sorted({int(number) for frame in frames for number in frame.numbers})
    blocks = modules.interaction_classes
    return modules.ScaleShiftMACE(
        r_max=peer.CUTOFF,
        num_bessel=8,
        num_polynomial_cutoff=5,
        max_ell=3,
        interaction_cls=blocks["RealAgnosticResidualInteractionBlock"],
        interaction_cls_first=blocks["RealAgnosticInteractionBlock"],
        num_interactions=2,
        num_elements=len(numbers),
        hidden_irreps=o3.Irreps("32x0e+32x1o"),
        MLP_irreps=o3.Irreps("16x0e"),
        atomic_energies=np.full(len(numbers), offsets),
        avg_num_neighbors=neighbours,
        atomic_numbers=numbers,
        correlation=3,
        gate=torch.nn.functional.silu,
        atomic_inter_scale=force_scale,
        atomic_inter_shift=0.0,
    )


def calculator(model):
    with contextlib.redirect_stdout(sys.stderr):
        return mace.calculators.MACECalculator(models=model, default_dtype="float32")


def serve_timings(structure):
    atoms = ase.io.read(structure)
    peer.serve_timings(atoms, calculator(build([atoms], 0.0)))


def fit(model, loader, loss_of, minutes):
    """MACE's usual recipe (AMSGrad, averaged weights), annealed to the budget."""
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


def train(minutes, training_file, *test_files):
    frames = ase.io.read(training_file, ":")
    mean = np.mean([frame.get_potential_energy() / len(frame) for frame in frames])
    scale = float(np.sqrt(np.mean([frame.get_forces() ** 2 for frame in frames])))
    table = tools.AtomicNumberTable(sorted({int(z) for frame in frames for z in frame.numbers}))
    keys = data.KeySpecification(info_keys={"energy": "E"}, arrays_keys={"forces": "F"})
    graphs = []
    for frame in frames:
        frame.info["E"] = frame.get_potential_energy() - mean * len(frame)
        frame.arrays["F"] = frame.get_forces()
        config = data.config_from_atoms(frame, key_specification=keys)
        graphs.append(data.AtomicData.from_config(config, z_table=table, cutoff=peer.CUTOFF))
    loader = tools.torch_geometric.dataloader.DataLoader(graphs, batch_size=5, shuffle=True)
    model = build(frames, 0.0, scale, modules.compute_avg_num_neighbors(loader))
    loss = modules.WeightedEnergyForcesLoss(energy_weight=1.0, forces_weight=100.0)

    def loss_of(batch):
        return loss(pred=model(batch.to_dict(), training=True), ref=batch)

    report(fit(model, loader, loss_of, minutes), calculator(model), test_files)


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_num_threads(1)
    {"time": serve_timings, "train": train}[sys.argv[1]](*sys.argv[2:])
