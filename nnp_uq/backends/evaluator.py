"""Evaluating a model on a chosen back end, device and precision."""

import logging
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
import torch
from ase import Atoms
from torch import Tensor

from nnp_uq.backends.autograd import Autograd
from nnp_uq.backends.hardware import choose_device
from nnp_uq.backends.inference import FORCES, LAW
from nnp_uq.backends.native.cache import kernels_for
from nnp_uq.backends.prediction import Prediction, Share, to_prediction
from nnp_uq.backends.programs import BackendName
from nnp_uq.data.frames import Frame, naming
from nnp_uq.data.pairs import Pairs, joined
from nnp_uq.errors import InputError
from nnp_uq.model.drift import Drift
from nnp_uq.model.model import Model
from nnp_uq.model.reported import reported

if TYPE_CHECKING:
    from nnp_uq.backends.native.backend import Native

log = logging.getLogger(__name__)

_BATCH_ATOMS = 200


def check_options(backend: str, device: str, dtype: str, coverage: float) -> None:
    if backend not in get_args(BackendName):
        choices = ", ".join(get_args(BackendName))
        raise InputError(f"unknown backend {backend!r}: choose from {choices}")
    if dtype not in ("float32", "float64"):
        raise InputError(f"unknown dtype {dtype!r}: choose 'float32' or 'float64'")
    if not 0 < coverage < 1:
        raise InputError(f"coverage is a share between 0 and 1, not {coverage}")
    choose_device(device, backend)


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
        self.device, self.coverage = choose_device(device, backend), coverage
        self.model, self._has_warned = model, False
        self._native = kernels_for(model.shape, backend, dtype, self.device, self._load_native)
        self.autograd = Autograd(
            model.shape, "eager" if self._native else backend, dtype, self.device
        )
        self._options = backend, device, dtype
        self._base: Evaluator | None = None
        self._members = model.members
        self.use(model)

    @property
    def backend(self) -> str:
        """The one in use now."""
        return self._current.name

    def use(self, model: Model) -> None:
        """Take a model of the same architecture. Nothing is compiled again."""
        assert model.shape == self.model.shape
        if model is self.model or model.members is not self._members:
            self._current.use(model.members)
        self.model, self._members, self._drift = model, model.members, Drift(model)
        if model.base is None or self._base is None:
            self._base = Evaluator(model.base, *self._options) if model.base else None
        elif model.base is not self._base.model:
            self._base.use(model.base)
        self._bound_factor = model.calibration.bound_factor(self.coverage)
        is_unbounded = math.isinf(self._bound_factor) and model.calibration.is_established
        if is_unbounded and not self._has_warned:
            self._has_warned = True
            log.warning(
                "force_error_bound is infinite: a coverage of %g takes %d frames of calibration, "
                "and the model has %d. Hand-offs go by `epistemic`, and are as usual",
                self.coverage,
                math.ceil(self.coverage / (1 - self.coverage) - 1e-9),
                model.calibration.frames,
            )

    def observe(self, structures: Sequence[Pairs]) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each member's table of atoms, and its features until the next call."""
        started = time.perf_counter()
        observed = self._current.observe(structures)
        if self._native and not self._native.loaded:
            self._native.spend(time.perf_counter() - started)
        return observed

    def predict(self, atoms: Atoms) -> Prediction:
        self.model.check_structure(atoms)
        return self.predict_known(atoms)

    def predict_known(self, atoms: Atoms) -> Prediction:
        """For a caller who has seen to it that the model knows the elements and the state."""
        return self._predictions([self._current.pairs(atoms)], [atoms])[0]

    def predict_frames(self, frames: Iterable[Frame]) -> Iterator[Prediction]:
        for batch in in_batches(frames):
            yield from self._predictions(self._structures(batch), [frame.atoms for frame in batch])

    def less_base(self, frames: Sequence[Frame]) -> Sequence[Frame]:
        """What is left of the labels for the members to learn."""
        return frames if self._base is None else self._base.residuals(frames)

    def residuals(self, frames: Sequence[Frame]) -> list[Frame]:
        """With the model's predictions taken from their labels, whatever their state."""
        return [
            frame.less(said.energy, said.forces, said.stress)
            for frame in frames
            for said in self._predictions([frame.pairs(self.model.shape.cutoff)], [frame.atoms])
        ]

    def features(self, frames: Iterable[Frame]) -> Iterator[Tensor]:
        """Each frame's invariant features, from the first member."""
        for batch in in_batches(frames):
            features = torch.tensor(self.observe(self._structures(batch))[0][1]).float()
            yield from features.split([len(frame) for frame in batch])

    def _structures(self, frames: Sequence[Frame]) -> list[Pairs]:
        for frame in frames:
            with naming(frame.origin):
                self.model.check_structure(frame.atoms)
        return [frame.pairs(self.model.shape.cutoff) for frame in frames]

    @property
    def _current(self) -> "Native | Autograd":
        return (self._native and self._native.loaded) or self.autograd

    def _predictions(self, structures: Sequence[Pairs], atoms: Sequence[Atoms]) -> list[Prediction]:
        pairs, end, predictions = joined(structures), 0, []
        parts = [each._share(pairs) for each in (self, self._base) if each]
        for own in atoms:
            rows = slice(end, end := end + len(own))
            shares = parts if len(atoms) == 1 else [share.of(rows) for share in parts]
            predictions.append(to_prediction(shares, own, self._bound_factor))
        return predictions

    def _share(self, pairs: Pairs) -> Share:
        tables, features = zip(*self.observe([pairs]), strict=True)
        laws, forces = [each[:, LAW].T for each in tables], [each[:, FORCES] for each in tables]
        mean = tables[0] if len(tables) == 1 else np.mean(tables, 0)
        law = reported(self.model, pairs, laws, forces)
        return Share(self.model, self._drift, mean, features[0], law)

    def _load_native(self) -> "Native":
        from nnp_uq.backends.native.backend import Native  # Numba is slow to import.

        return Native(self.model.members)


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
