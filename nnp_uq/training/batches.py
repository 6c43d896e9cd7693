"""Labelled frames as the tensors of one training step."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from ase.stress import voigt_6_to_full_3x3_stress
from torch import Tensor

from nnp_uq.data.frames import Frame
from nnp_uq.data.graph import Graph, build_graph
from nnp_uq.data.pairs import Pairs
from nnp_uq.model.offsets import Offsets

# The pairs of more atoms than this would fill the memory, and are searched for at each step.
_MOST_KEPT_ATOMS = 100_000
_ENERGY_EMPHASIS = 10.0


class Example(NamedTuple):
    """A frame ready for batching. A missing label is zero, with a zero in `present`."""

    frame: Frame
    cutoff: float
    charge: int
    energy: float  # without the element offsets
    forces: np.ndarray
    virial: np.ndarray  # dE/dε
    present: tuple[float, bool, bool]  # energy, forces, stress

    @property
    def size(self) -> int:
        return len(self.forces)

    @property
    def pairs(self) -> Pairs:
        return self.frame.pairs(self.cutoff).charged(self.charge)

    def for_energy(self) -> "Example":
        """With more weight on its energy."""
        return self._replace(present=(_ENERGY_EMPHASIS * bool(self.present[0]), *self.present[1:]))


class Targets(NamedTuple):
    frame: Tensor  # (N,) index of each atom's frame
    sizes: Tensor  # (B,)
    energies: Tensor  # (B,)
    forces: Tensor  # (N, 3)
    virials: Tensor  # (B, 3, 3)
    present: Tensor  # (B, 3)


def to_examples(frames: Sequence[Frame], cutoff: float, offsets: Offsets) -> list[Example]:
    if sum(map(len, frames)) <= _MOST_KEPT_ATOMS:
        for frame in frames:
            frame.pairs(cutoff, keep=True)
    return [to_example(frame, cutoff, offsets) for frame in frames]


def to_example(frame: Frame, cutoff: float, offsets: Offsets) -> Example:
    energy, forces, stress = frame.energy, frame.forces, frame.stress
    return Example(
        frame,
        cutoff,
        charge := frame.charge,
        0.0 if energy is None else energy - offsets.total(frame.atoms.numbers, charge),
        np.zeros((len(frame), 3)) if forces is None else forces,
        np.zeros((3, 3))
        if stress is None
        else voigt_6_to_full_3x3_stress(stress) * frame.atoms.get_volume(),
        (energy is not None, forces is not None, stress is not None),
    )


def collate(
    examples: Sequence[Example], device: torch.device, dtype: torch.dtype
) -> tuple[Graph, Targets]:
    def tensor(values: object) -> Tensor:
        return torch.as_tensor(np.asarray(values), dtype=dtype, device=device)

    sizes = [example.size for example in examples]
    targets = Targets(
        torch.from_numpy(np.repeat(np.arange(len(sizes)), sizes)).to(device),
        tensor(sizes),
        tensor([example.energy for example in examples]),
        tensor(np.concatenate([example.forces for example in examples])),
        tensor([example.virial for example in examples]),
        tensor([example.present for example in examples]),
    )
    graph = build_graph([example.pairs for example in examples])
    return graph.to(device, dtype), targets


def shuffled(examples: Sequence[Example], random: np.random.Generator) -> Iterator[Example]:
    """Endless epochs."""
    while True:
        for index in random.permutation(len(examples)):
            yield examples[index]


def take(stream: Iterator[Example], atoms: int) -> list[Example]:
    """Whole frames, until the batch has at least this many atoms."""
    batch = [next(stream)]
    count = batch[0].size
    while count < atoms:
        batch.append(next(stream))
        count += batch[-1].size
    return batch
