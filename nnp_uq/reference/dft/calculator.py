"""DFT by PySCF, in this process, as an ASE calculator."""

import logging
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from ase import Atoms, units
from ase.calculators.calculator import Calculator, PropertyNotImplementedError, all_changes
from ase.stress import full_3x3_to_voigt_6_stress

from nnp_uq import allocation
from nnp_uq.data.level import Level
from nnp_uq.reference.dft.functionals import check_functional
from nnp_uq.reference.dft.scf import Solver
from nnp_uq.reference.dft.settings import NUMERICAL, PySCFSettings
from nnp_uq.reference.dft.systems import build_system, electronic_state, pseudopotentials

log = logging.getLogger(__name__)

# A density is a good guess only for a nearby geometry: further off it can hold the SCF in an
# excited state.
_REUSE_DISTANCE = 0.5
_METALLIC_GAP = 0.1
# In Å. Γ alone samples a shorter cell badly.
_LONG_CELL = 8.0


class PySCFCalculator(Calculator):
    """Kohn-Sham DFT of a molecule or a small cell. `PySCFSettings` lists the keywords.

    `spin` is N↑ − N↓. Left out, `charge` and `spin` come from `atoms.info`, or are 0.
    """

    implemented_properties: ClassVar[list[str]] = [  # type: ignore[misc]
        *("energy", "free_energy", "forces"),
        *("stress", "dipole", "charges"),
    ]

    def __init__(self, xc: str = "pbe", basis: str | dict[str, str] = "def2-svp", **more: Any):
        self.settings = PySCFSettings()
        self._previous: tuple[Atoms, tuple[int, int], np.ndarray] | None = None
        self._warned: set[str] = set()
        super().__init__()
        self.set(xc=xc, basis=basis, **more)

    def set(self, **changes: Any) -> dict[str, Any]:
        if changes:
            settings = PySCFSettings.parse({**self.settings.model_dump(), **changes})
            check_functional(settings.xc, settings.dispersion, settings.basis)
            self.settings, self._previous = settings, None
            self.parameters.update(settings.model_dump())
            self.reset()
        return changes

    def level(self, atoms: Atoms) -> Level:
        """What decides whether two labels may be mixed."""
        settings, others = self.settings, NUMERICAL | {"charge", "spin"}
        record = settings.model_dump(mode="json", exclude=others, exclude_none=True)
        if not settings.broken_symmetry:
            del record["broken_symmetry"]
        if not settings.solvent:
            del record["solvent_model"]
        if atoms.pbc.any():
            record.pop("ecp", None)
            record["pseudo"] = pseudopotentials(settings)
            if settings.kspacing is None:
                record.setdefault("kpts", [1, 1, 1])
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
        from pyscf import lib

        super().calculate(atoms, properties, system_changes)
        assert self.atoms is not None
        atoms, self.results = self.atoms, {}
        if "stress" in properties and not atoms.pbc.any():
            raise PropertyNotImplementedError("stress needs a periodic cell")
        if {"dipole", "charges"} & set(properties) and atoms.pbc.any():
            raise PropertyNotImplementedError("a dipole and charges are for molecules")
        system = build_system(self.settings, atoms)
        solver = Solver(self.settings.with_mesh_for(atoms), system, self._state(atoms)[1])
        guess, self._previous = self._guess(atoms), None
        with lib.with_omp_threads(allocation.cores()):
            method = solver.solve(guess)
            results: dict[str, Any] = solver.energies(method) | solver.diagnostics(method)
            results |= _derivatives(method, solver.is_periodic)
        if not solver.is_periodic:
            results["dipole"] = method.dip_moment(unit="AU", verbose=0) * units.Bohr
            results["charges"] = method.mulliken_pop(verbose=0)[1]
        self._previous = atoms.copy(), self._state(atoms), method.make_rdm1()
        self.results = results | {"scf_cycles": method.cycles}
        self._advise(atoms, solver)

    def _state(self, atoms: Atoms) -> tuple[int, int]:
        return electronic_state(self.settings, atoms)

    def _guess(self, atoms: Atoms) -> np.ndarray | None:
        if self._previous is None:
            return None
        earlier, state, density = self._previous
        is_alike = np.array_equal(earlier.numbers, atoms.numbers) and all(earlier.pbc == atoms.pbc)
        if state != self._state(atoms) or not is_alike:
            return None
        if self.settings.with_mesh_for(earlier) != self.settings.with_mesh_for(atoms):
            return None
        # Wrapping an atom changes the phases of its orbitals.
        moves = atoms.get_positions(wrap=True) - earlier.get_positions(wrap=True)
        moves = np.vstack([moves, atoms.cell.array - earlier.cell])
        # One who asks again about the same geometry doubts the last solution.
        return density if 0 < np.linalg.norm(moves, axis=1).max() < _REUSE_DISTANCE else None

    def _advise(self, atoms: Atoms, solver: Solver) -> None:
        gap, settings = self.results["gap"], self.settings
        is_sharp = not (solver.spin or settings.broken_symmetry or settings.smearing)
        if not solver.is_periodic:
            if is_sharp and not solver.is_restricted:
                self._warn_once(
                    "A bond is breaking: the labels follow the lower solution, with ⟨S²⟩ = %.2f",
                    self.results["s_squared"],
                )
            return
        if is_sharp and gap < _METALLIC_GAP:
            self._warn_once("The gap has closed to %.2f eV: a metal needs smearing", gap)
        if solver.settings.kpts is None and (side := atoms.cell.lengths().min()) < _LONG_CELL:
            self._warn_once("Only Γ is sampled in a cell %.1f Å long: give kspacing", side)

    def _warn_once(self, message: str, value: float) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning(message, value)


def _derivatives(method: Any, is_periodic: bool) -> dict[str, Any]:
    from pyscf.dft.libxc import xc_type

    gradients = method.nuc_grad_method()
    if not is_periodic and xc_type(method.xc) != "HF":  # Hartree-Fock has no grid.
        gradients.grid_response = True  # The grid moves with the atoms, and the energy with it.
    results = {"forces": -gradients.kernel() * units.Hartree / units.Bohr}
    if is_periodic:
        stress = gradients.get_stress() * units.Hartree / units.Bohr**3
        results["stress"] = full_3x3_to_voigt_6_stress(stress)
    return results
