"""The state of a training job, saved so that the same command resumes it after a kill."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from nnp_uq.data.frames import Frame
from nnp_uq.data.packing import pack_frames
from nnp_uq.data.units import QUANTITIES
from nnp_uq.errors import InputError
from nnp_uq.files import replacing
from nnp_uq.formats import FORMAT_VERSION
from nnp_uq.model.potential import Potential
from nnp_uq.training.settings import TrainSettings

# These may change between attempts at one job.
_FREE = {"minutes", "steps", "backend", "device", "start_from", "teacher"}
# What these do shows in the frames.
_FREE |= {"multiplicity_key", "types", *(f"{quantity}_unit" for quantity in QUANTITIES)}

Memory = Mapping[str, torch.Tensor]  # all that a training keeps beside the weights


@dataclass
class Position:
    member: int = 0
    step: int = 0  # of this member
    total_steps: int = 0
    seconds: float = 0.0  # spent on the job
    member_start: float = 0.0  # `seconds` when this member began


class Checkpoint:
    def __init__(self, output: Path, settings: TrainSettings, frames: Sequence[Frame]) -> None:
        self.path = output.with_name(output.name + ".checkpoint")
        digest = hashlib.sha256(settings.model_dump_json(exclude=_FREE).encode())
        for values in pack_frames(frames).values():
            digest.update(values.tobytes())
        for path in filter(None, (settings.start_from, *settings.teacher)):
            digest.update(path.read_bytes() if path.is_file() else bytes(path))
        self._job = digest.hexdigest()
        self._memory: dict[str, torch.Tensor] = {}

    @property
    def base(self) -> Path:
        """Where a taught model's base is kept until its correction is trained."""
        return self.path.with_name(f"{self.path.name}-{self._job[:12]}.nnp")

    def save(self, members: Sequence[Potential], memory: Memory, position: Position) -> None:
        tensors = dict(memory)
        for index, member in enumerate(members):
            tensors |= {f"{index}/{name}": each for name, each in member.named_parameters()}
        record = {"format_version": FORMAT_VERSION, "job": self._job, **asdict(position)}
        with replacing(self.path) as scratch:
            on_cpu = {name: each.detach().to("cpu", copy=True) for name, each in tensors.items()}
            scratch.write_bytes(save(on_cpu, {"position": json.dumps(record)}))

    @torch.no_grad()
    def restore(self, members: Sequence[Potential]) -> Position:
        """Load the weights, if an earlier attempt left any."""
        if not self.path.exists():
            return Position()
        try:
            with safe_open(self.path, "pt") as file:
                record = json.loads(file.metadata()["position"])
                if record.pop("format_version") != FORMAT_VERSION:
                    raise InputError(
                        f"{self.path} holds an unfinished training of another release: finish it "
                        "with that one, or delete the file to start anew"
                    )
                if record.pop("job") != self._job:
                    raise InputError(
                        f"{self.path} holds an unfinished training with other data or settings: "
                        "repeat that command, or delete the file to start anew"
                    )
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        except (SafetensorError, KeyError, TypeError) as error:
            raise InputError(f"{self.path} is damaged: delete it to start anew ({error})") from None
        for index, member in enumerate(members):
            for name, weight in member.named_parameters():
                weight.copy_(tensors[f"{index}/{name}"])
        self._memory = tensors
        return Position(**record)

    def restore_memory(self, memory: Memory) -> None:
        for name, tensor in memory.items():
            tensor.copy_(self._memory[name])
