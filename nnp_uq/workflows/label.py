"""Labelling the structures of a file with a reference."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ase.calculators.calculator import BaseCalculator

from nnp_uq.calculators.labeller import Labeller
from nnp_uq.data.frames import Frame
from nnp_uq.data.structures import read_unlabelled
from nnp_uq.data.writing import to_extxyz
from nnp_uq.errors import InputError
from nnp_uq.executors.child import Failure
from nnp_uq.executors.choice import open_executor
from nnp_uq.executors.executor import Executor
from nnp_uq.executors.settings import ExecutorSettings
from nnp_uq.files import PathLike, check_output, exclusive, write_text
from nnp_uq.reference.naming import Reference
from nnp_uq.workflows.labelling import BatchLabeller, common_level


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
    **executor: Any,
) -> Labelling:
    """Commit each result to a label store as it comes; a repeated call computes only what lacks.

    An `output` that ends in .xyz is written at the end, from a store of the same name in .db.
    `ExecutorSettings` lists the other keywords.
    """
    output = Path(output)
    as_text = output.suffix.lower() in (".xyz", ".extxyz")
    if not (as_text or output.suffix == ".db"):
        raise InputError(f"{output}: labels are written to a .db or an .xyz file")
    path = output.with_suffix(".db")
    check_output(output, overwrite or not as_text, structures)
    check_output(path, True, structures)
    where, named = ExecutorSettings.parse(executor), None
    if isinstance(reference, str | Path):
        named = Reference.named(str(reference)).with_state(charge, spin)
        reference = named.build()
    elif charge is not None or spin is not None:
        raise InputError("set the charge and spin on the calculator itself")
    elif where != ExecutorSettings():
        raise InputError("a calculator runs in this process: for workers, give its name or file")

    frames = read_unlabelled(structures)
    level, images = common_level(reference, frames), [frame.atoms for frame in frames]

    path.parent.mkdir(parents=True, exist_ok=True)
    texts, failed, labeller = {}, {}, Labeller(reference, path)
    with (
        exclusive(path.with_name(f".{path.name}.lock"), path),
        open_executor(where) if named else closing(Executor()) as runner,
    ):
        labeller.open(level)
        results = BatchLabeller(labeller, runner, named, where.label_minutes).label(images)
        for done, (index, result) in enumerate(results, start=1):
            if isinstance(result, Failure):
                failed[index] = result.cause
            elif as_text:
                texts[index] = _as_text(result)
            if progress is not None:
                progress(done, len(images))
    if as_text and not failed:
        write_text(output, "".join(texts[index] for index in range(len(images))))
    reused = len(images) - len(failed) - labeller.calls
    return Labelling(path, labeller.calls, reused, dict(sorted(failed.items())))


def _as_text(frame: Frame) -> str:
    """Without the input's other fields, among which older labels would pass for these."""
    atoms = frame.atoms.copy()
    atoms.info = {k: v for k, v in atoms.info.items() if k in ("config_type", "charge", "spin")}
    atoms.arrays = {name: atoms.arrays[name] for name in ("numbers", "positions")}
    return to_extxyz(atoms, frame.results())
