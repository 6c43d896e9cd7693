"""Molecular DFT by PySCF, in this process."""

import warnings
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from ase import Atoms, units
from ase.calculators.calculator import Calculator, all_changes
from pydantic import Field

from nnp_uq.data.graph import find_pairs
from nnp_uq.data.level import Level
from nnp_uq.errors import InputError, ReferenceFailed
from nnp_uq.settings import Settings

# A density is a good guess only for a nearby geometry: further off it can hold the SCF in an
# excited state.
_REUSE_DISTANCE = 0.5
_NUMERICAL = {"grid_level", "conv_tol", "max_cycle", "density_fit", "auxbasis"}


class PySCFSettings(Settings):
    xc: str = "pbe"
    basis: str | dict[str, str] = "def2-svp"
    charge: int | None = None
    spin: int | None = Field(None, ge=0)
    density_fit: bool = True
    auxbasis: str | None = None
    ecp: str | dict[str, str] | None = "auto"
    dispersion: str | None = None
    grid_level: int = Field(3, ge=0, le=9)
    conv_tol: float = Field(1e-9, gt=0)
    max_cycle: int = Field(100, ge=1)


class PySCFCalculator(Calculator):
    """Kohn-Sham energy and forces of a molecule. `PySCFSettings` lists the keywords.

    `spin` is N↑ − N↓. Left out, `charge` and `spin` come from `atoms.info`, or are 0.
    """

    implemented_properties: ClassVar[list[str]] = ["energy", "free_energy", "forces"]  # type: ignore[misc]

    def __init__(self, xc: str = "pbe", basis: str | dict[str, str] = "def2-svp", **more: Any):
        self.settings = PySCFSettings()
        self._previous: tuple[Atoms, tuple[int, int], np.ndarray] | None = None
        super().__init__()
        self.set(xc=xc, basis=basis, **more)

    def set(self, **changes: Any) -> dict[str, Any]:
        if changes:
            settings = PySCFSettings.parse({**self.settings.model_dump(), **changes})
            _check_functional(settings)
            self.settings, self._previous = settings, None
            self.parameters.update(settings.model_dump())
            self.reset()
        return changes

    def level(self, atoms: Atoms) -> Level:
        """What decides whether two labels may be mixed. It also checks the structure."""
        self._molecule(atoms)
        record = self.settings.model_dump(exclude=_NUMERICAL, exclude_none=True)
        record["charge"], record["spin"] = self._state(atoms)
        names = {name: value.lower() for name, value in record.items() if isinstance(value, str)}
        return {"program": "pyscf", **record, **names}

    def check_state(self, atoms: Atoms, tol: float = 1e-15) -> list[str]:
        changes = list(super().check_state(atoms, tol))
        if self.atoms is not None and self._state(self.atoms) != self._state(atoms):
            changes.append("info")
        return changes

    def calculate(
        self,
        atoms: Atoms | None = None,
        properties: Sequence[str] = ("energy",),
        system_changes: Sequence[str] = all_changes,
    ) -> None:
        super().calculate(atoms, properties, system_changes)
        assert self.atoms is not None
        self.results = {}
        method = self._method(self._molecule(self.atoms))
        guess, self._previous = self._guess(self.atoms), None
        try:
            energy = method.kernel(dm0=guess) * units.Hartree
        except np.linalg.LinAlgError as error:
            raise ReferenceFailed(f"the SCF broke down: {error}") from error
        if not method.converged:
            raise ReferenceFailed(f"the SCF did not converge in {self.settings.max_cycle} cycles")
        gradients = method.nuc_grad_method()
        gradients.grid_response = True  # The grid moves with the atoms, and the energy with it.
        forces = -gradients.kernel() * units.Hartree / units.Bohr
        self._previous = self.atoms.copy(), self._state(self.atoms), method.make_rdm1()
        self.results = {
            "energy": float(energy),
            "free_energy": float(energy),
            "forces": forces,
            "scf_cycles": method.cycles,
        }

    def _state(self, atoms: Atoms) -> tuple[int, int]:
        def chosen(name: str) -> int:
            given = getattr(self.settings, name)
            value = atoms.info.get(name, 0) if given is None else given
            if not isinstance(value, int | float | np.number) or value != round(float(value)):
                raise InputError(f"the structure's {name} must be a whole number, not {value!r}")
            return int(value)

        return chosen("charge"), chosen("spin")

    def _guess(self, atoms: Atoms) -> np.ndarray | None:
        if self._previous is None:
            return None
        earlier, state, density = self._previous
        if state != self._state(atoms) or not np.array_equal(earlier.numbers, atoms.numbers):
            return None
        moved = np.linalg.norm(atoms.positions - earlier.positions, axis=1).max()
        return density if moved < _REUSE_DISTANCE else None

    def _molecule(self, atoms: Atoms) -> Any:
        from pyscf import gto
        from pyscf.lib.exceptions import BasisNotFoundError

        if atoms.pbc.any():
            raise InputError(
                "PySCFCalculator treats molecules, and this structure is periodic. "
                'If it is a molecule in a box, set pbc to False (pbc="F F F" in a file)'
            )
        find_pairs(atoms, cutoff=1.0)
        charge, spin = self._state(atoms)
        symbols = atoms.get_chemical_symbols()
        try:
            with warnings.catch_warnings(action="ignore"):  # PySCF suggests a download.
                molecule = gto.M(
                    atom=list(zip(symbols, atoms.positions / units.Bohr, strict=True)),
                    unit="Bohr",
                    basis=self.settings.basis,
                    ecp=self._core_potentials(symbols),
                    spin=None,
                    verbose=0,
                )
        except (BasisNotFoundError, KeyError, RuntimeError, ValueError) as error:
            detail = " ".join(str(error).split())
            raise InputError(f"basis {self.settings.basis!r} cannot be used: {detail}") from None
        if bare := set(range(len(atoms))) - {molecule.bas_atom(i) for i in range(molecule.nbas)}:
            raise InputError(f"the basis has no functions for {symbols[min(bare)]}")
        electrons = molecule.nelectron - charge
        if electrons < max(spin, 1) or spin < 0 or (electrons - spin) % 2:
            raise InputError(
                f"charge {charge} and spin {spin} do not fit {atoms.get_chemical_formula()}, which "
                f"then has {electrons} electrons. Spin is the number of unpaired electrons, "
                "not the multiplicity"
            )
        self._check_not_implied(atoms)
        return molecule.set(charge=charge, spin=spin).build()

    def _check_not_implied(self, atoms: Atoms) -> None:
        """ASE's O2 has moments that mean a triplet, and a silent singlet would be learned."""
        implied = {
            "charge": atoms.get_initial_charges().sum(),
            "spin": np.linalg.norm(atoms.get_initial_magnetic_moments().sum(0)),
        }
        for name, total in implied.items():
            if round(total) and getattr(self.settings, name) is None and name not in atoms.info:
                raise InputError(
                    f"the atoms' initial values suggest a {name} of {round(total)}: give the {name}"
                )

    def _core_potentials(self, symbols: list[str]) -> str | dict[str, str]:
        """PySCF leaves out the core potentials that a basis was made for, unless asked."""
        from pyscf import gto

        if self.settings.ecp != "auto":
            return self.settings.ecp or {}
        basis, found = self.settings.basis, {}
        for symbol in set(symbols):
            name = basis if isinstance(basis, str) else basis.get(symbol, basis.get("default", ""))
            try:
                if gto.basis.load_ecp(name, symbol):
                    found[symbol] = name
            except (RuntimeError, OSError, TypeError):  # The basis comes with none.
                continue
        return found

    def _method(self, molecule: Any) -> Any:
        from pyscf import dft

        settings = self.settings
        method = (dft.UKS if molecule.spin else dft.RKS)(molecule, xc=settings.xc)
        if settings.density_fit:
            method = method.density_fit(auxbasis=settings.auxbasis)
        method.disp = settings.dispersion
        method.grids.level = settings.grid_level
        method.chkfile = None
        return method.set(conv_tol=settings.conv_tol, max_cycle=settings.max_cycle)


def _check_functional(settings: PySCFSettings) -> None:
    from pyscf import dft
    from pyscf.scf import dispersion

    try:
        name, _, implied = dispersion.parse_dft(settings.xc)
        dft.libxc.parse_xc(name)
    except (KeyError, ValueError, NotImplementedError):
        raise InputError(f"PySCF knows no functional {settings.xc!r}") from None
    if not name.strip(" ,"):
        raise InputError("the functional is missing")
    correction = settings.dispersion or implied
    if correction and correction.lower().partition(":")[0] not in dispersion.DISP_VERSIONS:
        raise InputError(
            f"unknown dispersion {correction!r}: choose from {', '.join(dispersion.DISP_VERSIONS)}"
        )
