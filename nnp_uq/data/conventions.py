"""Charge, spin, masses, velocities and occupancies, under the keys that other programs use."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np
from ase import Atoms, units
from ase.data import atomic_masses

from nnp_uq.data.source import Source
from nnp_uq.data.state import STATE_KEYS, State, declare
from nnp_uq.errors import InputError

# An occupancy that is this close to 1 is 1, rounded.
FULL_OCCUPANCY = 0.99
_FOLDED_KEYS = {*STATE_KEYS, "config_type", "occupancy"}
_MASSES, _VELOCITIES = ("mass", "masses"), ("vel", "velo", "velocity", "velocities")
# No isotope is this many times heavier than its element: QUIP's unit of mass is 104 times smaller.
_HEAVIEST = 20
# Tables of standard masses differ by less than this share.
_SAME_MASS = 0.01
# In K. Å/ps taken for Å/fs makes 1 K look like ten times this.
_HOTTEST = 1e5


def adopt_conventions(atoms: Atoms, source: Source) -> None:
    """Afterwards `info` has `charge` and `spin` if anything, and ASE has masses and momenta."""
    info = atoms.info
    if (key := source.settings.multiplicity_key) in info:
        info["multiplicity"] = info.pop(key)
    for key, folded in _folded(tuple(info)).items():
        if key != folded and not np.array_equal(info.setdefault(folded, info[key]), info.pop(key)):
            raise InputError(f"{key} and {folded} contradict each other")
    if not info.keys().isdisjoint(STATE_KEYS):
        _adopt_state(atoms, source)
    if isinstance(info.get("occupancy"), Mapping):
        _check_ordered(info["occupancy"])
    if columns := _motion_columns(tuple(atoms.arrays)):
        _adopt_motion(atoms, columns, source)


def adopt_isotopes(atoms: Atoms, masses: Sequence[float] | np.ndarray, source: Source) -> None:
    """From a program whose static runs take any number as a mass, and are often given 1."""
    given, usual = np.asarray(masses, float), atomic_masses[atoms.numbers]
    differs = ~np.isclose(given, usual, rtol=_SAME_MASS, atol=0)
    # From ³He to ⁴⁸Ca, and hydrogen's two.
    is_isotope = (given > 0.75 * usual) & (given < np.where(atoms.numbers == 1, 3.1, 1.25 * usual))
    if (differs & ~is_isotope).any():
        source.note("some of its masses are those of no isotope, and the elements' own are used")
    if (differs & is_isotope).any():
        atoms.set_masses(np.where(differs & is_isotope, given, usual))
        source.note("some of its masses are those of isotopes, and dynamics will use them")


@lru_cache(maxsize=256)
def _folded(keys: tuple[str, ...]) -> dict[str, str]:
    folded = {key: str(key).lower().replace("-", "_") for key in keys}
    return {key: name for key, name in folded.items() if name in _FOLDED_KEYS}


def _adopt_state(atoms: Atoms, source: Source) -> None:
    is_bare = "spin" in atoms.info
    declare(atoms, State())
    charge, spin = atoms.info.get("charge", 0), atoms.info.get("spin")
    is_molecule = not atoms.pbc.any()
    if is_bare and spin and is_molecule and (atoms.numbers.sum() - charge - spin) % 2:
        source.note(
            "its spin does not fit its number of electrons. Here spin is N↑ − N↓: "
            "if it is a multiplicity, give --multiplicity-key spin"
        )


def _check_ordered(sites: Mapping[str, object]) -> None:
    for site in sites.values():
        if not isinstance(site, Mapping):
            continue
        shares = {name: share for name, share in site.items() if isinstance(share, int | float)}
        if len(site) > 1 or any(share < FULL_OCCUPANCY for share in shares.values()):
            fault = "elements share a site" if len(site) > 1 else "a site is partly occupied"
            found = ", ".join(f"{name} {share}" for name, share in site.items())
            raise InputError(
                f"{fault} (occupancy {found}), and a calculation needs whole atoms: "
                "build an ordered supercell, and save it without occupancies"
            )


@lru_cache(maxsize=256)
def _motion_columns(names: tuple[str, ...]) -> list[str]:
    """Masses first, since momenta depend on them."""
    wanted = [name for name in names if name.lower() in _MASSES and "masses" not in names]
    return wanted + [n for n in names if n.lower() in _VELOCITIES and "momenta" not in names]


def _adopt_motion(atoms: Atoms, columns: list[str], source: Source) -> None:
    for name in columns:
        values, is_mass = atoms.arrays[name], name.lower() in _MASSES
        shape = (len(atoms),) if is_mass else (len(atoms), 3)
        if values.shape != shape or values.dtype.kind not in "if" or not np.isfinite(values).all():
            source.note(f"its column {name!r} is not used: it is not {len(shape) * 2 - 1} numbers")
        elif is_mass:
            if np.all((values > 0) & (values < _HEAVIEST * atomic_masses[atoms.numbers])):
                atoms.set_masses(values)
            else:
                source.note(f"its column {name!r} is not used: these are no atomic mass units")
        else:
            momenta = values / units.fs * atoms.get_masses()[:, None]
            if np.mean(momenta * values / units.fs) / units.kB < _HOTTEST:
                atoms.set_momenta(momenta, apply_constraint=False)
                source.note(f"assuming that its column {name!r} is in Å/fs")
            else:
                source.note(f"its column {name!r} is not used: these are no velocities in Å/fs")
