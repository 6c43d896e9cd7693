"""Between the tables that LAMMPS sends and takes, and structures, predictions and results."""

from dataclasses import replace
from typing import Any

import numpy as np
from ase import Atoms, units
from ase.stress import full_3x3_to_voigt_6_stress, voigt_6_to_full_3x3_stress

from nnp_uq.backends.prediction import Prediction
from nnp_uq.data.state import State, declare
from nnp_uq.engines import messages
from nnp_uq.engines.messages import Amendment, Step


def atoms_of(step: Step, state: State) -> Atoms:
    table = step.table
    atoms = Atoms(
        table[:, messages.NUMBER].astype(int),
        table[:, messages.POSITION],
        masses=table[:, messages.MASS],
        velocities=table[:, messages.VELOCITY] / (1000 * units.fs),
        cell=step.cell,
        pbc=step.pbc,
    )
    declare(atoms, state)
    return atoms


def prediction_of(step: Step, atoms: Atoms, bound_factor: float) -> Prediction:
    """As much of one as the loop and the records use."""
    energies, epistemic, aleatoric, taught, charges = step.table[:, messages.ENERGY :].T
    has_stress, has_charges = atoms.pbc.any(), np.isfinite(charges).all()
    return replace(
        Prediction.of_ignorance(len(atoms)),
        energy=float(energies.sum()),
        energies=energies,
        forces=step.table[:, messages.FORCE],
        stress=full_3x3_to_voigt_6_stress(step.virial) / atoms.cell.volume if has_stress else None,
        epistemic=epistemic,
        aleatoric=aleatoric,
        force_error_bound=bound_factor * epistemic,
        beneath=taught,
        charges=charges if has_charges else None,
    )


def amendment_of(step: Step, results: dict[str, Any]) -> Amendment:
    shares, virial = results["energies"], np.zeros((3, 3))  # or the model's stands
    if "stress" in results:
        volume = abs(np.linalg.det(step.cell))
        virial = voigt_6_to_full_3x3_stress(results["stress"]) * volume - step.virial
    elif not step.pbc.any():
        virial = -step.table[:, messages.POSITION].T @ results["forces"] - step.virial
    energies = shares + (results["energy"] - shares.sum()) / len(shares)
    return Amendment(results["forces"], energies, results["epistemic"], virial)
