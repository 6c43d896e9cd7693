"""The process that compiles the kernels: python -m nnp_uq.backends.native.build PATH PRIORITY."""

import os
import sys
from pathlib import Path

from ase.build import molecule
from filelock import FileLock

from nnp_uq.backends.native.backend import Native
from nnp_uq.model.architecture import Architecture
from nnp_uq.model.potential import Potential


def main(target: str, priority: str) -> None:
    if priority == "background":
        os.nice(10)
    path = Path(target)
    with FileLock(path.with_suffix(".lock")):
        native = Native([Potential(Architecture())])
        native.tables([native.pairs(molecule("H2O"))])
        path.touch()


if __name__ == "__main__":
    main(*sys.argv[1:])
