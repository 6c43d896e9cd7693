"""What can be known of any ASE calculator. Its subclasses know one program each."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from numbers import Real
from typing import Any

from ase import Atoms

from nnp_uq.data.state import State, implied_state
from nnp_uq.errors import InputError
from nnp_uq.reference.commands import anchored, mpi_ranks

# The attribute in which a calculator is marked as reading `atoms.info`, and what its spin there
# exceeds the number of unpaired electrons by.
READS_SPIN_AS = "nnp_uq_reads_spin_as"
SPIN_OFFSETS = {"unpaired": 0, "multiplicity": 1}


class Program:
    has_all_in_parameters = False  # Nothing else decides its results.
    writes_files = True
    holds_orbitals = False  # in this process's memory
    needs_cell = False
    is_retried = False  # with `careful` settings

    def __init__(self, calculator: Any) -> None:
        self.calculator = calculator

    @property
    def name(self) -> str:
        return type(self.calculator).__name__

    @property
    def parameters(self) -> dict[str, Any]:
        given: Any = getattr(self.calculator, "parameters", None)
        if isinstance(given, Mapping):
            return dict(given)
        return dict(given.todict()) if hasattr(given, "todict") else {}

    def settings(self, atoms: Atoms) -> dict[str, Any]:
        """Those that could belong to its level of theory."""
        return self.parameters

    @property
    def hears_state(self) -> bool:
        """Whether a structure's charge and spin are known to reach it."""
        return self.spin_offset is not None

    @property
    def spin_offset(self) -> int | None:
        """None unless it reads the charge and spin from `atoms.info`."""
        return SPIN_OFFSETS.get(getattr(self.calculator, READS_SPIN_AS, ""))

    @property
    def hears_moments(self) -> bool:
        """ASE hands initial moments to the programs that it drives, as their first guess."""
        return type(self.calculator).__module__.startswith(("ase.", "gpaw."))

    def own_state(self) -> State:
        given = self.parameters
        multiplicity = whole(given.get("multiplicity") or given.get("mult"))
        return State(whole(given.get("charge")), multiplicity and multiplicity - 1)

    def completed(self, state: State, atoms: Atoms) -> State:
        """With what it assumes where nothing is given."""
        if not hasattr(self.calculator, READS_SPIN_AS):
            return state
        return state.otherwise(implied_state(atoms)).otherwise(State(0, 0))

    def check(self, atoms: Atoms, state: State) -> None:
        """Refuse a structure or setting for which its result would be no label."""
        if hasattr(self.calculator, READS_SPIN_AS) and not atoms.pbc.any():
            check_electrons(atoms, state)

    @property
    def ranks(self) -> int:
        """The MPI processes that it starts."""
        return mpi_ranks(self._command())

    @property
    def gives_stress(self) -> bool:
        return "stress" in getattr(self.calculator, "implemented_properties", ())

    @property
    def has_converged(self) -> bool:
        return getattr(self.calculator, "converged", None) is not False

    def forget(self) -> None:
        """ASE's cache would answer a repeated question, whatever but the geometry has changed."""
        if callable(reset := getattr(self.calculator, "reset", None)):
            reset()
        with suppress(AttributeError):  # Some calculators derive them.
            self.calculator.results, self.calculator.atoms = {}, None

    def release(self) -> None:
        """End any process that it keeps between calls."""

    @contextmanager
    def prepared(self, atoms: Atoms, state: State, careful: bool) -> Iterator[None]:
        """Set up for one label in a folder below its `directory`, and then as it was."""
        profile = getattr(self.calculator, "profile", None)
        if not isinstance(command := getattr(profile, "command", None), str):
            yield
            return
        with swapped(profile, "command", anchored(command, self.calculator.directory)):
            yield

    def _command(self) -> str:
        profile = getattr(self.calculator, "profile", None)
        return str(getattr(profile, "command", None) or getattr(self.calculator, "command", ""))

    @contextmanager
    def _with_parameters(self, **changes: Any) -> Iterator[None]:
        own = self.calculator.parameters
        try:
            with swapped(self.calculator, "parameters", type(own)({**own, **changes})):
                yield
        finally:
            self.calculator.atoms = None  # Or its cache would answer for the user's parameters.


@contextmanager
def swapped(owner: Any, name: str, value: Any) -> Iterator[None]:
    earlier = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, earlier)


def whole(value: Any) -> int | None:
    return round(float(value)) if isinstance(value, Real) else None


def check_electrons(atoms: Atoms, state: State) -> None:
    charge, spin = state.charge or 0, state.spin or 0
    if (atoms.numbers.sum() - charge - spin) % 2:
        raise InputError(
            f"charge {charge} and spin {spin} do not fit {atoms.get_chemical_formula()}"
            ". Spin is the number of unpaired electrons, not the multiplicity"
        )
