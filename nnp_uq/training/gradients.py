"""The loss's gradient, from the native kernels where they serve and from torch elsewhere."""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from nnp_uq.backends.hardware import check_memory, threads_for
from nnp_uq.backends.native.choice import kernels_for, why_unfit
from nnp_uq.backends.programs import BackendName, Program, Runner
from nnp_uq.data.pairs import joined
from nnp_uq.model.architecture import Architecture
from nnp_uq.model.potential import Potential
from nnp_uq.training.batches import Example, collate
from nnp_uq.training.settings import OptimiserSettings
from nnp_uq.training.step import SMOOTHING, Gradient, training

if TYPE_CHECKING:
    from nnp_uq.backends.native.gradient import NativeGradient

# Of a training step's memory to a prediction's.
_MEMORY_FACTOR = 4


class GradientSource:
    """The back end that trains an architecture. Where the kernels cannot, "native" is "auto"."""

    def __init__(self, shape: Architecture, backend: BackendName, device: torch.device) -> None:
        if backend == "native" and why_unfit(shape, "float32", device):
            backend = "auto"
        self.device = device
        self.kernels = kernels_for(shape, backend, "float32", device, lambda: True)
        program = Program.of(training, shape, "float32", device)
        self.runner = Runner(program, "eager" if self.kernels else backend, device)

    def expect_long_job(self) -> None:
        if self.kernels:
            self.kernels.expect_long_job()
        self.runner.expect_long_job()


class Slope:
    """Of one potential, whose weights are views of a row in the order of their `names`."""

    def __init__(
        self,
        potential: Potential,
        names: list[str],
        weights: Tensor,
        settings: OptimiserSettings,
        source: GradientSource,
    ) -> None:
        self._potential, self._names, self._weights, self._source = (
            potential,
            names,
            weights,
            source,
        )
        self._traced = Gradient(potential)
        self._order = [list(self._traced.weights).index(name) for name in names]
        shares = [settings.energy_weight, settings.stress_weight, settings.regulariser]
        self._shares = weights.new_tensor(shares)
        self._by_label = np.array([settings.energy_weight, 1, settings.stress_weight])
        self._native: NativeGradient | None = None

    def take_constants(self) -> None:
        """After a change to any of the network's buffers."""
        if self._native is not None:
            self._native.engine.use(self._potential)

    def __call__(self, batch: Sequence[Example], sign: int) -> tuple[float, float, Tensor]:
        """The loss, its gradient's norm, and the gradient at unit norm."""
        kernels, started = self._source.kernels, time.perf_counter()
        if kernels and kernels.loaded:
            return self._on_kernels(batch, sign)
        result = self._on_torch(batch)
        if kernels:
            kernels.spend(time.perf_counter() - started)
        return result

    def _on_kernels(self, batch: Sequence[Example], sign: int) -> tuple[float, float, Tensor]:
        if self._native is None:
            from nnp_uq.backends.native.gradient import NativeGradient  # Numba is slow to import.

            names = [name.removeprefix("network.") for name in self._names]
            self._native = NativeGradient(self._potential, names)
        pairs = joined([example.pairs for example in batch])
        forces = np.concatenate([example.forces for example in batch], dtype=float)
        totals = np.array([(e.size, *e.present, e.energy, *e.virial.ravel()) for e in batch], float)
        totals[:, 1:4] *= self._by_label
        *values, gradient = self._native(
            self._weights.numpy(), pairs, forces, totals, SMOOTHING, sign
        )
        return values[0], values[1], torch.from_numpy(gradient)

    def _on_torch(self, batch: Sequence[Example]) -> tuple[float, float, Tensor]:
        graph, targets = collate(batch, self._source.device, torch.float32)
        slots = graph.neighbours.numel()
        check_memory(_MEMORY_FACTOR * slots, self._potential.network.shape.channels)
        with threads_for(slots):
            inputs = self._traced.inputs(graph, targets, self._shares)
            values, *gradients = self._source.runner(self._traced, inputs)
            loss, norm = values.tolist()  # This is the step's one wait for the device.
            return loss, norm, torch.cat([gradients[index].ravel() for index in self._order])
