"""Frames as a few flat arrays, for storing inside a model. A missing label is NaN."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from ase import Atoms

from nnp_uq.data.frames import Frame
from nnp_uq.data.magnetism import MOMENTS_UNKNOWN

Arrays = Mapping[str, np.ndarray]


def pack_frames(frames: Sequence[Frame]) -> Arrays:
    def filled(label: Any, shape: tuple[int, ...]) -> np.ndarray:
        return np.full(shape, np.nan) if label is None else np.asarray(label)

    if not frames:
        return {}
    return {
        "sizes": np.array([len(frame) for frame in frames]),
        "numbers": np.concatenate([frame.atoms.numbers for frame in frames]),
        "positions": np.concatenate([frame.atoms.positions for frame in frames]),
        "cells": np.array([frame.atoms.cell.array for frame in frames]),
        "pbc": np.array([frame.atoms.pbc for frame in frames]),
        "energies": np.array([filled(frame.energy, ()) for frame in frames]),
        "forces": np.concatenate([filled(frame.forces, (len(frame), 3)) for frame in frames]),
        "stresses": np.array([filled(frame.stress, (6,)) for frame in frames]),
        "moments": np.concatenate([_moments(frame.atoms) for frame in frames]),
    }


def _moments(atoms: Atoms) -> np.ndarray:
    """A cell's collinear initial moments. A molecule's state is recorded as its spin."""
    moments = atoms.get_initial_magnetic_moments()
    is_kept = atoms.pbc.any() and moments.ndim == 1 and MOMENTS_UNKNOWN not in atoms.info
    return moments if is_kept else np.full(len(atoms), np.nan)


def _with_moments(atoms: Atoms, moments: np.ndarray) -> Atoms:
    if not np.isnan(moments).any():
        atoms.set_initial_magnetic_moments(moments if moments.any() else None)
    elif atoms.pbc.any():
        atoms.info[MOMENTS_UNKNOWN] = True
    return atoms


def unpack_frames(arrays: Arrays, name: str) -> list[Frame]:
    def label(values: Any) -> Any:
        return None if np.isnan(values).any() else values

    if not arrays:
        return []
    ends = np.cumsum(arrays["sizes"])[:-1]
    numbers, positions, forces = (
        np.split(arrays[key], ends) for key in ("numbers", "positions", "forces")
    )
    moments = np.split(arrays.get("moments", np.full(len(arrays["numbers"]), np.nan)), ends)
    return [
        Frame(
            _with_moments(
                Atoms(numbers[i], positions[i], cell=arrays["cells"][i], pbc=arrays["pbc"][i]),
                moments[i],
            ),
            label(float(arrays["energies"][i])),
            label(forces[i]),
            label(arrays["stresses"][i]),
            f"the model's {name}, frame {i}",
        )
        for i in range(len(numbers))
    ]
