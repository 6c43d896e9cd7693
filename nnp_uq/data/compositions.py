"""Which electronic states each composition has. The network sees the charge but not the spin, so
it can hold one spin for each charge."""

from collections.abc import Container, Iterable, Mapping, Sequence

import numpy as np
from ase import Atoms
from ase.data import chemical_symbols

from nnp_uq.data.frames import Frame, naming
from nnp_uq.data.level import Level
from nnp_uq.data.state import STATE_KEYS, State, declare, declared_state, own_state
from nnp_uq.errors import InputError

States = Mapping[str, tuple[State, ...]]  # by formula, one for each charge


_INITIAL = ("initial_magmoms", "initial_charges")


def formula_of(numbers: np.ndarray) -> str:
    counts = np.bincount(numbers)
    parts = sorted((chemical_symbols[number], counts[number]) for number in counts.nonzero()[0])
    return "".join(f"{symbol}{count if count > 1 else ''}" for symbol, count in parts)


def declarations(atoms: Atoms) -> tuple[object, ...]:
    """All that can declare a state. ASE's cache of results sees none of it."""
    info, arrays = atoms.info, atoms.arrays
    return (
        *[(key, repr(info[key])) for key in STATE_KEYS if key in info],
        *[(name, arrays[name].tobytes()) for name in _INITIAL if name in arrays],
    )


def _of_charge(known: Sequence[State], charge: int | None) -> State:
    """A label that gives no charge has none."""
    return next((each for each in known if (each.charge or 0) == (charge or 0)), State())


def check_one_spin(states: States, formula: str, state: State, holder: str) -> None:
    """A spin that was not given may be any."""
    known = _of_charge(states.get(formula, ()), state.charge)
    if len({known.spin, state.spin} - {None}) > 1:
        raise InputError(
            f"two spins of one composition and charge cannot be mixed: {holder} has {formula} "
            f"with {known}, and this has {state}. The network does not see the spin, so each "
            "needs labels and a model of its own"
        )


def including(known: Sequence[State], state: State) -> tuple[State, ...]:
    others = [each for each in known if (each.charge or 0) != (state.charge or 0)]
    together = [*others, state.otherwise(_of_charge(known, state.charge))]
    return tuple(sorted(together, key=lambda each: each.charge or 0))


def with_states_of(frames: Iterable[Frame], earlier: States, holder: str) -> States:
    states = dict(earlier)
    for frame in frames:
        with naming(frame.origin):
            formula, state = formula_of(frame.atoms.numbers), own_state(frame.atoms)
            check_one_spin(states, formula, state, holder)
        states[formula] = including(states.get(formula, ()), state)
    return states


def without(states: States, gone: Container[tuple[str, int]]) -> States:
    """Those formulas in those charges."""
    left = {
        formula: tuple(each for each in own if (formula, each.charge or 0) not in gone)
        for formula, own in states.items()
    }
    return {formula: own for formula, own in left.items() if own}


def complete_states(frames: Iterable[Frame], states: States) -> None:
    """Let each frame declare its composition's state, where it has said nothing itself."""
    for frame in frames:
        known, own = states.get(formula_of(frame.atoms.numbers), ()), declared_state(frame.atoms)
        is_plain = len(known) == 1 and own.charge is None
        declare(frame.atoms, own.otherwise(known[0] if is_plain else _of_charge(known, own.charge)))


def states_for(states: States, numbers: np.ndarray) -> set[State]:
    """Those of the labels of this composition, or else of all."""
    own = states.get(formula_of(numbers))
    return set(own or (state for each in states.values() for state in each)) or {State()}


def has_state(known: Iterable[State], state: State) -> bool:
    """Labels that give no spin are taken to have the lowest."""
    return any(
        state.charge in (None, each.charge or 0)
        and (state.spin in (None, each.spin) or (each.spin is None and (state.spin or 0) < 2))
        for each in known
    )


def state_in_format_1(level: Level | None) -> State:
    """That format kept it in the level of theory, as the reference's parameters had it."""
    if level is None:
        return State()
    charge, multiplicity = level.get("charge"), level.get("multiplicity") or level.get("mult")
    spin = level.get("spin") if level.get("program") == "pyscf" else None
    return State(
        round(charge) if isinstance(charge, int | float) else 0,
        multiplicity - 1 if isinstance(multiplicity, int) else spin,
    )
