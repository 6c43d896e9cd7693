"""Which electronic state each composition has. The network sees neither charge nor spin, so it
can hold one state of each."""

from collections.abc import Iterable, Mapping

import numpy as np
from ase import Atoms
from ase.data import chemical_symbols

from nnp_uq.data.frames import Frame, naming
from nnp_uq.data.level import Level
from nnp_uq.data.state import STATE_KEYS, State, declare, declared_state, implied_state
from nnp_uq.errors import InputError

States = Mapping[str, State]  # by formula


def formula_of(numbers: np.ndarray) -> str:
    counts = np.bincount(numbers)
    parts = sorted((chemical_symbols[number], counts[number]) for number in counts.nonzero()[0])
    return "".join(f"{symbol}{count if count > 1 else ''}" for symbol, count in parts)


def own_state(atoms: Atoms) -> State:
    return declared_state(atoms).otherwise(implied_state(atoms))


def declarations(atoms: Atoms) -> tuple[object, ...]:
    """All that can declare a state. ASE's cache of results sees none of it."""
    initial = (atoms.arrays.get(name) for name in ("initial_magmoms", "initial_charges"))
    keys = [repr(atoms.info[key]) if key in atoms.info else None for key in STATE_KEYS]
    return (*keys, *(None if values is None else values.tobytes() for values in initial))


def is_same_state(known: State, other: State) -> bool:
    """A charge that was not given is none. A spin that was not given may be any."""
    spins = {known.spin, other.spin} - {None}
    return (known.charge or 0) == (other.charge or 0) and len(spins) < 2


def check_one_state(states: States, formula: str, state: State, holder: str) -> None:
    if formula in states and not is_same_state(states[formula], state):
        raise InputError(
            f"two states of one composition cannot be mixed: {holder} has {formula} with "
            f"{states[formula]}, and this has {state}. The network sees only elements and "
            "positions, so each state needs labels and a model of its own"
        )


def with_states_of(frames: Iterable[Frame], earlier: States, holder: str) -> dict[str, State]:
    states = dict(earlier)
    for frame in frames:
        with naming(frame.origin):
            formula, state = formula_of(frame.atoms.numbers), own_state(frame.atoms)
            check_one_state(states, formula, state, holder)
        states[formula] = state.otherwise(states.get(formula, State()))
    return states


def complete_states(frames: Iterable[Frame], states: States) -> None:
    """Let each frame declare its composition's state, where it has said nothing itself."""
    for frame in frames:
        known = states.get(formula_of(frame.atoms.numbers), State())
        declare(frame.atoms, declared_state(frame.atoms).otherwise(known))


def has_state(states: States, numbers: np.ndarray, state: State) -> bool:
    """Whether the labels were in this state: those of its composition, or else any."""
    own = states.get(formula_of(numbers))
    return any(
        is_same_state(known, state.otherwise(known))
        # Labels that give no spin are taken to have the lowest.
        and (known.spin is not None or (state.spin or 0) < 2)
        for known in ([own] if own is not None else set(states.values()) or [State()])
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
