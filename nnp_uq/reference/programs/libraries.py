"""Calculators that work in this process's memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ase import Atoms
from ase.calculators import emt

from nnp_uq.data.level import check_room_for_solvent
from nnp_uq.data.state import State
from nnp_uq.errors import InputError
from nnp_uq.reference.dft.systems import build_system, electronic_state
from nnp_uq.reference.programs.base import Program, check_electrons
from nnp_uq.reference.programs.xtb_solvents import check_solvation

_MOST_FOR_PYSCF = 500  # atoms
# By default Broyden's mixer remembers every cycle, which is slow and stalls it.
_CAREFUL_XTB = {"mixer_damping": 0.1, "max_iterations": 1000, "mixer_memory": 5}


class Library(Program):
    has_all_in_parameters = True
    writes_files = hears_moments = False


class Emt(Library):
    def completed(self, state: State, atoms: Atoms) -> State:
        if any(state):
            raise InputError(f"EMT has no electrons, and cannot take {state}")
        return state

    def check(self, atoms: Atoms, state: State) -> None:
        if missing := set(atoms.get_chemical_symbols()) - set(emt.parameters):
            raise InputError(f"EMT has no parameters for {', '.join(sorted(missing))}")


class PySCF(Library):
    holds_orbitals = True
    spin_offset = 0

    def settings(self, atoms: Atoms) -> dict[str, Any]:
        return dict(self.calculator.level(atoms))

    def own_state(self) -> State:
        return State(self.calculator.settings.charge, self.calculator.settings.spin)

    def completed(self, state: State, atoms: Atoms) -> State:
        return state.otherwise(State(0, 0))

    def check(self, atoms: Atoms, state: State) -> None:
        settings = self.calculator.settings
        if len(atoms) > _MOST_FOR_PYSCF:
            raise InputError(
                f"{len(atoms)} atoms are too many for PySCF, which would take days for a label: "
                "let it see regions of them, as with --region-atoms 30"
            )
        if electronic_state(settings, atoms) != self.own_state().otherwise(state):
            raise InputError(f"another part of the reference has {state}: give PySCF that too")
        build_system(settings, atoms)


class Xtb(Library):
    holds_orbitals = is_retried = hears_state = True

    def settings(self, atoms: Atoms) -> dict[str, Any]:
        return {k: v for k, v in self.parameters.items() if k not in ("charge", "multiplicity")}

    def completed(self, state: State, atoms: Atoms) -> State:
        totals = atoms.get_initial_charges().sum(), abs(atoms.get_initial_magnetic_moments().sum())
        return state.otherwise(State(*map(round, totals)))

    def check(self, atoms: Atoms, state: State) -> None:
        if (solvation := self.parameters.get("solvation")) is not None:
            check_room_for_solvent(atoms)
            check_solvation(self.parameters["method"], solvation)
        if 0 < atoms.pbc.sum() < 3:
            raise InputError(
                "xtb would take this cell as periodic in all three directions: give a slab or "
                "a wire vacuum, and set pbc to True"
            )
        if not atoms.pbc.any():
            check_electrons(atoms, self.own_state().otherwise(state))

    @contextmanager
    def prepared(self, atoms: Atoms, state: State, careful: bool) -> Iterator[None]:
        charge, spin = self.own_state().otherwise(state)
        ours = {"charge": charge, "multiplicity": None if spin is None else spin + 1}
        with self._with_parameters(**ours, **(_CAREFUL_XTB if careful else {})):
            yield
