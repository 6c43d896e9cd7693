"""Finding energies, forces and stresses under the names that people give them."""

import logging
import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.stress import full_3x3_to_voigt_6_stress

from nnp_uq.data.conversion import quantity_of
from nnp_uq.data.electric import Note, check_dipole_unit, checked_charges
from nnp_uq.data.fields import (
    BARE_KINDS,
    PREFIXES,
    SPELLINGS,
    fields_of,
    is_prediction,
    label_fields_of,
)
from nnp_uq.data.frames import Frame, naming
from nnp_uq.data.plausibility import check_labels, conflicting_energies
from nnp_uq.data.source import ReadSettings, Source
from nnp_uq.data.structures import read_source
from nnp_uq.data.units import factor, unit_in_name
from nnp_uq.errors import InputError
from nnp_uq.files import PathLike

log = logging.getLogger(__name__)

_WEIGHT = re.compile(r"(?:config_)?(?:(\w+)_)?weights?|weight_(\w+)")
_LOOKS_LIKE = {
    "energy": re.compile(r"energ|^e(_?tot\w*)?$"),
    "forces": re.compile(r"force|grad|^f$"),
    "stress": re.compile(r"stress|virial"),
}
# A stress and a virial that were printed apart agree to this share, or to this many eV/Å³.
_STRESS_SHARE, _STRESS_FLOOR = 0.02, 1e-4


def read_frames(paths: Sequence[PathLike], settings: ReadSettings | None = None) -> list[Frame]:
    """The labelled frames of several files. A file without any label is an error."""
    settings = settings or ReadSettings()
    frames, present = [], set()
    for path in paths:
        source = Source(Path(path), settings)
        structures = read_source(source)
        names, found = field_names(structures), to_frames(structures, source)
        labelled = [frame for frame in found if frame.is_labelled]
        if not labelled:
            raise _no_labels(source, structures, names)
        _report_gaps(path, found, names)
        check_labels(labelled, source)
        frames += labelled
        present |= names
    for kind in SPELLINGS:
        if (name := getattr(settings, f"{kind}_key")) is not None and name not in present:
            raise InputError(f"{kind}_key: no frame has {name!r}. Keys present: {_listed(present)}")
    if conflict := conflicting_energies(frames):
        log.warning("%s", conflict)
    return frames


def field_names(structures: Sequence[Atoms]) -> set[str]:
    return {name for atoms in structures for name in fields_of(atoms)}


def to_frames(structures: Sequence[Atoms], source: Source) -> list[Frame]:
    if any(set(_weights(atoms).values()) - {0, 1} for atoms in structures):
        source.note("of its weights only 0 counts, which means no label: the others are all alike")
    frames = [
        to_frame(a, source.settings, source.origin(i), source.note)
        for i, a in enumerate(structures)
    ]
    check_dipole_unit(frames, source)
    if any(frame.is_labelled for frame in frames):
        _note_unread(structures, frames, source)
    return frames


def _note_unread(structures: Sequence[Atoms], frames: Sequence[Frame], source: Source) -> None:
    """Where a frame lacks a label, but has a key that may hold it."""
    for kind, pattern in _LOOKS_LIKE.items():
        names = field_names(
            [
                atoms
                for atoms, frame in zip(structures, frames, strict=True)
                if getattr(frame, kind) is None
                and (kind != "stress" or atoms.pbc.any())
                and not (is_prediction(atoms) or 0 in _weights(atoms).values())
            ]
        )
        if unread := {
            n for n in names - _weight_keys(tuple(names)).keys() if pattern.search(n.lower())
        }:
            flags = "--stress-key or --virial-key" if kind == "stress" else f"--{kind}-key"
            source.note(
                f"frames without a label of {kind} have {_listed(unread)}, which is not read: "
                f"if that is the label, name it with {flags}"
            )


def to_frame(atoms: Atoms, settings: ReadSettings, origin: str, note: Note = log.debug) -> Frame:
    labels = _Labels(atoms, settings)
    with naming(origin):
        energy, forces = labels.get("energy", (1,)), labels.get("forces", (3 * len(atoms),))
        stress = labels.stress()
        dipole = None if atoms.pbc.any() else labels.by_product("dipole", 3, note)
        charges = checked_charges(atoms, labels.by_product("charges", len(atoms), note), note)
    return Frame(
        atoms.copy(),
        None if energy is None else energy.item(),
        None if forces is None else forces.reshape(-1, 3),
        stress,
        origin,
        dipole,
        charges,
    )


class _Labels:
    def __init__(self, atoms: Atoms, settings: ReadSettings) -> None:
        self._atoms, self._settings, self._fields = atoms, settings, label_fields_of(atoms)
        self._usual = _usual_names(tuple(self._fields), is_prediction(atoms))
        self._void = {kind for kind, weight in _weights(atoms).items() if weight == 0}

    def get(self, kind: str, sizes: tuple[int, ...]) -> np.ndarray | None:
        if self._void & {kind, "all"}:  # Its values only hold the place.
            return None
        key = getattr(self._settings, f"{kind}_key")
        names = self._usual[kind] if key is None else [key] * (key in self._fields)
        values = [_numbers(self._fields[name], name, sizes) for name in names]
        if sizes == (6, 9):
            values = [_voigt(tensor) for tensor in values]
        if not all(np.allclose(other, values[0], rtol=0, atol=1e-6) for other in values[1:]):
            raise InputError(f"{' and '.join(map(repr, names))} disagree: choose with --{kind}-key")
        if values and key and (unit := unit_in_name(key, quantity_of(kind))):
            return values[0] * factor(unit, quantity_of(kind))
        return values[0] if values else None

    def by_product(self, kind: str, size: int, note: Note) -> np.ndarray | None:
        """A frame is a label without it. Zeros only hold its place."""
        try:
            values = self.get(kind, (size,))
        except InputError as error:
            if getattr(self._settings, f"{kind}_key") is not None:
                raise
            note(f"where it cannot be read, the label of {kind} is left out: {error}")
            return None
        return values if values is not None and values.any() else None

    def stress(self) -> np.ndarray | None:
        atoms, settings = self._atoms, self._settings
        if not atoms.pbc.any() or atoms.cell.rank < 3 or atoms.cell.volume == 0:
            return None
        stress = virial = None
        if settings.stress_key or not settings.virial_key:
            stress = self.get("stress", (6, 9))
        if settings.virial_key or not settings.stress_key:
            virial = self.get("virial", (6, 9))
        if virial is None:
            return stress
        implied = -virial / atoms.cell.volume
        if stress is None:
            return implied
        margin = _STRESS_FLOOR + _STRESS_SHARE * np.abs(implied).max()
        if np.abs(stress - implied).max() > margin:
            how = " in sign" if np.abs(stress + implied).max() < margin else ""
            raise InputError(
                f"its stress and its virial disagree{how}: the stress should be −virial/volume. "
                "Choose one with --stress-key or --virial-key"
            )
        return stress


@lru_cache(maxsize=256)
def _usual_names(names: tuple[str, ...], is_predicted: bool) -> dict[str, list[str]]:
    """For each kind and prefix, those that match the best spelling present."""
    usual: dict[str, list[str]] = {kind: [] for kind in SPELLINGS}
    for kind, spellings in SPELLINGS.items():
        for prefix in PREFIXES if is_predicted else ("", *PREFIXES):
            matches = ([n for n in names if n.lower() == prefix + each] for each in spellings)
            usual[kind] += next(filter(None, matches), [])
    return usual


def _weights(atoms: Atoms) -> dict[str, float]:
    """By the kind of label, or for "all"."""
    found = {kind: atoms.info[key] for key, kind in _weight_keys(tuple(atoms.info)).items()}
    return {kind: float(v) for kind, v in found.items() if isinstance(v, int | float | np.number)}


@lru_cache(maxsize=256)
def _weight_keys(keys: tuple[str, ...]) -> dict[str, str]:
    kinds = {"all": "all", **BARE_KINDS}
    found = {key: m[1] or m[2] or "all" for key in keys if (m := _WEIGHT.fullmatch(key.lower()))}
    return {key: kinds[subject] for key, subject in found.items() if subject in kinds}


def _voigt(tensor: np.ndarray) -> np.ndarray:
    return tensor if tensor.size == 6 else full_3x3_to_voigt_6_stress(tensor.reshape(3, 3))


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


def _no_labels(source: Source, structures: Sequence[Atoms], names: set[str]) -> InputError:
    if source.fixes_units and source.notes:
        return InputError(f"{source.path}: no labels found: {'; '.join(source.notes)}")
    if any(is_prediction(atoms) for atoms in structures):
        cause = "Its energies and forces are a model's predictions (source=nnp)."
    elif all(0 in _weights(atoms).values() for atoms in structures):
        cause = "Those that it has have a weight of 0."
    else:
        cause = "Name them with --energy-key, --forces-key, --stress-key or --virial-key."
    return InputError(f"{source.path}: no labels found. Keys present: {_listed(names)}. {cause}")


def _report_gaps(path: PathLike, frames: list[Frame], names: set[str]) -> None:
    if skipped := sum(not frame.is_labelled for frame in frames):
        log.warning("%s: skipped %d of %d frames without labels", path, skipped, len(frames))
    for kind in ("energy", "forces"):
        if all(getattr(f, kind) is None for f in frames) and any(len(f) > 1 for f in frames):
            log.warning("%s has no %s label. Keys present: %s", path, kind, _listed(names))
