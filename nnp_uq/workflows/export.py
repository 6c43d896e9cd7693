"""For other programs: a run's trajectory as H5MD, and a model as a LAMMPS potential."""

import math
import warnings
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import numpy as np
from ase import Atoms, units

from nnp_uq.data.fields import results_of
from nnp_uq.data.xyz import parse_xyz_frame
from nnp_uq.errors import InputError
from nnp_uq.files import PathLike, check_output, replacing
from nnp_uq.runs.folder import RunFolder

_KJ_PER_MOLE = units.kJ / units.mol
_UNITS = {"timeunit": "ps", "lengthunit": "Angstrom", "velocityunit": "Angstrom/ps"}
_UNITS |= {"forceunit": "kJ/(mol*Angstrom)"}


def export(
    source: PathLike,
    output: PathLike,
    *,
    elements: str | Sequence[str] = (),
    threshold: float | None = None,
    allow_extrapolation: bool = False,
    charge: int | None = None,
    overwrite: bool = False,
) -> Path:
    """A run to `NAME.h5md`; or a model, or a run's, to `NAME.lmp` for atom types of `elements`.

    LAMMPS stops where an atom's uncertainty passes the model's limit, or else `threshold` (eV/Å).
    """
    if threshold is not None and not 0 < threshold < math.inf:
        raise InputError(f"the threshold is a positive uncertainty in eV/Å, not {threshold}")
    if threshold is not None and allow_extrapolation:
        raise InputError("give a threshold to stop at, or allow extrapolation, but not both")
    limit = math.inf if allow_extrapolation else threshold
    match Path(output).suffix.lower():
        case ".lmp":
            from nnp_uq.engines.potential import write_potential  # It imports torch.

            write_potential(Path(source), Path(output), elements, limit, charge, overwrite)
        case ".h5md" if not elements and limit is None and charge is None:
            _trajectory(source, output, overwrite)
        case _:
            raise InputError(
                f"{output}: a trajectory's name must end in .h5md, and that of a potential, "
                "which alone takes elements, a charge and a limit of uncertainty, in .lmp"
            )
    return Path(output)


def _trajectory(source: PathLike, output: PathLike, overwrite: bool) -> None:
    """Positions, cell, velocities, forces and time, with the uncertainties as observables."""
    if (folder := RunFolder.of(source)) is None:
        raise InputError(f"{source} is not a run folder")
    settings, last = folder.read_settings("md") or {}, folder.read_tally().last_step
    check_output(output, overwrite)
    if last < 0:
        raise InputError(f"{source} has taken no step yet")
    try:
        import h5py  # noqa: F401
        from MDAnalysis import Universe
        from MDAnalysis.coordinates.H5MD import H5MDWriter
    except ImportError:
        raise InputError('H5MD needs an extra: pip install ".[h5md]"') from None
    texts = (text for step, text in folder.saved_frames(last) if not step % settings["interval"])
    frames = (_upright(parse_xyz_frame(text, str(folder.trajectory))) for text in texts)
    first = next(frames)
    has_charges = "charges" in results_of(first)
    universe = Universe.empty(len(first), trajectory=True, velocities=True, forces=True)
    with (
        replacing(output) as scratch,
        warnings.catch_warnings(action="ignore"),
        H5MDWriter(str(scratch), len(first), creator="nnp-uq", **_UNITS) as writer,
    ):
        writer.data_blacklist = ["step", "time"]  # Its reader has no other way to the time step.
        for atoms in chain([first], frames):
            now = universe.trajectory.ts
            now.dimensions = atoms.cell.cellpar() if atoms.pbc.any() else None
            now.positions = atoms.positions
            now.velocities = atoms.get_velocities() * 1000 * units.fs
            now.forces = atoms.arrays["used_forces"] / _KJ_PER_MOLE
            now.time = atoms.info["time_fs"] / 1000
            now.data |= {name: atoms.arrays[name] for name in ("epistemic", "aleatoric")}
            if has_charges:
                now.data["charges"] = results_of(atoms).get("charges", np.full(len(atoms), np.nan))
            now.data |= {"step": atoms.info["step"], "atomic_numbers": atoms.numbers}
            now.data["dt"] = np.float64(settings["interval"] * settings["timestep"] / 1000)
            writer.write(universe)


def _upright(atoms: Atoms) -> Atoms:
    """The library keeps a cell as lengths and angles, which fixes how it is turned."""
    forces, turn = atoms.get_forces(apply_constraint=False), np.eye(3)
    if atoms.pbc.any():
        atoms.cell, turn = atoms.cell.complete().standard_form()
    atoms.arrays["used_forces"] = forces
    for name in ("positions", "momenta", "used_forces"):
        atoms.arrays[name] = atoms.arrays[name] @ turn.T
    return atoms
