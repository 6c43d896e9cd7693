"""The Coulomb term's share of a prediction."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from ase import Atoms

from nnp_uq.backends.contribution import Batch, Contribution, rows_of
from nnp_uq.backends.coulomb.charges import Transfers, ionic_charges
from nnp_uq.backends.coulomb.field import Field
from nnp_uq.backends.coulomb.separation import FADING, charge_errors, hiddenness, roots_of
from nnp_uq.backends.inference import ENERGY, FORCES, VIRIAL
from nnp_uq.data.pairs import Pairs
from nnp_uq.model.coulomb import Coulomb
from nnp_uq.model.fragments import FORCE_PER_CHARGE

# A fragment's charge is known if it is within this many e of a label's. An error in it costs about
# this many eV for each e.
_KNOWN, _ENERGY_PER_CHARGE = 0.05, 3.0


class CoulombEvaluator:
    def __init__(self, term: Coulomb, dtype: Any = "float32") -> None:
        self._term, self._field = term, Field(dtype)

    def use(self, term: Coulomb) -> None:
        self._term = term

    def contributions(self, batch: Batch) -> list[Contribution | None]:
        term, (pairs, structures, shares_virial, features) = self._term, batch
        table, charges, transfers = self.table(pairs, structures, shares_virial)
        errors = self._charge_errors(pairs, spans := rows_of(structures), charges)
        if not (term.readout is None or features is None or all(a.pbc.any() for a in structures)):
            features = np.ascontiguousarray(features, np.float32)
            moved = (transfers or Transfers(term, pairs)).read_out(features)
            for atoms, rows in zip(structures, spans, strict=True):
                charges[rows] += moved[rows] * (not atoms.pbc.any())
        found: list[Contribution | None] = []
        for atoms, rows in zip(structures, spans, strict=True):
            if not (term.acts_on(len(atoms)) or errors[rows].any()):
                found.append(None)
                continue
            epistemic = uncertainty(term, table[rows], errors[rows], len(atoms))
            worst = float(errors[rows].max())
            found.append(
                Contribution(
                    table[rows] if term.is_determined else 0 * table[rows],
                    epistemic,
                    np.zeros(len(atoms)),
                    _ENERGY_PER_CHARGE * worst,
                    is_familiar=worst < _KNOWN,
                    charges=charges[rows] if term.is_determined else None,
                    is_taught=False,
                    shares_virial=shares_virial or not (term.is_determined and atoms.pbc.any()),
                )
            )
        return found

    def table(
        self, pairs: Pairs, structures: Sequence[Atoms], shares_virial: bool = False
    ) -> tuple[np.ndarray, np.ndarray, Transfers | None]:
        """And the charges, as the rest of the model sees them, with their transfers."""
        term, size, excess = self._term, len(pairs.numbers), pairs.excess_charges
        table = np.zeros((size, VIRIAL.stop))
        if not any(term.acts_on(len(atoms)) for atoms in structures):
            return table, excess, None
        (charges, transfers), potentials = _charges(term, pairs, structures), np.empty(size)
        for atoms, rows in zip(structures, rows_of(structures), strict=True):
            periodic = atoms.cell.array[atoms.pbc]
            potentials[rows] = self._field.potentials(
                atoms.positions, charges[rows], periodic, table[rows], 0, shares_virial
            )
        if transfers:
            transfers.pull(potentials, table)
        table[:, ENERGY] = charges * potentials / 2
        return table, charges if term.is_determined else excess, transfers

    def _charge_errors(self, pairs: Pairs, spans: list[slice], charges: np.ndarray) -> np.ndarray:
        term, errors = self._term, np.zeros(len(charges))
        roots = roots_of(pairs, term.cutoff - FADING)
        if broken := [rows for rows in spans if roots[rows].max() > rows.start]:
            hidden = hiddenness(pairs, roots, term.cutoff, len(roots))[roots]
            for rows in broken:
                own = pairs.numbers[rows], charges[rows], roots[rows], hidden[rows]
                errors[rows] = charge_errors(term, *own)
        return errors


def _charges(
    term: Coulomb, pairs: Pairs, structures: Sequence[Atoms]
) -> tuple[np.ndarray, Transfers | None]:
    transfers, excess = Transfers(term, pairs) if term.has_transfers else None, pairs.excess_charges
    charges = transfers.charges() if transfers else np.zeros(len(excess))
    for rows in rows_of(structures):
        charges[rows] += ionic_charges(term, pairs.numbers[rows], excess[rows.start])
    return charges, transfers


def uncertainty(term: Coulomb, table: np.ndarray, errors: np.ndarray, atoms: int) -> np.ndarray:
    """Up to the labels' size the network makes up for wrong charges, and is calibrated so."""
    if atoms <= term.largest:
        return FORCE_PER_CHARGE * errors
    forces = np.sqrt(np.mean(table[:, FORCES] ** 2, 1))
    return np.hypot(term.relative_error * forces, FORCE_PER_CHARGE * errors)
