"""NequIP (3 layers, l ≤ 2, 32 features, no parity), run in an environment of its own.

python nequip_peer.py compile STRUCTURE OUTPUT    as `nequip-compile` does for ASE
python nequip_peer.py time STRUCTURE [COMPILED]   seconds per call, for each line of input
python nequip_peer.py train MINUTES TRAIN TEST... one line of JSON: force RMSE on each test file
"""

import sys
from unittest import mock

import ase.io
import numpy as np
import peer
import torch
from nequip.data import AtomicDataDict
from nequip.data.transforms import ChemicalSpeciesToAtomTypeMapper, NeighborListTransform
from nequip.integrations.ase import NequIPCalculator
from nequip.model import NequIPGNNModel
from nequip.scripts import compile as compiler
from nequip.utils.global_state import set_global_state

ELEMENTS = ["H", "C", "O", "Si"]
NAMES = {name: name for name in ELEMENTS}


def build(force_scale=1.0, shift=0.0):
    return NequIPGNNModel(
        seed=0,
        model_dtype="float32",
        type_names=ELEMENTS,
        r_max=peer.CUTOFF,
        num_layers=3,
        l_max=2,
        parity=False,
        num_features=32,
        avg_num_neighbors=13.0,
        per_type_energy_scales=force_scale,
        per_type_energy_shifts=shift,
    )


def calculator(model):
    types = ChemicalSpeciesToAtomTypeMapper(ELEMENTS, chemical_species_to_atom_type_map=NAMES)
    transforms = [types, NeighborListTransform(r_max=peer.CUTOFF)]
    return NequIPCalculator(model.eval(), "cpu", transforms=transforms)


def compile_model(structure, output):
    eager = calculator(build())
    example = eager.atoms_to_data(ase.io.read(structure))
    # The command wants a training checkpoint, and an untrained model is just as fast.
    with mock.patch.object(compiler, "load_saved_model", return_value=(eager.model, example)):
        options = ["--device", "cpu", "--mode", "aotinductor", "--target", "ase"]
        compiler.main(["untrained", output, *options])


def serve_timings(structure, compiled=None):
    chosen = (
        NequIPCalculator.from_compiled_model(compiled, "cpu", NAMES)
        if compiled
        else calculator(build())
    )
    peer.serve_timings(ase.io.read(structure), chosen)


def train(minutes, training_file, *test_files):
    frames = ase.io.read(training_file, ":")
    mean = np.mean([frame.get_potential_energy() / len(frame) for frame in frames])
    model = build(float(np.sqrt(np.mean([f.get_forces() ** 2 for f in frames]))), float(mean))
    graphs = list(map(calculator(model).atoms_to_data, frames))
    loader = torch.utils.data.DataLoader(
        graphs, batch_size=5, shuffle=True, collate_fn=AtomicDataDict.batched_from_list
    )

    def loss_of(batch):
        out = model(dict(batch))
        energies = (out["total_energy"] - batch["total_energy"]) / len(frames[0])
        return energies.square().mean() + 100 * (out["forces"] - batch["forces"]).square().mean()

    steps = peer.fit(model.train(), loader, loss_of, minutes)
    peer.report(steps, calculator(model), test_files)


if __name__ == "__main__":
    sys.stdout = sys.stderr
    set_global_state()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    {"compile": compile_model, "time": serve_timings, "train": train}[sys.argv[1]](*sys.argv[2:])
