"""The process that compiles the kernels: python -m nnp_uq.backends.native.build PATH."""

import sys
from pathlib import Path

import numpy as np
import torch
from ase.build import molecule

from nnp_uq.backends.compiling import building
from nnp_uq.backends.native.backend import Native
from nnp_uq.backends.native.cache import KERNELS, checksum, machine_code
from nnp_uq.backends.native.gradient import NativeGradient
from nnp_uq.backends.native.jit import SharedCache
from nnp_uq.files import replacing
from nnp_uq.model.architecture import Architecture
from nnp_uq.model.potential import Potential


def _call_every_entry() -> None:
    potential = Potential(Architecture())
    native, weights = Native([potential]), dict(potential.network.named_parameters())
    native.observe([pairs := native.pairs(molecule("H2O"))])
    row = torch.nn.utils.parameters_to_vector(weights.values()).detach().numpy()
    NativeGradient(potential, list(weights))(
        row, pairs, np.ones((3, 3)), np.full((1, 14), 3.0), 1.0, 1
    )


def main(target: str) -> None:
    path = Path(target)
    if path != KERNELS.path:
        sys.exit("nnp-uq has changed since the job began: start the job again")
    with building(path):
        if path.exists():
            return
        for leftover in machine_code(path.parent):  # of a damaged build, or a killed one
            leftover.unlink()
        SharedCache.is_being_built = True
        _call_every_entry()
        with replacing(path) as scratch:
            scratch.write_bytes(checksum(path.parent))


if __name__ == "__main__":
    main(*sys.argv[1:])
