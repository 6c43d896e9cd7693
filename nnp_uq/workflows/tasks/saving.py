"""A task's structures as files, with their constraints."""

import logging
from collections.abc import Sequence
from pathlib import Path

import ase.constraints
import ase.io
from ase import Atoms

from nnp_uq.data.writing import to_extxyz, unwritten_constraints
from nnp_uq.files import replacing, write_text

log = logging.getLogger(__name__)


def save_structures(path: Path, frames: Sequence[Atoms]) -> list[str]:
    """As extended XYZ, and as a .traj too if that holds more. A warning names what either lacks."""
    write_text(path, "".join(map(to_extxyz, frames)))
    kinds = {type(each) for each in frames[0].constraints}
    known = {kind for kind in kinds if getattr(ase.constraints, kind.__name__, None) is kind}
    lost = unwritten_constraints(frames[0])
    warnings, other = [], path.with_suffix(".traj")
    if lost & known:
        with replacing(other) as scratch, ase.io.Trajectory(scratch, "w") as trajectory:
            for frame in frames:
                atoms = frame.copy()
                atoms.constraints = [each for each in atoms.constraints if type(each) in known]
                trajectory.write(atoms, **frame.calc.results if frame.calc else {})
        warnings.append(
            f"{path.name} cannot hold the constraint {_names(lost & known)}. "
            f"{other.name} has it, so go on from that file"
        )
    if lost - known:
        warnings.append(
            f"{path.name} lacks the constraint {_names(lost - known)}, which no file can hold: "
            "set it again after reading"
        )
    for warning in warnings:
        log.warning("%s", warning)
    return warnings


def _names(kinds: set[type]) -> str:
    return " and ".join(sorted(kind.__name__ for kind in kinds))
