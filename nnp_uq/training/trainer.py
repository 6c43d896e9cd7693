"""Gradient steps on one network."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from nnp_uq.backends.hardware import threads_for
from nnp_uq.data.frames import Frame
from nnp_uq.errors import TrainingError
from nnp_uq.model.architecture import Architecture, correction_of
from nnp_uq.model.core import ELEMENT_ROWS
from nnp_uq.model.offsets import Offsets
from nnp_uq.model.potential import Potential
from nnp_uq.training.batches import Example
from nnp_uq.training.gradients import GradientSource, Slope
from nnp_uq.training.sampling import Sampler
from nnp_uq.training.settings import OptimiserSettings
from nnp_uq.training.soap import Kind, Soap
from nnp_uq.training.split import spread
from nnp_uq.uncertainty.sngp import bound_spectral_norm

_SPECTRAL_INTERVAL = 10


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


def new_correction(base: Potential, residuals: Sequence[Frame], seed: int) -> Potential:
    """It starts as the base's first layer, whose features are worth some labels."""
    potential = new_potential(correction_of(base.network.shape), residuals, seed)
    learned = dict(base.network.named_parameters()) | {"message_scale": base.network.message_scale}
    potential.network.load_state_dict(learned, strict=False)
    return potential


def set_binding(potential: Potential, offsets: Offsets) -> None:
    potential.network.binding.copy_(torch.from_numpy(offsets.binding))


def _kind(weight: Tensor) -> Kind:
    rows, columns = weight.shape[-2:]
    return rows == ELEMENT_ROWS or columns == 1, rows, columns


class Trainer:
    """Changes the potential's weights in place. They become views of one row, `weights`."""

    def __init__(
        self, potential: Potential, settings: OptimiserSettings, source: GradientSource
    ) -> None:
        self.potential, self.settings = potential.to(source.device), settings
        self.parts = dict(sorted(potential.named_parameters(), key=lambda each: _kind(each[1])))
        self.weights = torch.cat([part.detach().ravel() for part in self.parts.values()])
        sizes = [part.numel() for part in self.parts.values()]
        for part, view in zip(self.parts.values(), self.weights.split(sizes), strict=True):
            part.data = view.view_as(part)
        kinds = [_kind(part) for part in self.parts.values()]
        self.optimiser = Soap(self.weights, list(zip(kinds, sizes, strict=True)))
        self.sampler = Sampler()
        self._slope = Slope(potential, list(self.parts), self.weights, settings, source)
        is_bounded = potential.network.shape.estimator == "sngp"
        self._bounded = [w for w in self.parts.values() if is_bounded and not _kind(w)[0]]

    def set_binding(self, offsets: Offsets) -> None:
        set_binding(self.potential, offsets)
        self._slope.take_constants()

    def loss(self, batch: Sequence[Example]) -> float:
        return self._slope(batch, 1)[0]

    def step(self, batch: Sequence[Example], rate: float) -> float:
        """Take one step, and return the loss before it."""
        sign = 1 - self.optimiser.steps % 2 * 2
        loss, norm, gradient = self.sampler.slope(lambda: self._slope(batch, sign))
        if not math.isfinite(loss + norm):
            raise TrainingError(
                "training diverged: check that the labels are in eV and Å, or lower the rate"
            )
        with threads_for(0):
            self.optimiser.step(gradient, rate, self.settings.weight_decay)
            if self.optimiser.steps % _SPECTRAL_INTERVAL == 0:
                for weight in self._bounded:
                    bound_spectral_norm(weight, self.settings.spectral_bound)
        return loss
