"""The process that compiles the kernels: python -m nnp_uq.backends.native.build PATH PRIORITY."""

import os
import sys
from pathlib import Path

from ase.build import molecule

from nnp_uq.backends.native.backend import Native
from nnp_uq.backends.native.cache import checksum, machine_code
from nnp_uq.files import exclusive, replacing
from nnp_uq.model.architecture import Architecture
from nnp_uq.model.potential import Potential


def main(target: str, priority: str) -> None:
    if priority == "background":
        os.nice(10)
    path = Path(target)
    with exclusive(path.with_suffix(".lock"), path, wait=True):
        if path.exists():
            return
        for leftover in machine_code(path.parent):  # of a damaged build, or a killed one
            leftover.unlink()
        native = Native([Potential(Architecture())])
        native.tables([native.pairs(molecule("H2O"))])
        with replacing(path) as scratch:
            scratch.write_bytes(checksum(path.parent))


if __name__ == "__main__":
    main(*sys.argv[1:])
