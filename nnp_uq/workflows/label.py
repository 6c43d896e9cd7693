"""Labelling the structures of a file with a reference."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ase.calculators.calculator import BaseCalculator

from nnp_uq.active.calls import Caller
from nnp_uq.active.source import Source
from nnp_uq.data.frames import Frame, naming
from nnp_uq.data.records import Query
from nnp_uq.data.source import ReadSettings
from nnp_uq.data.state import State, declare
from nnp_uq.data.structures import read_unlabelled
from nnp_uq.data.writing import to_extxyz
from nnp_uq.errors import InputError
from nnp_uq.executors.child import Failure
from nnp_uq.executors.settings import ExecutorSettings
from nnp_uq.files import PathLike, check_output, exclusive, replacing
from nnp_uq.reference.naming import Reference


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
    **keywords: Any,
) -> Labelling:
    """Commit each result to a label store as it comes; a repeated call computes only what lacks.

    An `output` that ends in .xyz is written at the end, from a store of the same name in .db.
    `ExecutorSettings` and `ReadSettings` list the other keywords.
    """
    output = Path(output)
    as_text = output.suffix.lower() in (".xyz", ".extxyz")
    if not (as_text or output.suffix == ".db"):
        raise InputError(f"{output}: labels are written to a .db or an .xyz file")
    path = output.with_suffix(".db")
    check_output(output, overwrite or not as_text, structures)
    check_output(path, True, structures)
    reading, executor = ReadSettings.split(keywords)
    where, is_named = ExecutorSettings.parse(executor), isinstance(reference, str | Path)
    if not is_named and (charge is not None or spin is not None):
        raise InputError("set the charge and spin on the calculator itself")
    if not is_named and where != ExecutorSettings():
        raise InputError("a calculator runs in this process: for workers, give its name or file")
    named = Reference.named(str(reference)).with_state(charge, spin) if is_named else None
    caller = Caller(named or reference, minutes=where.label_minutes)  # type: ignore[arg-type]
    frames = read_unlabelled(structures, reading)
    for frame in frames:
        with naming(frame.origin):
            declare(frame.atoms, State(charge, spin))
    source, failed = Source(path, caller), {}
    source.check(frames)

    path.parent.mkdir(parents=True, exist_ok=True)
    with exclusive(path.with_name(f".{path.name}.lock"), path), closing(caller):
        if named:
            caller.run_on(where)
        source.open()
        earlier, computed = source.index.rows, set()
        queries = [Query(frame.atoms) for frame in frames]
        for done, (index, result) in enumerate(source.label(queries), start=1):
            if isinstance(result, Failure):
                failed[index] = result.cause
            elif result.row > earlier:
                computed.add(result.row)
            if progress is not None:
                progress(done, len(frames))
        if as_text and not failed:  # From the store: a label may have given way to a better one.
            with replacing(output) as scratch, scratch.open("w", encoding="utf-8") as file:
                file.writelines(_as_text(source.label_one(query).frame) for query in queries)
    reused = len(frames) - len(failed) - len(computed)
    return Labelling(path, len(computed), reused, dict(sorted(failed.items())))


def _as_text(frame: Frame) -> str:
    """Without the input's other fields, among which older labels would pass for these."""
    atoms = frame.atoms.copy()
    atoms.info = {k: v for k, v in atoms.info.items() if k in ("config_type", "charge", "spin")}
    kept = ("numbers", "positions", "initial_magmoms")
    atoms.arrays = {name: values for name, values in atoms.arrays.items() if name in kept}
    return to_extxyz(atoms, frame.results())
