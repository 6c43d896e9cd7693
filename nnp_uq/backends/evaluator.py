"""Evaluating a model on a chosen back end, device and precision."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, get_args

import numpy as np
import torch
from ase import Atoms
from torch import Tensor

from nnp_uq.backends.hardware import check_memory, choose_device, threads_for
from nnp_uq.backends.inference import Inference, inference
from nnp_uq.backends.prediction import Prediction, combine, to_prediction
from nnp_uq.backends.programs import BackendName, Program, Runner
from nnp_uq.data.frames import Frame, naming
from nnp_uq.data.graph import Graph, Pairs, build_graph, find_pairs
from nnp_uq.errors import InputError
from nnp_uq.model.model import Model

_BATCH_ATOMS = 200


def check_options(backend: str, device: str, dtype: str, coverage: float) -> None:
    if backend not in get_args(BackendName):
        choices = ", ".join(get_args(BackendName))
        raise InputError(f"unknown backend {backend!r}: choose from {choices}")
    if dtype not in ("float32", "float64"):
        raise InputError(f"unknown dtype {dtype!r}: choose 'float32' or 'float64'")
    if not 0 < coverage < 1:
        raise InputError(f"coverage is a share between 0 and 1, not {coverage}")
    choose_device(device)


class Evaluator:
    def __init__(
        self,
        model: Model,
        backend: BackendName = "auto",
        device: str = "auto",
        dtype: Any = "float32",
        coverage: float = 0.9,
    ) -> None:
        check_options(backend, device, dtype, coverage)
        self.device, self.dtype = choose_device(device), getattr(torch, dtype)
        self.coverage = coverage
        self._function = Inference(model.shape, self.dtype, self.device)
        program = Program.of(inference, model.shape, dtype, self.device)
        self.runner = Runner(program, backend, self.device)
        self.use(model)

    def use(self, model: Model) -> None:
        """Take a model of the same architecture. Nothing is compiled again."""
        assert model.shape == self.runner.program.architecture
        self.model = model
        self._states = [self._function.state_of(member) for member in model.members]
        self._bound_factor = model.calibration.bound_factor(self.coverage)

    def graph(self, structures: Sequence[Pairs]) -> Graph:
        check_memory(sum(2 * len(pairs.first) for pairs in structures), self.model.shape.channels)
        return build_graph(structures).to(self.device, self.dtype)

    def respond(self, graph: Graph) -> list[Sequence[Tensor]]:
        """Each member's table of atoms and features."""
        with threads_for(graph.neighbours.numel()):
            return [self.runner(self._function, [*state, *graph]) for state in self._states]

    def predict(self, atoms: Atoms) -> Prediction:
        self.model.check_elements(atoms.numbers)
        table = self._table([find_pairs(atoms, self.model.shape.cutoff)])
        return to_prediction(table, atoms, self.model, self._bound_factor)

    def predict_frames(self, frames: Iterable[Frame]) -> Iterator[Prediction]:
        for batch in in_batches(frames):
            for frame in batch:
                with naming(frame.origin):
                    self.model.check_elements(frame.atoms.numbers)
            table = self._table([frame.pairs(self.model.shape.cutoff) for frame in batch])
            parts = np.split(table, np.cumsum([len(frame) for frame in batch[:-1]], dtype=int))
            for frame, part in zip(batch, parts, strict=True):
                yield to_prediction(part, frame.atoms, self.model, self._bound_factor)

    def _table(self, structures: Sequence[Pairs]) -> np.ndarray:
        responses = self.respond(self.graph(structures))
        return combine([table.cpu().numpy().astype(float) for table, _ in responses])


def in_batches(frames: Iterable[Frame]) -> Iterator[list[Frame]]:
    batch: list[Frame] = []
    atoms = 0
    for frame in frames:
        if batch and atoms + len(frame) > _BATCH_ATOMS:
            yield batch
            batch, atoms = [], 0
        batch.append(frame)
        atoms += len(frame)
    if batch:
        yield batch
