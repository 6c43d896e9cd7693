"""A label as a row of an ASE database."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from ase import Atoms
from ase.constraints import FixAtoms
from ase.db.row import AtomsRow

from nnp_uq.data.compositions import formula_of, state_in_format_1
from nnp_uq.data.constraints import free_atoms
from nnp_uq.data.frames import Frame
from nnp_uq.data.level import Level, from_format_1
from nnp_uq.data.records import Answer, Forecast, Label, Miss, Purpose, Query, Region, Standing
from nnp_uq.data.state import State, declare
from nnp_uq.formats import Format

Keys = dict[str, Any]

_QUERY_KEYS = ("purpose", "step", "round", "chance", "wait")
_ANSWER_KEYS = ("seconds", "gap", "s_squared")
_LABEL_KEYS = ("standing", "reason")
# Names in a row's data, which no reader may take for labels.
_FORECAST_DATA = {
    "epistemic": "atom_epistemic",
    "aleatoric": "atom_aleatoric",
    "force_error_bound": "atom_error_bound",
    "energy": "predicted_energy",
    "forces": "predicted_forces",
}


def _with_state(content: tuple[Keys, Level]) -> tuple[Keys, Level]:
    keys, level = content
    added = {"purpose": "given", "standing": "good"}
    return added | _state_keys(state_in_format_1(level)) | keys, level


def _without_state(content: tuple[Level, Iterable[Atoms]]) -> tuple[Level, Iterable[Atoms]]:
    return from_format_1(*content), content[1]


KEYS = Format({2: _with_state})  # of a row, with the level as the store has it
LEVEL = Format({2: _without_state})  # with the structures that were labelled at it


def fingerprint(atoms: Atoms) -> str:
    """Names an exact geometry. The prefix stops ASE from taking it for a number."""
    digest = hashlib.sha256()
    cell = atoms.cell.array * atoms.pbc[:, None]
    for part in (atoms.numbers, atoms.positions, cell, atoms.pbc):
        digest.update((np.asarray(part, dtype="<f8") + 0.0).tobytes())
    return "g" + digest.hexdigest()[:32]


def identity(frame: Frame) -> tuple[str, int]:
    """A molecule and its ion can have one geometry."""
    return fingerprint(frame.atoms), frame.charge


class Entry(NamedTuple):
    """What a row says without its arrays, which is quick to read."""

    row: int
    geometry: str
    formula: str
    atoms: int
    state: State
    purpose: Purpose
    standing: Standing
    step: int | None
    chance: float | None
    wait: int | None
    seconds: float | None
    miss: Miss | None

    @classmethod
    def of(cls, row: int, numbers: np.ndarray, keys: Mapping[str, Any]) -> "Entry":
        plain = {name: keys.get(name) for name in ("step", "chance", "wait", "seconds")}
        return cls(
            row,
            keys.get("geometry", ""),
            formula_of(numbers),
            len(numbers),
            _state(keys),
            keys.get("purpose", "given"),
            keys.get("standing", "good"),
            miss=_miss(keys),
            **plain,
        )


def to_row(label: Label) -> tuple[Atoms, Keys, Keys]:
    """The atoms with their results, the keys and the data."""
    query, answer = label.query, label.answer
    atoms = label.frame.to_atoms()
    atoms.set_constraint()
    keys = _given(query, _QUERY_KEYS) | _given(answer, _ANSWER_KEYS) | _given(label, _LABEL_KEYS)
    keys |= _given(label.miss, Miss._fields) | _state_keys(answer.state)
    # ASE takes no key that is not finite.
    keys = {k: v for k, v in keys.items() if (v if isinstance(v, str) else np.isfinite(v))}
    data = {_FORECAST_DATA[k]: v for k, v in _given(query.forecast, _FORECAST_DATA).items()}
    data |= _given(query.region, ("box_atoms", "core"))
    if not (free := free_atoms(query.atoms)).all():
        data["fixed_atoms"] = np.flatnonzero(~free)
    if "config_type" in atoms.info:
        data["config_type"] = label.frame.config_type
    return atoms, keys | {"geometry": fingerprint(atoms)}, data


def from_row(row: AtomsRow, keys: Keys, origin: str) -> Label:
    def array(name: str) -> np.ndarray | None:
        return np.array(row[name]) if name in row else None

    atoms, data, state = row.toatoms().copy(), row.data, _state(keys)
    if "config_type" in data:
        atoms.info["config_type"] = data["config_type"]
    declare(atoms, state)
    labels = {name: array(name) for name in ("forces", "stress", "dipole", "charges")}
    frame = Frame(atoms, row.get("energy"), origin=origin, **labels)
    forecast = {field: data[name] for field, name in _FORECAST_DATA.items() if name in data}
    asked = atoms
    if "fixed_atoms" in data:
        (asked := atoms.copy()).set_constraint(FixAtoms(data["fixed_atoms"]))
    query = Query(
        asked,
        forecast=Forecast(**forecast) if forecast else None,
        region=Region(data["box_atoms"], data["core"]) if "core" in data else None,
        **_among(keys, _QUERY_KEYS),
    )
    answer = Answer(frame, state, **_among(keys, _ANSWER_KEYS))
    return Label(query, answer, _miss(keys), row=row.id, **_among(keys, _LABEL_KEYS))


def _given(record: object, names: Any) -> Keys:
    return {name: value for name in names if (value := getattr(record, name, None)) is not None}


def _among(keys: Mapping[str, Any], names: tuple[str, ...]) -> Keys:
    return {name: keys[name] for name in names if name in keys}


def _state_keys(state: State) -> Keys:
    """ASE keeps the name `charge` for itself."""
    keys = {"total_charge": state.charge, "spin": state.spin}
    return {name: value for name, value in keys.items() if value is not None}


def _state(keys: Mapping[str, Any]) -> State:
    return State(keys.get("total_charge"), keys.get("spin"))


def _miss(keys: Mapping[str, Any]) -> Miss | None:
    return Miss(**_among(keys, Miss._fields)) if {"epistemic", "error"} <= keys.keys() else None
