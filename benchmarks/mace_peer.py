"""MACE (32x0e+32x1o), run by the benchmarks in an environment of its own.

python mace_peer.py time STRUCTURE            one line of seconds per call for each line of input
python mace_peer.py train MINUTES TRAIN TEST...   one line of JSON: force RMSE on each test file
"""

import contextlib
import json
import sys
import time

import numpy as np

with contextlib.redirect_stdout(sys.stderr):  # MACE prints while it is imported.
    import ase.io
    import mace.calculators
    import torch
    from e3nn import o3
    from mace import data, modules, tools

CUTOFF = 5.0


def build(frames, offsets, force_scale=1.0, neighbours=14.0):
    numbers = sorted({int(number) for frame in frames for number in frame.numbers})
    blocks = modules.interaction_classes
    return modules.ScaleShiftMACE(
        r_max=CUTOFF,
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
    atoms.calc = calculator(build([atoms], 0.0))
    for line in sys.stdin:
        calls, started = int(line), time.perf_counter()
        for call in range(calls):
            atoms.rattle(1e-4, seed=call)
            atoms.get_forces()
        print((time.perf_counter() - started) / calls, flush=True)


def train(minutes, training_file, *test_files):
    """MACE's usual recipe (AMSGrad, batches of 5, averaged weights), annealed to the budget."""
    from torch_ema import ExponentialMovingAverage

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
        graphs.append(data.AtomicData.from_config(config, z_table=table, cutoff=CUTOFF))
    loader = tools.torch_geometric.dataloader.DataLoader(graphs, batch_size=5, shuffle=True)
    model = build(frames, 0.0, scale, modules.compute_avg_num_neighbors(loader))
    loss = modules.WeightedEnergyForcesLoss(energy_weight=1.0, forces_weight=100.0)
    optimiser = torch.optim.Adam(model.parameters(), 0.01, amsgrad=True)
    average = ExponentialMovingAverage(model.parameters(), decay=0.99)
    started, steps, done = time.monotonic(), 0, 0.0
    while done < 1:
        for batch in loader:
            if (done := (time.monotonic() - started) / (60 * float(minutes))) >= 1:
                break
            optimiser.param_groups[0]["lr"] = 0.01 * min(1, 3 * (1 - done))
            optimiser.zero_grad()
            loss(pred=model(batch.to_dict(), training=True), ref=batch).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 10.0)
            optimiser.step()
            average.update()
            steps += 1
    average.copy_to()
    trained, errors = calculator(model), []
    for path in test_files:
        misses = [
            trained.get_forces(frame) - frame.get_forces() for frame in ase.io.read(path, ":")
        ]
        errors.append(float(np.sqrt(np.mean(np.square(misses)))))
    print(json.dumps({"steps": steps, "force_rmse": errors}))


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_num_threads(1)
    {"time": serve_timings, "train": train}[sys.argv[1]](*sys.argv[2:])
