"""The process that compiles the kernels: python -m nnp_uq.backends.native.build PATH."""

import sys

import numpy as np
import torch
from ase.build import molecule

from nnp_uq.backends.kernels import NATIVE
from nnp_uq.backends.native.backend import Native
from nnp_uq.backends.native.engine import Engine
from nnp_uq.backends.native.gradient import NativeGradient
from nnp_uq.backends.native.links import scatter_forces
from nnp_uq.model.architecture import Architecture
from nnp_uq.model.potential import Potential


def _call_every_entry() -> None:
    potential = Potential(Architecture())
    native, weights = Native([potential]), dict(potential.network.named_parameters())
    native.observe([pairs := native.pairs(molecule("H2O"))])
    native.pairs(molecule("H2O"))
    engine = Engine(potential)
    scatter_forces(engine.link(pairs, ways=1), engine.shared.table[:3])
    row = torch.nn.utils.parameters_to_vector(weights.values()).detach().numpy()
    NativeGradient(potential, list(weights))(
        row, pairs, np.ones((3, 3)), np.full((1, 14), 3.0), 1.0, 1
    )


if __name__ == "__main__":
    with NATIVE.recording(*sys.argv[1:]) as is_needed:
        if is_needed:
            _call_every_entry()
