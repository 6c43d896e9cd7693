"""Labelling the structures of a file with a reference."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ase.calculators.calculator import BaseCalculator

from nnp_uq.calculators.labeller import Labeller
from nnp_uq.calculators.references import Reference, level_of
from nnp_uq.data.frames import Frame, naming
from nnp_uq.data.graph import find_pairs
from nnp_uq.data.level import check_same_level
from nnp_uq.data.structures import read_structures
from nnp_uq.data.writing import to_extxyz
from nnp_uq.errors import InputError, ReferenceFailed
from nnp_uq.files import PathLike, check_output, exclusive, write_text


@dataclass(frozen=True)
class Labelling:
    store: Path
    computed: int
    reused: int
    failed: dict[int, str]  # frame and cause


def label(
    structures: PathLike,
    output: PathLike,
    reference: str | BaseCalculator,
    *,
    charge: int | None = None,
    spin: int | None = None,
    overwrite: bool = False,
    progress: Callable[[int, int], None] | None = None,
) -> Labelling:
    """Commit each result to a label store as it comes; a repeated call computes only what lacks.

    An `output` that ends in .xyz is written at the end, from a store of the same name in .db.
    """
    output = Path(output)
    as_text = output.suffix.lower() in (".xyz", ".extxyz")
    if not (as_text or output.suffix == ".db"):
        raise InputError(f"{output}: labels are written to a .db or an .xyz file")
    path = output.with_suffix(".db")
    check_output(output, overwrite or not as_text, structures)
    check_output(path, True, structures)
    if isinstance(reference, str | Path):
        reference = Reference.named(str(reference)).with_state(charge, spin).build()
    elif charge is not None or spin is not None:
        raise InputError("set the charge and spin on the calculator itself")

    images = read_structures(structures)
    levels = []
    for index, atoms in enumerate(images):
        with naming(f"{structures}, frame {index}"):
            find_pairs(atoms, cutoff=1.0)
            levels.append(level_of(reference, atoms))
            check_same_level(levels[0], levels[-1], "frame 0", "this frame")

    path.parent.mkdir(parents=True, exist_ok=True)
    frames: list[Frame] = []
    failed, labeller = {}, Labeller(reference, path)
    with exclusive(path.with_name(f".{path.name}.lock"), path):
        labeller.open(levels[0])
        for index, atoms in enumerate(images):
            try:
                frames.append(labeller.label(atoms))
            except ReferenceFailed as error:
                failed[index] = str(error)
            if progress is not None:
                progress(index + 1, len(images))
    if as_text and not failed:
        write_text(output, "".join(map(_as_text, frames)))
    return Labelling(path, labeller.calls, len(frames) - labeller.calls, failed)


def _as_text(frame: Frame) -> str:
    """Without the input's other fields, among which older labels would pass for these."""
    atoms = frame.atoms.copy()
    atoms.info = {k: v for k, v in atoms.info.items() if k in ("config_type", "charge", "spin")}
    atoms.arrays = {name: atoms.arrays[name] for name in ("numbers", "positions")}
    return to_extxyz(atoms, frame.results())
