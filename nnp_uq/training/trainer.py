"""Gradient steps on one network."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from nnp_uq.backends.hardware import check_memory, threads_for
from nnp_uq.backends.programs import BackendName, Program, Runner
from nnp_uq.data.frames import Frame
from nnp_uq.errors import TrainingError
from nnp_uq.model.architecture import Architecture
from nnp_uq.model.core import ELEMENT_ROWS
from nnp_uq.model.offsets import Offsets
from nnp_uq.model.potential import Potential
from nnp_uq.training.batches import Example, collate
from nnp_uq.training.settings import OptimiserSettings
from nnp_uq.training.soap import Soap
from nnp_uq.training.split import spread
from nnp_uq.training.step import Gradient, training
from nnp_uq.uncertainty.sngp import bound_spectral_norm

_SPECTRAL_INTERVAL = 10
# Of a training step's memory to a prediction's.
_MEMORY_FACTOR = 4


def new_potential(shape: Architecture, frames: Sequence[Frame], seed: int) -> Potential:
    """Untrained, and scaled so that its messages and forces start at the size of the data's."""
    potential = Potential(shape, seed=seed)
    sample = spread(frames, 2000)
    pairs = sum(len(frame.pairs(shape.cutoff).first) for frame in sample)
    neighbours = 2 * pairs / sum(map(len, sample))
    potential.network.message_scale.fill_(min(1.0, 2.5 / math.sqrt(neighbours + 1)))
    if forces := [frame.forces for frame in frames if frame.forces is not None]:
        size = np.sqrt(np.mean(np.concatenate(forces) ** 2))
        potential.network.energy_scale.fill_(float(np.clip(size, 0.2, 1.5)))
    return potential


def set_binding(potential: Potential, offsets: Offsets) -> None:
    potential.network.binding.copy_(torch.from_numpy(offsets.binding))


def training_runner(shape: Architecture, backend: BackendName, device: torch.device) -> Runner:
    return Runner(Program.of(training, shape, "float32", device), backend, device)


class Trainer:
    """Changes the potential's weights in place."""

    def __init__(
        self,
        potential: Potential,
        settings: OptimiserSettings,
        runner: Runner,
        device: torch.device,
    ) -> None:
        self.potential = potential.to(device)
        self.settings, self.runner, self.device = settings, runner, device
        self.gradient = Gradient(potential)
        weights = list(self.gradient.weights.values())
        is_table = [each.shape[-2] == ELEMENT_ROWS or each.shape[-1] == 1 for each in weights]
        self.optimiser = Soap(weights, is_table)
        sngp = potential.network.shape.estimator == "sngp"
        self._bounded = [
            w for w, table in zip(weights, is_table, strict=True) if sngp and not table
        ]
        self._loss_weights = torch.tensor(
            [settings.energy_weight, settings.stress_weight, settings.regulariser],
            dtype=torch.float32,
            device=device,
        )

    def step(self, batch: Sequence[Example], rate: float) -> float:
        """Take one step, and return the loss before it. One that diverges spoils the weights."""
        graph, targets = collate(batch, self.device, torch.float32)
        slots = graph.neighbours.numel()
        check_memory(_MEMORY_FACTOR * slots, self.potential.network.shape.channels)
        with threads_for(slots):
            inputs = self.gradient.inputs(graph, targets, self._loss_weights)
            loss, *gradients = self.runner(self.gradient, inputs)
            self.optimiser.step(gradients, rate, self.settings.weight_decay)
            # The gradients share one norm, so a NaN in any of them is in all. This is the step's
            # one wait for the device.
            value = (loss + 0 * gradients[-1].sum()).item()
            if not math.isfinite(value):
                raise TrainingError(
                    "training diverged: check that the labels are in eV and Å, or lower the rate"
                )
            if self.optimiser.steps % _SPECTRAL_INTERVAL == 0:
                for weight in self._bounded:
                    bound_spectral_norm(weight, self.settings.spectral_bound)
        return value
