"""Evaluating a model on a chosen back end, device and precision."""

import logging
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
from ase import Atoms
from torch import Tensor

from nnp_uq.backends.autograd import Autograd
from nnp_uq.backends.compiling import Pending, build
from nnp_uq.backends.hardware import choose_device
from nnp_uq.backends.inference import FORCES, LAW
from nnp_uq.backends.native.cache import KERNELS, why_unfit
from nnp_uq.backends.prediction import Prediction, to_prediction
from nnp_uq.backends.programs import BackendName
from nnp_uq.data.frames import Frame, naming
from nnp_uq.data.pairs import Pairs, joined
from nnp_uq.errors import InputError
from nnp_uq.model.model import Model
from nnp_uq.model.reported import Reported, reported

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
        obstacle = why_unfit(model.shape, dtype, self.device)
        if backend == "native" and obstacle:
            raise InputError(f"the native back end {obstacle}: choose another, or auto")
        is_native = backend in ("auto", "native") and not obstacle
        self.autograd = Autograd(model.shape, "eager" if is_native else backend, dtype, self.device)
        self._native: Pending[Native] | None = None
        if backend == "native":
            build(KERNELS)
        if is_native:
            self._native = Pending(KERNELS, self._load_native)
        self.use(model)

    @property
    def backend(self) -> str:
        """The one in use now."""
        return self._current.name

    def use(self, model: Model) -> None:
        """Take a model of the same architecture. Nothing is compiled again."""
        assert model.shape == self.model.shape
        self.model = model
        self._current.use(model.members)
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

    def observe(self, structures: Sequence[Pairs]) -> list[Sequence[Tensor]]:
        """Each member's table of atoms and features."""
        return self._current.observe(structures)

    def predict(self, atoms: Atoms) -> Prediction:
        self.model.check_structure(atoms)
        return self.predict_known(atoms)

    def predict_known(self, atoms: Atoms) -> Prediction:
        """For a caller who has seen to it that the model knows the elements and the state."""
        table, law = self._table([self._current.pairs(atoms)])
        return to_prediction(table, law, atoms, self.model, self._bound_factor)

    def predict_frames(self, frames: Iterable[Frame]) -> Iterator[Prediction]:
        for batch in in_batches(frames):
            (table, law), end = self._table(self._structures(batch)), 0
            for frame in batch:
                own = slice(end, end := end + len(frame))
                part = Reported(*(values[own] for values in law))
                yield to_prediction(table[own], part, frame.atoms, self.model, self._bound_factor)

    def features(self, frames: Iterable[Frame]) -> Iterator[Tensor]:
        """Each frame's invariant features, from the first member."""
        for batch in in_batches(frames):
            _, features = self.observe(self._structures(batch))[0]
            yield from features.cpu().float().split([len(frame) for frame in batch])

    def _structures(self, frames: Sequence[Frame]) -> list[Pairs]:
        for frame in frames:
            with naming(frame.origin):
                self.model.check_structure(frame.atoms)
        return [frame.pairs(self.model.shape.cutoff) for frame in frames]

    @property
    def _current(self) -> "Native | Autograd":
        return (self._native and self._native.loaded) or self.autograd

    def _table(self, structures: Sequence[Pairs]) -> tuple[np.ndarray, Reported]:
        started = time.perf_counter()
        tables = self._current.tables(structures)
        if self._native and not self._native.loaded:
            self._native.spend(time.perf_counter() - started)
        laws, forces = [each[:, LAW].T for each in tables], [each[:, FORCES] for each in tables]
        mean = tables[0] if len(tables) == 1 else np.mean(tables, 0)
        return mean, reported(self.model, joined(structures), laws, forces)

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
