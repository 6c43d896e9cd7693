"""Evaluating each kind of term that a model is the sum of."""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import torch
from ase import Atoms

from nnp_uq.backends.autograd import Autograd
from nnp_uq.backends.contribution import Batch, Contribution, rows_of
from nnp_uq.backends.inference import ENERGY, FORCES, LAW, VIRIAL
from nnp_uq.backends.native.choice import kernels_for
from nnp_uq.backends.programs import BackendName
from nnp_uq.data.pairs import Pairs
from nnp_uq.model.coulomb import Coulomb
from nnp_uq.model.drift import Drift
from nnp_uq.model.network_term import NetworkTerm
from nnp_uq.model.offsets import CHARGE
from nnp_uq.model.reported import Reported
from nnp_uq.model.wall import Contacts, Wall

if TYPE_CHECKING:
    from nnp_uq.backends.native.backend import Native


class TermEvaluator(Protocol):
    def use(self, term: Any) -> None:
        """Take another term of the same kind."""

    def contributions(self, batch: Batch) -> Sequence[Contribution | None]:
        """For each of its structures. None where the term adds nothing."""


class NetworkEvaluator:
    def __init__(
        self, term: NetworkTerm, backend: BackendName, dtype: Any, device: torch.device
    ) -> None:
        self._term, self._drift = term, Drift(term.members[0])
        self._native = kernels_for(term.shape, backend, dtype, device, self._load_native)
        self._autograd = Autograd(term.shape, "eager" if self._native else backend, dtype, device)
        self._backend.use(term.members)

    @property
    def backend_name(self) -> str:
        return self._backend.name

    def use(self, term: NetworkTerm) -> None:
        """Nothing is compiled again."""
        assert term.shape == self._term.shape
        earlier, self._term = self._term, term
        if term.members is not earlier.members:
            self._backend.use(term.members)
            self._drift = Drift(term.members[0])

    def pairs(self, atoms: Atoms) -> Pairs:
        return self._backend.pairs(atoms)

    def observe(self, structures: Sequence[Pairs]) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each member's table of atoms, and its features until the next call."""
        started = time.perf_counter()
        observed = self._backend.observe(structures)
        if self._native and not self._native.loaded:
            self._native.spend(time.perf_counter() - started)
        return observed

    def contributions(self, batch: Batch) -> list[Contribution]:
        term, pairs, structures = self._term, batch.pairs, batch.structures
        tables, features = zip(*self.observe([pairs]), strict=True)
        self.features = features[0]  # until the next call
        laws, forces = [each[:, LAW].T for each in tables], [each[:, FORCES] for each in tables]
        law = term.reported(pairs, laws, forces)
        table = (tables[0] if len(tables) == 1 else np.mean(tables, 0))[:, : VIRIAL.stop]
        table[:, ENERGY] += term.offsets.energies[pairs.numbers]
        if pairs.excess is not None:
            table[:, ENERGY] += term.offsets.energies[CHARGE] * pairs.excess
        found = []
        for rows in rows_of(structures):
            own = law if len(structures) == 1 else Reported(*(values[rows] for values in law))
            drift = self._drift(numbers := pairs.numbers[rows], features[0][rows])
            deviation = term.calibration.total_deviation(numbers, own.epistemic, drift)
            deviation = max(deviation, term.offsets.misfit * len(numbers) ** 0.5)
            is_familiar = term.calibration.covers(own.epistemic, drift)
            deviations = own.epistemic, own.aleatoric, deviation
            found.append(Contribution(table[rows], *deviations, is_familiar, own, drift))
        return found

    @property
    def _backend(self) -> "Native | Autograd":
        return (self._native and self._native.loaded) or self._autograd

    def _load_native(self) -> "Native":
        from nnp_uq.backends.native.backend import Native  # Numba is slow to import.

        return Native(self._term.members)


class WallEvaluator:
    def __init__(self, term: Wall, *hardware: Any) -> None:
        self._term = term

    def use(self, term: Wall) -> None:
        self._term = term

    def contributions(self, batch: Batch) -> list[Contribution | None]:
        pairs, structures = batch.pairs, batch.structures
        if (contacts := self._term.contacts(pairs)) is None:
            return [None] * len(structures)
        first, second, vectors, energies, slopes = contacts
        turned = Contacts(second, first, -vectors, energies, -slopes)
        both_ways = Contacts(*map(np.concatenate, zip(contacts, turned, strict=True)))
        table, epistemic = wall_table(both_ways, len(pairs.numbers))
        return [
            Contribution(table[rows], own, 0 * own, table[rows, ENERGY].sum(), is_familiar=False)
            if (own := epistemic[rows]).any()
            else None
            for rows in rows_of(structures)
        ]


def wall_table(edges: Contacts, atoms: int) -> tuple[np.ndarray, np.ndarray]:
    """And the atoms' uncertainties. Each contact is listed from both of its ends."""
    first, _, vectors, energies, slopes = edges
    virials = (vectors[:, :, None] * slopes[:, None]).reshape(-1, 9)
    table = np.zeros((atoms, VIRIAL.stop))
    np.add.at(table, first, np.column_stack([energies / 2, slopes, virials / 2]))
    return table, np.sqrt(np.bincount(first, np.mean(slopes**2, 1), atoms))


def _coulomb_evaluator(term: Coulomb, backend: str, dtype: Any, device: Any) -> TermEvaluator:
    from nnp_uq.backends.coulomb.evaluator import CoulombEvaluator  # Numba is slow to import.

    return CoulombEvaluator(term, dtype)


EVALUATORS: dict[type, Any] = {
    NetworkTerm: NetworkEvaluator,
    Coulomb: _coulomb_evaluator,
    Wall: WallEvaluator,
}
