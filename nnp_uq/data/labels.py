"""Finding energies, forces and stresses under the names that people give them."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from ase import Atoms
from ase.stress import full_3x3_to_voigt_6_stress

from nnp_uq.data.frames import Frame, naming
from nnp_uq.data.structures import read_structures
from nnp_uq.errors import InputError
from nnp_uq.files import PathLike
from nnp_uq.settings import Settings

log = logging.getLogger(__name__)

_PREFIXES = ("ref_", "dft_", "qm_")
_SPELLINGS = {
    "energy": ("free_energy", "energy", "total_energy", "totenergy"),
    "forces": ("forces", "force"),
    "stress": ("stress",),
    "virial": ("virial", "virials"),
}


class LabelKeys(Settings):
    """Names of the labels in a file, where the usual spellings do not find them."""

    energy_key: str | None = None
    forces_key: str | None = None
    stress_key: str | None = None
    virial_key: str | None = None


def read_frames(paths: Sequence[PathLike], keys: LabelKeys | None = None) -> list[Frame]:
    """The labelled frames of several files. A file without any label is an error."""
    keys = keys or LabelKeys()
    frames, present = [], set()
    for path in paths:
        structures = read_structures(path)
        names = field_names(structures)
        found = [to_frame(atoms, keys, f"{path}, frame {i}") for i, atoms in enumerate(structures)]
        labelled = [frame for frame in found if frame.is_labelled]
        if not labelled:
            predicted = any(_is_prediction(atoms) for atoms in structures)
            raise InputError(
                f"{path}: no labels found. Keys present: {_listed(names)}. "
                + (
                    "Its energies and forces are a model's predictions (source=nnp)."
                    if predicted
                    else "Name them with --energy-key, --forces-key, --stress-key or --virial-key."
                )
            )
        _report_gaps(path, found, names)
        frames += labelled
        present |= names
    for setting, name in keys.model_dump(include=set(LabelKeys.model_fields)).items():
        if name is not None and name not in present:
            raise InputError(f"{setting}: no frame has {name!r}. Keys present: {_listed(present)}")
    return frames


def field_names(structures: Sequence[Atoms]) -> set[str]:
    return {name for atoms in structures for name in _fields(atoms)}


def to_frame(atoms: Atoms, keys: LabelKeys, origin: str) -> Frame:
    with naming(origin):
        energy = _label(atoms, "energy", keys.energy_key, (1,))
        forces = _label(atoms, "forces", keys.forces_key, (3 * len(atoms),))
        stress = _stress(atoms, keys)
    return Frame(
        atoms.copy(),
        None if energy is None else energy.item(),
        None if forces is None else forces.reshape(-1, 3),
        stress,
        origin,
    )


def _stress(atoms: Atoms, keys: LabelKeys) -> np.ndarray | None:
    if not atoms.pbc.any() or atoms.cell.rank < 3:
        return None
    tensor, scale = None, 1.0
    if keys.stress_key or not keys.virial_key:
        tensor = _label(atoms, "stress", keys.stress_key, (6, 9))
    if tensor is None and (keys.virial_key or not keys.stress_key):
        tensor, scale = _label(atoms, "virial", keys.virial_key, (6, 9)), -1 / atoms.get_volume()
    if tensor is None:
        return None
    return scale * (
        tensor if tensor.size == 6 else full_3x3_to_voigt_6_stress(tensor.reshape(3, 3))
    )


def _is_prediction(atoms: Atoms) -> bool:
    return str(atoms.info.get("source")) == "nnp"


def _fields(atoms: Atoms) -> dict[str, Any]:
    # Results are taken from the calculator itself: get_forces() would zero the fixed atoms.
    fields = {**atoms.info, **atoms.arrays, **(atoms.calc.results if atoms.calc else {})}
    return {name: value for name, value in fields.items() if name not in ("numbers", "positions")}


def _label(atoms: Atoms, kind: str, key: str | None, sizes: tuple[int, ...]) -> np.ndarray | None:
    fields = _fields(atoms)
    if key is not None:
        names = [key] if key in fields else []
    else:
        prefixes = _PREFIXES if _is_prediction(atoms) else ("", *_PREFIXES)
        names = [name for prefix in prefixes for name in _spelled(fields, prefix, kind)]
    values = [_numbers(fields[name], name, sizes) for name in names]
    for other in values[1:]:
        if other.shape != values[0].shape or not np.allclose(other, values[0], rtol=0, atol=1e-6):
            raise InputError(f"{' and '.join(map(repr, names))} disagree: choose with --{kind}-key")
    return values[0] if values else None


def _spelled(fields: dict[str, Any], prefix: str, kind: str) -> list[str]:
    """The names that match the best spelling present. Forces belong to the free energy."""
    for spelling in _SPELLINGS[kind]:
        if names := [name for name in fields if name.lower() == prefix + spelling]:
            return names
    return []


def _numbers(value: Any, name: str, sizes: tuple[int, ...]) -> np.ndarray:
    try:
        numbers = np.asarray(value, dtype=float).ravel()
    except (TypeError, ValueError):
        raise InputError(f"{name!r} is not numeric: {str(value)[:40]!r}") from None
    if isinstance(value, bool | np.bool_):  # extxyz reads a key without a value as True
        raise InputError(f"{name!r} has no numeric value")
    if numbers.size not in sizes:
        raise InputError(f"{name!r} has {numbers.size} values, not {' or '.join(map(str, sizes))}")
    if not np.isfinite(numbers).all():
        raise InputError(f"{name!r} is not finite")
    return numbers


def _listed(names: set[str]) -> str:
    return ", ".join(sorted(names)) or "none"


def _report_gaps(path: PathLike, frames: list[Frame], names: set[str]) -> None:
    if skipped := sum(not frame.is_labelled for frame in frames):
        log.warning("%s: skipped %d of %d frames without labels", path, skipped, len(frames))
    for kind in ("energy", "forces"):
        if all(getattr(f, kind) is None for f in frames) and any(len(f) > 1 for f in frames):
            log.warning("%s has no %s label. Keys present: %s", path, kind, _listed(names))
