"""Starting from nothing: labelled copies of one structure, until a model can judge itself."""

import logging
from collections.abc import Iterator

import numpy as np
from ase import Atoms

from nnp_uq.calculators.labeller import Labeller
from nnp_uq.errors import ReferenceFailed
from nnp_uq.training.student import Student

log = logging.getLogger(__name__)

# In Å, in turn. The small ones teach the bonds; only the large ones reach far along soft modes.
_RATTLES = (0.03, 0.06, 0.1)
_STRAIN = 0.01
_FIRST_FRAMES = 3
_MAX_RATTLES = 20


def start_from_nothing(student: Student, labeller: Labeller, atoms: Atoms, seed: int) -> None:
    """Learn rattled copies until enough of them have tested the model to calibrate it."""
    log.info("Starting from nothing: labelling rattled copies of the structure")
    labeller.label(atoms, lambda _: {"purpose": "start"})
    for rattled in rattled_copies(atoms, seed):
        if not student.is_beginner:
            break
        try:
            frame = labeller.label(rattled, lambda _: {"purpose": "rattled"})
        except ReferenceFailed as error:
            log.warning("Skipping a rattled copy: %s", error)
            continue
        if student.model is not None:
            student.study([frame])
        elif len(labeller.store) >= _FIRST_FRAMES:
            student.begin(labeller.store)
    if student.model is None:
        student.begin(labeller.store)
    student.is_beginner = False


def rattled_copies(atoms: Atoms, seed: int) -> Iterator[Atoms]:
    for attempt in range(_MAX_RATTLES):
        rattled, random = atoms.copy(), np.random.default_rng([seed, attempt])
        rattled.rattle(_RATTLES[attempt % len(_RATTLES)], rng=random)  # It obeys constraints.
        if atoms.pbc.all() and not atoms.constraints:
            strain = random.normal(0, _STRAIN / 2, (3, 3)) + random.normal(0, _STRAIN) * np.eye(3)
            rattled.set_cell(atoms.cell @ (np.eye(3) + (strain + strain.T) / 2), scale_atoms=True)
        yield rattled
