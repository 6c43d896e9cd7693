"""The .nnp file: safetensors with JSON metadata. Nothing in it is ever run."""

import hashlib
import json
import logging
from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ase import Atoms
from ase.symbols import symbols2numbers
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from nnp_uq.data import unwrapped
from nnp_uq.data.compositions import complete_states, formula_of, state_in_format_1
from nnp_uq.data.level import fault_of, from_format_1
from nnp_uq.data.packing import Arrays, pack_frames, unpack_frames
from nnp_uq.data.state import State
from nnp_uq.errors import InputError
from nnp_uq.files import PathLike, replacing
from nnp_uq.formats import FORMAT_VERSION, Format
from nnp_uq.model.architecture import Architecture
from nnp_uq.model.coulomb import Coulomb
from nnp_uq.model.fragments import KnownFragments
from nnp_uq.model.model import History, Model
from nnp_uq.model.offsets import Offsets, composition, span_of
from nnp_uq.model.potential import Potential
from nnp_uq.model.spacing import Spacing
from nnp_uq.model.wall import Wall
from nnp_uq.uncertainty.calibration import Calibration, Score

log = logging.getLogger(__name__)

_KEY = "nnp_uq"
_CALIBRATION_NUMBERS = (
    "frames",
    "total_scale",
    "drift_scale",
    "familiar_deviation",
    "familiar_drift",
)


def _to_format_2(
    content: tuple[dict[str, Any], Arrays],
) -> tuple[dict[str, Any], Arrays]:
    record, arrays = content
    frames = [
        f for name in ("replay", "held_out") for f in unpack_frames(_part(arrays, name), name)
    ]
    # A stripped model has no frame to name its compositions.
    formulas = {formula_of(frame.atoms.numbers) for frame in frames} or {""}
    states = dict.fromkeys(sorted(formulas), state_in_format_1(level := record["level"]))
    structures = [frame.atoms for frame in frames] or [Atoms([z]) for z in record["elements"]]
    level = level and from_format_1(level, structures)
    architecture = record["architecture"] | {"wall": 0.8}
    arrays = {**arrays, "calibration/drift_scale": np.zeros(1)}
    changes = {"level": level, "states": states, "architecture": architecture, "base": None}
    return record | changes, arrays


def _to_format_3(content: tuple[dict[str, Any], Arrays]) -> tuple[dict[str, Any], Arrays]:
    """No structure counts as familiar, until `scoring.with_energy_bar` has looked at its frames."""
    record, arrays = content
    frames = (f for n in ("replay", "held_out") for f in unpack_frames(_part(arrays, n), n))
    record = record | {"level": unwrapped.marked(record["level"], (f.atoms for f in frames))}
    unknown = ("calibration/familiar_deviation", "calibration/familiar_drift", "offsets/misfit")
    arrays = {name: values for name, values in arrays.items() if name != "calibration/usual"}
    arrays |= {name: np.zeros(1) for name in unknown}
    arrays["offsets/fitted"] = _with_charges(arrays["offsets/fitted"], record["states"])
    for member in range(record["members"]):  # The networks were blind to charge.
        embedding = arrays[f"member{member}/network.embedding"]
        arrays[f"member{member}/network.charge_embedding"] = np.zeros_like(embedding)
    states = {formula: [state] for formula, state in record["states"].items()}
    record |= {"states": states, "long_range": "off", "coulomb": None}
    if record["base"]:
        record["base"], own = _to_format_3((record["base"], _part(arrays, "base")))
        arrays = {name: v for name, v in arrays.items() if not name.startswith("base/")}
        arrays |= {f"base/{name}": values for name, values in own.items()}
    return record, arrays


def _with_charges(fitted: np.ndarray, states: Mapping[str, State]) -> np.ndarray:
    """The compositions whose energies were fitted each had one charge."""
    charges = {formula: state[0] or 0 for formula, state in states.items() if formula}
    if not any(charges.values()):
        return fitted
    return span_of([composition(np.array(symbols2numbers(f)), q) for f, q in charges.items()])


_FORMAT = Format({2: _to_format_2, 3: _to_format_3})


def save_model(model: Model, path: PathLike) -> None:
    record, arrays = _taken_apart(model)
    record = {"format_version": FORMAT_VERSION, "sha256": _digest(record, arrays), **record}
    with replacing(path) as scratch:
        scratch.write_bytes(save(arrays, {_KEY: json.dumps(record)}))


def _taken_apart(model: Model) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    calibration = model.calibration
    sections: dict[str, Mapping[str, Any]] = {
        "offsets": asdict(model.offsets),
        "calibration": {
            "scales": calibration.scales,
            "ratios": calibration.ratios,
            **{name: [getattr(calibration, name)] for name in _CALIBRATION_NUMBERS},
        },
        "replay": pack_frames(model.replay),
        "held_out": pack_frames(model.held_out),
        "spacing": asdict(model.spacing) if model.spacing else {},
        "wall": asdict(model.wall) if model.wall else {},
    }
    coulomb, sections["coulomb"] = _of_coulomb(model.coulomb) if model.coulomb else (None, {})
    for index, score in enumerate(model.trials):
        sections[f"trial{index}"] = score._asdict()
    for index, member in enumerate(model.members):
        sections[f"member{index}"] = {k: v.cpu() for k, v in member.state_dict().items()}
    base, sections["base"] = _taken_apart(model.base) if model.base else (None, {})
    arrays = {
        f"{section}/{name}": np.ascontiguousarray(values)
        for section, contents in sections.items()
        for name, values in contents.items()
    }
    record = {
        "architecture": model.shape.model_dump(mode="json"),
        "elements": model.elements,
        "members": len(model.members),
        "trials": len(model.trials),
        "level": model.level,
        "states": dict(model.states or {}),
        "history": model.history.model_dump(mode="json"),
        "long_range": model.long_range,
        "coulomb": coulomb,
        "base": base,
    }
    return record, arrays


def _of_coulomb(term: Coulomb) -> tuple[dict[str, Any], Arrays]:
    arrays = {name: v for name, v in asdict(term).items() if isinstance(v, np.ndarray)}
    record = {name: v for name, v in asdict(term).items() if name not in arrays}
    record["fragments"] = term.fragments.charges
    return record, arrays | {"neutral": term.fragments.neutral}


def _coulomb(record: Mapping[str, Any], arrays: dict[str, Any]) -> Coulomb:
    fragments = KnownFragments(arrays.pop("neutral"), record["fragments"])
    return Coulomb(**{**record, **arrays, "fragments": fragments})


def is_model_file(path: PathLike) -> bool:
    if Path(path).suffix == ".nnp":
        return True
    if not Path(path).is_file():
        return False
    with Path(path).open("rb") as file:
        return file.read(24)[8:].startswith(b'{"__metadata__"')


def load_model(path: PathLike) -> Model:
    if not Path(path).is_file():
        raise InputError(f"{path}: no such model file")
    try:
        with safe_open(path, "numpy") as file:
            record = json.loads((file.metadata() or {})[_KEY])
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        version, checksum = record.pop("format_version"), record.pop("sha256")
        if version <= FORMAT_VERSION and checksum != _digest(record, arrays):
            raise InputError(f"{path} is damaged: its checksum does not match")
        model = _assemble(*_FORMAT.upgraded((record, arrays), version, path))
    except InputError:
        raise
    except (SafetensorError, OSError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} is damaged, or is not an nnp-uq model ({error!r})") from None
    if fault := fault_of(model.level, str(path)):
        log.warning("%s", fault)
    return model


def _digest(record: Mapping[str, Any], arrays: Arrays) -> str:
    digest = hashlib.sha256(json.dumps(record, sort_keys=True).encode())
    for name in sorted(arrays):
        digest.update(name.encode() + arrays[name].tobytes())
    return digest.hexdigest()


def _part(arrays: Arrays, name: str) -> dict[str, Any]:
    prefix = f"{name}/"
    return {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}


def _trial(arrays: Mapping[str, Any]) -> Score:
    numbers = {k: v.item() for k, v in arrays.items() if k in ("total_error", "frame", "drift")}
    return Score(**{**arrays, **numbers})


def _assemble(record: Mapping[str, Any], arrays: Arrays) -> Model:
    section = partial(_part, arrays)
    shape = Architecture.model_validate(record["architecture"])
    members = [Potential(shape, record["elements"]) for _ in range(record["members"])]
    for index, member in enumerate(members):
        member.load_state_dict({k: torch.tensor(v) for k, v in section(f"member{index}").items()})
    calibration = section("calibration")
    calibration |= {k: calibration[k].item() for k in _CALIBRATION_NUMBERS}
    states = {name: tuple(State(*each) for each in own) for name, own in record["states"].items()}
    replay = unpack_frames(section("replay"), "replay set")
    held_out = unpack_frames(section("held_out"), "calibration set")
    complete_states([*replay, *held_out], states)
    return Model(
        members,
        record["elements"],
        Offsets(**section("offsets") | {"misfit": arrays["offsets/misfit"].item()}),
        Calibration(**calibration),
        record["level"],
        replay,
        held_out,
        [_trial(section(f"trial{index}")) for index in range(record["trials"])],
        History.model_validate(record["history"]),
        Spacing(**spacing) if (spacing := section("spacing")) else None,
        states,
        _assemble(record["base"], section("base")) if record["base"] else None,
        Wall(**wall) if (wall := section("wall")) else None,
        _coulomb(record["coulomb"], section("coulomb")) if record["coulomb"] else None,
        record["long_range"],
    )
