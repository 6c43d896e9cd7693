"""From ASE's atoms to PySCF's molecule or cell, refusing what it would get wrong."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from ase import Atoms, units

from nnp_uq import allocation
from nnp_uq.data.level import check_room_for_solvent
from nnp_uq.data.pairs import check_computable
from nnp_uq.data.state import State, declared_state
from nnp_uq.errors import InputError
from nnp_uq.reference.dft.cores import check_cores, core_potentials
from nnp_uq.reference.dft.settings import PERIODIC, PySCFSettings

# Complex numbers on the grid: each orbital with its gradient, and each atom's potential with its.
_BYTES_PER_GRID_VALUE = 4 * 16
# The functionals that have potentials of their own. Other GGAs borrow those of PBE.
_GTH_FOR = {"blyp": "gth-blyp", "bp86": "gth-bp", "olyp": "gth-olyp"}
_ELSEWHERE = "For larger systems, name any other ASE calculator as the reference"


def electronic_state(settings: PySCFSettings, atoms: Atoms) -> tuple[int, int]:
    """Charge and spin."""
    charge, spin = State(settings.charge, settings.spin).otherwise(declared_state(atoms))
    return charge or 0, spin or 0


def build_system(settings: PySCFSettings, atoms: Atoms) -> Any:
    check_computable(atoms)
    if settings.solvent:
        check_room_for_solvent(atoms)
    system = _cell(settings, atoms) if atoms.pbc.any() else _molecule(settings, atoms)
    _check_not_implied(settings, atoms)
    return system


def pseudopotentials(settings: PySCFSettings) -> str | dict[str, str]:
    from pyscf.dft import libxc

    if settings.pseudo:
        return settings.pseudo
    if libxc.is_lda(settings.xc):
        return "gth-pade"
    functional = libxc.parse_xc(settings.xc)
    own = (name for xc, name in _GTH_FOR.items() if libxc.parse_xc(xc) == functional)
    return next(own, "gth-pbe")


def _molecule(settings: PySCFSettings, atoms: Atoms) -> Any:
    from pyscf import gto

    if given := sorted(name for name in PERIODIC if getattr(settings, name) is not None):
        raise InputError(f"{given[0]} is for periodic cells, and this structure is a molecule")
    ecp = core_potentials(settings, atoms.get_chemical_symbols())
    molecule = _with_basis(gto.M, settings, atoms, ecp=ecp)
    check_cores(settings, molecule)
    charge, spin = electronic_state(settings, atoms)
    _check_electrons(atoms, molecule.nelectron - charge, charge, spin)
    return molecule.set(charge=charge, spin=spin).build()


def _cell(settings: PySCFSettings, atoms: Atoms) -> Any:
    from pyscf.pbc import gto

    _check_periodic_method(settings, atoms)
    lattice = atoms.cell.array / units.Bohr
    options = {"a": lattice, "pseudo": pseudopotentials(settings), "ke_cutoff": settings.ke_cutoff}
    cell = _with_basis(gto.M, settings, atoms, **options)
    charge, spin = electronic_state(settings, atoms)
    if charge:
        raise InputError("a periodic cell must be neutral")
    if spin or not settings.smearing:
        _check_electrons(atoms, cell.nelectron, charge, spin)
    points = math.prod(int(size) for size in cell.mesh)
    values = cell.nao * math.prod(settings.with_mesh_for(atoms).kpts or ()) + cell.natm
    if (needed := points * values * _BYTES_PER_GRID_VALUE) > allocation.memory():
        raise InputError(
            f"the cell is too large for PySCF: {cell.nao} orbitals on {points} grid points need "
            f"about {needed / 1e9:.0f} GB of memory, and {allocation.memory() / 1e9:.0f} GB are at "
            f"hand. Lower ke_cutoff, kpts or the basis. {_ELSEWHERE}"
        )
    return cell


def _check_periodic_method(settings: PySCFSettings, atoms: Atoms) -> None:
    from pyscf.dft import libxc
    from pyscf.scf import dispersion

    names = [settings.basis] if isinstance(settings.basis, str) else settings.basis.values()
    if settings.pseudo is None and not all("gth" in name.lower() for name in names):
        raise InputError(
            "this structure is periodic, which needs a GTH basis such as gth-dzvp. "
            'If it is a molecule in a box, set pbc to False (pbc="F F F" in a file)'
        )
    if not atoms.pbc.all():
        raise InputError(
            "PySCF needs a cell that is periodic in all three directions: give a slab vacuum, "
            "and set pbc to True"
        )
    if settings.dispersion or dispersion.parse_dft(settings.xc)[2] or settings.broken_symmetry:
        raise InputError("dispersion and broken_symmetry are for molecules, and this is periodic")
    is_local = libxc.xc_type(settings.xc) in ("LDA", "GGA") and not libxc.is_nlc(settings.xc)
    if not is_local or libxc.is_hybrid_xc(settings.xc):
        raise InputError(f"a periodic cell needs an LDA or GGA functional, not {settings.xc}")


def _with_basis(
    make: Callable[..., Any], settings: PySCFSettings, atoms: Atoms, **more: Any
) -> Any:
    from pyscf.lib.exceptions import BasisNotFoundError

    # PySCF sums the images of an atom only if it lies in or beside the cell.
    symbols, positions = atoms.get_chemical_symbols(), atoms.get_positions(wrap=True)
    try:
        with warnings.catch_warnings(action="ignore"):  # PySCF suggests a download.
            system = make(
                atom=list(zip(symbols, positions / units.Bohr, strict=True)),
                unit="Bohr",
                basis=settings.basis,
                spin=None,
                verbose=0,
                max_memory=0.7 * allocation.memory() / 1e6,
                **more,
            )
    except (BasisNotFoundError, KeyError, RuntimeError, ValueError) as error:
        detail = " ".join(str(error).split())
        cores = f" with pseudo {more['pseudo']!r}" if "pseudo" in more else ""
        raise InputError(f"basis {settings.basis!r}{cores} cannot be used: {detail}") from None
    if bare := set(range(len(atoms))) - {system.bas_atom(i) for i in range(system.nbas)}:
        raise InputError(f"the basis has no functions for {symbols[min(bare)]}")
    return system


def _check_electrons(atoms: Atoms, electrons: int, charge: int, spin: int) -> None:
    if electrons < max(spin, 1) or spin < 0 or (electrons - spin) % 2:
        raise InputError(
            f"charge {charge} and spin {spin} do not fit {atoms.get_chemical_formula()}, which "
            f"then has {electrons} electrons. Spin is the number of unpaired electrons, "
            "not the multiplicity" + ("; a metal needs smearing" if atoms.pbc.any() else "")
        )


def _check_not_implied(settings: PySCFSettings, atoms: Atoms) -> None:
    """ASE's O2 has moments that mean a triplet, and a silent singlet would be learned."""
    implied = {
        "charge": atoms.get_initial_charges().sum(),
        "spin": np.linalg.norm(atoms.get_initial_magnetic_moments().sum(0)),
    }
    declared = declared_state(atoms)
    for name, total in implied.items():
        if round(total) and getattr(settings, name) is None and getattr(declared, name) is None:
            raise InputError(
                f"the atoms' initial values suggest a {name} of {round(total)}: give the {name}"
            )
