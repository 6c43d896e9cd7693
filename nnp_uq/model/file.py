"""The .nnp file: safetensors with JSON metadata. Nothing in it is ever run."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from nnp_uq.data.packing import Arrays, pack_frames, unpack_frames
from nnp_uq.errors import InputError
from nnp_uq.files import PathLike, replacing
from nnp_uq.model.architecture import Architecture
from nnp_uq.model.model import History, Model
from nnp_uq.model.offsets import Offsets
from nnp_uq.model.potential import Potential
from nnp_uq.model.spacing import Spacing
from nnp_uq.uncertainty.calibration import Calibration, Score

FORMAT_VERSION = 1
_KEY = "nnp_uq"


def save_model(model: Model, path: PathLike) -> None:
    calibration = model.calibration
    sections: dict[str, Mapping[str, Any]] = {
        "offsets": asdict(model.offsets),
        "calibration": {
            "scales": calibration.scales,
            "ratios": calibration.ratios,
            "frames": [calibration.frames],
            "total_scale": [calibration.total_scale],
        },
        "replay": pack_frames(model.replay),
        "held_out": pack_frames(model.held_out),
        "spacing": asdict(model.spacing) if model.spacing else {},
    }
    for index, score in enumerate(model.trials):
        sections[f"trial{index}"] = score._asdict()
    for index, member in enumerate(model.members):
        sections[f"member{index}"] = {k: v.cpu() for k, v in member.state_dict().items()}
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
        "history": model.history.model_dump(mode="json"),
    }
    record = {"format_version": FORMAT_VERSION, "sha256": _digest(record, arrays), **record}
    with replacing(path) as scratch:
        scratch.write_bytes(save(arrays, {_KEY: json.dumps(record)}))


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
            if (version := record.pop("format_version")) > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format version {version}, newer than this nnp-uq reads "
                    f"({FORMAT_VERSION}): upgrade to open it"
                )
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if record.pop("sha256") != _digest(record, arrays):
            raise InputError(f"{path} is damaged: its checksum does not match")
        return _assemble(record, arrays)
    except InputError:
        raise
    except (SafetensorError, OSError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} is damaged, or is not an nnp-uq model ({error!r})") from None


def _digest(record: Mapping[str, Any], arrays: Arrays) -> str:
    digest = hashlib.sha256(json.dumps(record, sort_keys=True).encode())
    for name in sorted(arrays):
        digest.update(name.encode() + arrays[name].tobytes())
    return digest.hexdigest()


def _assemble(record: Mapping[str, Any], arrays: Arrays) -> Model:
    def section(name: str) -> dict[str, Any]:
        prefix = f"{name}/"
        return {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}

    shape = Architecture.model_validate(record["architecture"])
    members = [Potential(shape, record["elements"]) for _ in range(record["members"])]
    for index, member in enumerate(members):
        member.load_state_dict({k: torch.tensor(v) for k, v in section(f"member{index}").items()})
    trials = [Score(**section(f"trial{index}")) for index in range(record["trials"])]
    scales, ratios, frames, total_scale = map(
        section("calibration").__getitem__, ("scales", "ratios", "frames", "total_scale")
    )
    return Model(
        members,
        record["elements"],
        Offsets(**section("offsets")),
        Calibration(scales, ratios, frames.item(), total_scale.item()),
        record["level"],
        unpack_frames(section("replay"), "replay set"),
        unpack_frames(section("held_out"), "calibration set"),
        [trial._replace(total_error=np.asarray(trial.total_error).item()) for trial in trials],
        History.model_validate(record["history"]),
        Spacing(**spacing) if (spacing := section("spacing")) else None,
    )
