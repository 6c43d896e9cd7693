"""NequIP (3 layers, l ≤ 2, 32 features, no parity), run in an environment of its own.

python nequip_peer.py compile STRUCTURE OUTPUT    as `nequip-compile` does for ASE
python nequip_peer.py time STRUCTURE COMPILED     seconds per call, for each line of input
"""

import sys
from unittest import mock

import ase.io
import peer
import torch
from nequip.data.transforms import ChemicalSpeciesToAtomTypeMapper, NeighborListTransform
from nequip.integrations.ase import NequIPCalculator
from nequip.model import NequIPGNNModel
from nequip.scripts import compile as compiler
from nequip.utils.global_state import set_global_state

ELEMENTS = ["H", "C", "O", "Si"]
NAMES = {name: name for name in ELEMENTS}


def build():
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
        per_type_energy_scales=1.0,
        per_type_energy_shifts=0.0,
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


def serve_timings(structure, compiled):
    chosen = NequIPCalculator.from_compiled_model(compiled, "cpu", NAMES)
    peer.serve_timings(ase.io.read(structure), chosen)


if __name__ == "__main__":
    sys.stdout = sys.stderr
    set_global_state()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    {"compile": compile_model, "time": serve_timings}[sys.argv[1]](*sys.argv[2:])
