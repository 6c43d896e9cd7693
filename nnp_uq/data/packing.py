"""Frames as a few flat arrays, for storing inside a model. A missing label is NaN."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from ase import Atoms

from nnp_uq.data.frames import Frame
from nnp_uq.data.magnetism import MOMENTS_UNKNOWN
from nnp_uq.data.state import own_state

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
        "dipoles": np.array([filled(frame.dipole, (3,)) for frame in frames]),
        "charges": np.concatenate([filled(frame.charges, (len(frame),)) for frame in frames]),
        "total_charges": np.array([filled(own_state(f.atoms).charge, ()) for f in frames], float),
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
    per_atom = {
        key: np.split(arrays.get(key, np.full(len(arrays["numbers"]), np.nan)), ends)
        for key in ("numbers", "positions", "forces", "moments", "charges")
    }
    unknown = np.full(len(ends) + 1, np.nan)
    dipoles, totals = arrays.get("dipoles", unknown), arrays.get("total_charges", unknown)
    frames = []
    for i, (numbers, positions, forces, moments, charges) in enumerate(
        zip(*per_atom.values(), strict=True)
    ):
        atoms = Atoms(numbers, positions, cell=arrays["cells"][i], pbc=arrays["pbc"][i])
        atoms.info = {} if np.isnan(totals[i]) else {"charge": int(totals[i])}
        labels = map(label, (float(arrays["energies"][i]), forces, arrays["stresses"][i]))
        electric = map(label, (dipoles[i], charges))
        origin = f"the model's {name}, frame {i}"
        frames.append(Frame(_with_moments(atoms, moments), *labels, origin, *electric))  # type: ignore[call-arg]
    return frames
