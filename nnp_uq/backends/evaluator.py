"""Evaluating a model on a chosen back end, device and precision."""

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, cast, get_args

import numpy as np
import torch
from ase import Atoms
from torch import Tensor

from nnp_uq.backends.contribution import Batch, Contribution
from nnp_uq.backends.hardware import choose_device
from nnp_uq.backends.inference import ENERGY, FORCES
from nnp_uq.backends.prediction import Prediction, stresses_of, summed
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

    def predict(self, atoms: Atoms, shares_virial: bool = False) -> Prediction:
        self.model.check_structure(atoms)
        return self.predict_known(atoms, None, shares_virial)

    def predict_known(
        self, atoms: Atoms, charge: int | None = None, shares_virial: bool = False
    ) -> Prediction:
        """For a caller who has seen to it that the model knows the elements and the state.

        If it `shares_virial`, the prediction has each atom's stress, whatever that costs.
        """
        charge = self.model.charge_of(atoms) if charge is None else charge
        pairs = self._network.pairs(atoms).charged(charge)
        (terms,) = _contributions(self._terms, pairs, [atoms], self._network, shares_virial)
        return summed(terms, atoms, charge, self.model, self._bound_factor)

    def predict_frames(self, frames: Iterable[Frame]) -> Iterator[Prediction]:
        for batch in in_batches(frames):
            pairs, structures = joined(self._structures(batch)), [frame.atoms for frame in batch]
            found = _contributions(self._terms, pairs, structures, self._network)
            for atoms, terms in zip(structures, found, strict=True):
                charge = self.model.charge_of(atoms)
                yield summed(terms, atoms, charge, self.model, self._bound_factor)

    def targets(self, frames: Sequence[Frame]) -> Sequence[Frame]:
        """What the other terms leave of the labels, for the first to learn."""
        if self.model.base is None and not self.model.has_charges:
            return frames
        return self._less(self._learned_terms[1:], frames)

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
        left, cutoff = [], self.model.shape.cutoff
        for batch in in_batches(frames):
            pairs = joined([frame.pairs(cutoff).charged(frame.charge) for frame in batch])
            found = _contributions(terms, pairs, [frame.atoms for frame in batch])
            for frame, own in zip(batch, found, strict=True):
                table = np.sum([each.table for each in own], 0)
                stresses = stresses_of(table, frame.atoms)
                stress = None if stresses is None else stresses.sum(0)
                left.append(frame.less(float(table[:, ENERGY].sum()), table[:, FORCES], stress))
        return left

    def _structures(self, frames: Sequence[Frame]) -> list[Pairs]:
        model, structures = self.model, []
        for frame in frames:
            with naming(frame.origin):
                model.check_structure(frame.atoms)
                charge = model.charge_of(frame.atoms)
            structures.append(frame.pairs(model.shape.cutoff).charged(charge))
        return structures


def _contributions(
    terms: Sequence[TermEvaluator],
    pairs: Pairs,
    structures: Sequence[Atoms],
    learner: NetworkEvaluator | None = None,
    shares_virial: bool = False,
) -> list[list[Contribution]]:
    batch, by_term = Batch(pairs, structures, shares_virial), []
    for term in terms:
        by_term.append(term.contributions(batch))
        if term is learner:
            batch = Batch(pairs, structures, shares_virial, learner.features)
    return [[each for each in own if each] for own in zip(*by_term, strict=True)]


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
