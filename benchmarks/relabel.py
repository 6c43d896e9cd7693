"""The processor time of `label`, repeated over frames that are all in the store."""

import tempfile
import time
from pathlib import Path

import ase.db
import ase.io
import numpy as np
from ase import Atoms
from ase.calculators.emt import EMT

import nnp_uq
from benchmarks import common
from nnp_uq.data.frames import Frame
from nnp_uq.data.records import Answer, Label, Query
from nnp_uq.data.rows import to_row
from nnp_uq.data.state import State
from nnp_uq.data.store import LabelStore
from nnp_uq.reference.levels import level_of

SIZES = (10_000, 100_000)


def dimers(count):
    """At lengths that a text file keeps exactly."""
    ends = ([index % 256 / 256, 0, 2 + index // 256 / 256] for index in range(count))
    return [Atoms("Cu2", [[0, 0, 0], end]) for end in ends]


def fill(path, structures):
    """With placeholders and in one transaction, since only the look-ups are timed."""
    LabelStore.create(path, level_of(EMT(), structures[0]))
    with ase.db.connect(path, use_lock_file=False) as database:
        for atoms in structures:
            answer = Answer(Frame(atoms, 1.0, np.zeros((2, 3))), State(0))
            database.write(*to_row(Label(Query(atoms), answer)))


def main(folder):
    rows = []
    for count in SIZES:
        pool, store = folder / f"{count}.xyz", folder / f"{count}.db"
        ase.io.write(pool, structures := dimers(count))
        fill(store, structures)
        started = time.process_time()
        assert nnp_uq.label(pool, store, EMT()).reused == count
        seconds = time.process_time() - started
        rows.append([count, f"{seconds:.0f}", f"{1000 * seconds / count:.2f}"])
    common.print_table(["stored frames", "seconds", "ms for each"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
