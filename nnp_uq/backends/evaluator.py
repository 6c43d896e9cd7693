"""Evaluating a model on a chosen back end, device and precision."""

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, cast, get_args

import numpy as np
import torch
from ase import Atoms
from torch import Tensor

from nnp_uq.backends.hardware import choose_device
from nnp_uq.backends.prediction import Prediction, summed
from nnp_uq.backends.programs import BackendName
from nnp_uq.backends.terms import EVALUATORS, NetworkEvaluator, TermEvaluator, WallEvaluator
from nnp_uq.data.frames import Frame, naming
from nnp_uq.data.pairs import Pairs, joined
from nnp_uq.errors import InputError
from nnp_uq.model.model import Model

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
    """It sums a model's terms. The first of them is the network that learns."""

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
        self._hardware, self._has_warned = (backend, dtype, self.device), False
        self._kept: dict[tuple[int, type], TermEvaluator] = {}  # by the term's place and kind
        self.use(model)

    @property
    def backend(self) -> str:
        """The one in use now."""
        return self._network.backend_name

    def use(self, model: Model) -> None:
        """Take a model of the same architecture. Nothing is compiled again."""
        self.model, self._terms = model, list[TermEvaluator]()
        for place, term in enumerate(model.terms):
            if (key := (place, type(term))) in self._kept:
                self._kept[key].use(term)
            else:
                self._kept[key] = EVALUATORS[type(term)](term, *self._hardware)
            self._terms.append(self._kept[key])
        self._network = cast(NetworkEvaluator, self._terms[0])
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
        return self._network.observe(structures)

    def predict(self, atoms: Atoms) -> Prediction:
        self.model.check_structure(atoms)
        return self.predict_known(atoms)

    def predict_known(self, atoms: Atoms) -> Prediction:
        """For a caller who has seen to it that the model knows the elements and the state."""
        return self._predictions(self._terms, self._network.pairs(atoms), [atoms])[0]

    def predict_frames(self, frames: Iterable[Frame]) -> Iterator[Prediction]:
        for batch in in_batches(frames):
            pairs = joined(self._structures(batch))
            yield from self._predictions(self._terms, pairs, [frame.atoms for frame in batch])

    def targets(self, frames: Sequence[Frame]) -> Sequence[Frame]:
        """What the other terms leave of the labels, for the first to learn."""
        others = self._learned_terms[1:]
        return self._less(others, frames) if others else frames

    def residuals(self, frames: Sequence[Frame]) -> list[Frame]:
        """With the model's predictions taken from their labels, whatever their state."""
        return self._less(self._learned_terms, frames)

    def features(self, frames: Iterable[Frame]) -> Iterator[Tensor]:
        """Each frame's invariant features, from the first member."""
        for batch in in_batches(frames):
            features = torch.tensor(self.observe(self._structures(batch))[0][1]).float()
            yield from features.split([len(frame) for frame in batch])

    @property
    def _learned_terms(self) -> list[TermEvaluator]:
        """The wall gives way to any label that is learned."""
        return [term for term in self._terms if not isinstance(term, WallEvaluator)]

    def _less(self, terms: Sequence[TermEvaluator], frames: Sequence[Frame]) -> list[Frame]:
        return [
            frame.less(said.energy, said.forces, said.stress)
            for frame in frames
            for said in self._predictions(
                terms, frame.pairs(self.model.shape.cutoff), [frame.atoms]
            )
        ]

    def _structures(self, frames: Sequence[Frame]) -> list[Pairs]:
        for frame in frames:
            with naming(frame.origin):
                self.model.check_structure(frame.atoms)
        return [frame.pairs(self.model.shape.cutoff) for frame in frames]

    def _predictions(
        self, terms: Sequence[TermEvaluator], pairs: Pairs, structures: Sequence[Atoms]
    ) -> list[Prediction]:
        sizes = list(map(len, structures))
        by_term = [term.contributions(pairs, sizes) for term in terms]
        return [
            summed([each for each in own if each], atoms, self.model, self._bound_factor)
            for atoms, *own in zip(structures, *by_term, strict=True)
        ]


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
