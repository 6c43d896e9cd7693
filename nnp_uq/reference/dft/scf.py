"""Solving the Kohn-Sham equations: retries that keep the level of theory, and broken symmetry."""

import logging
import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from ase import units
from scipy.optimize import brentq
from scipy.special import expit

from nnp_uq.errors import ReferenceFailed
from nnp_uq.reference.dft.instability import polarised_density
from nnp_uq.reference.dft.settings import PySCFSettings
from nnp_uq.reference.dft.solvation import solvated

log = logging.getLogger(__name__)

_LEVEL_SHIFT = 0.3  # Ha
_POLARISED = 1e-3  # ⟨S²⟩
_SAME_ENERGY = 1e-7  # Ha
_SAME_COUNT = 1e-3  # electrons
_STABILITY_ROUNDS = 4
_MOST_IN_MEMORY = 300  # basis functions, whose fitted integrals then take about 0.5 GB


class Solver:
    def __init__(self, settings: PySCFSettings, system: Any, spin: int) -> None:
        self.settings, self.system, self.spin = settings, system, spin
        self.is_periodic = hasattr(system, "lattice_vectors")
        self.is_restricted = not (spin or settings.broken_symmetry)
        self._breaks_symmetry = settings.broken_symmetry

    def solve(self, guess: np.ndarray | None) -> Any:
        """A converged calculation, or `ReferenceFailed`."""
        if self.is_restricted and not self.is_periodic and np.ndim(guess) == 3:  # type: ignore[arg-type]
            guess = np.sum(guess, axis=0)  # type: ignore[arg-type]
        method = self._converged(guess)
        if self._breaks_symmetry:
            method = self._lowest(method)
        elif self.is_restricted and not (self.is_periodic or self.settings.smearing):
            method = self._stable(method)
        electrons = np.sum(method.mo_occ) / math.prod(self.settings.kpts or ())
        if abs(electrons - self.system.nelectron) > _SAME_COUNT:
            raise ReferenceFailed(
                f"the SCF ended with {electrons:.4f} electrons, not {self.system.nelectron}"
            )
        return method

    def energies(self, method: Any) -> dict[str, float]:
        """With smearing, the forces belong to the free energy; `energy` is extrapolated to none."""
        total = free = method.e_tot
        if self.settings.smearing:
            # PySCF's smeared energies lack the corrections that its gradients have.
            corrections = {"dispersion": method.get_dispersion, "gcp": method.get_gcp}
            missing = sum(get() for k, get in corrections.items() if k not in method.scf_summary)
            total, free = total + missing, method.e_free + missing
        found = {"energy": (free + total) / 2, "free_energy": free}
        return {name: float(value) * units.Hartree for name, value in found.items()}

    def diagnostics(self, method: Any) -> dict[str, float]:
        """⟨S²⟩ of a molecule, and the gap in eV above the levels that the electrons would fill."""
        bands = math.prod(self.settings.kpts or ())
        channels = 1 if self.is_restricted else 2
        levels = np.sort(np.reshape(method.mo_energy, (channels, -1)))
        filled = [(self.system.nelectron + s) * bands / 2 for s in (self.spin, -self.spin)]
        pairs = list(zip(levels, filled, strict=False))
        highest = max((own[math.ceil(n) - 1] for own, n in pairs if n), default=-math.inf)
        lowest = min((own[int(n)] for own, n in pairs if n < len(own)), default=math.inf)
        found = {"gap": float(lowest - highest) * units.Hartree}
        if self.is_restricted:
            found["s_squared"] = 0.0
        elif not (self.is_periodic or self.settings.smearing):
            found["s_squared"] = float(method.spin_square()[0])
        return found

    def _method(self) -> Any:
        settings = self.settings
        method = self._periodic() if self.is_periodic else self._molecular()
        if settings.smearing:
            width = settings.smearing / units.Hartree
            method = method.smearing(width, "fermi", fix_spin=not self.is_restricted)
            electrons = self.system.nelectron * math.prod(settings.kpts or ())
            if self.is_restricted and electrons % 2:
                _hold_electrons(method, electrons)
        return method.set(conv_tol=settings.conv_tol, max_cycle=settings.max_cycle, chkfile=None)

    def _molecular(self) -> Any:
        from pyscf import dft

        method = (dft.RKS if self.is_restricted else dft.UKS)(self.system, xc=self.settings.xc)
        if self.settings.density_fit:
            method = method.density_fit(auxbasis=self.settings.auxbasis or self._auxbasis())
            if self.system.nao <= _MOST_IN_MEMORY:  # Else PySCF computes them in every cycle.
                method.with_df.build()
        method.disp = self.settings.dispersion
        method.grids.level = self.settings.grid_level
        if self.settings.solvent:
            return solvated(method, self.settings.solvent, self.settings.solvent_model)
        return method

    def _auxbasis(self) -> dict[str, Any] | None:
        """PySCF's choice for this basis, with generated functions for any element that it lacks."""
        from pyscf.df.addons import make_auxbasis, predefined_auxbasis

        if predefined_auxbasis(self.system, self.system.basis, self.settings.xc) is None:
            return None
        with warnings.catch_warnings(action="ignore"):  # PySCF suggests a download.
            return dict(make_auxbasis(self.system, xc=self.settings.xc))

    def _periodic(self) -> Any:
        from pyscf.pbc import dft

        # Only the k-point classes have gradients and stress, even at Γ.
        kpts = self.system.make_kpts(self.settings.kpts or (1, 1, 1))
        if self.is_restricted:
            return dft.KRKS(self.system, kpts, xc=self.settings.xc)
        method = dft.KUKS(self.system, kpts, xc=self.settings.xc)
        method.nelec = [
            (self.system.nelectron + s) // 2 * len(kpts) for s in (self.spin, -self.spin)
        ]
        return method

    def _converged(self, guess: np.ndarray | None) -> Any:
        # The other means only find a density. The plain equations then have to accept it.
        means: dict[str, Callable[[], np.ndarray | None]] = {"DIIS": lambda: guess}
        means["damping"] = lambda: self._damped(guess)
        if not (self.is_periodic or self.settings.smearing):
            means["Newton's method"] = lambda: self._second_order(guess)
        for attempt, (name, find_density) in enumerate(means.items()):
            if attempt:
                log.warning("The SCF did not converge: trying %s", name)
            try:
                method = self._method()
                method.kernel(dm0=find_density())
            except np.linalg.LinAlgError:
                continue
            if method.converged and math.isfinite(method.e_tot):
                return method
        raise ReferenceFailed(
            f"the SCF did not converge in {self.settings.max_cycle} cycles, by {' or '.join(means)}"
        )

    def _damped(self, guess: np.ndarray | None) -> np.ndarray:
        method = self._method().set(damp=0.7, diis_start_cycle=8, diis_space=16)
        if not self.settings.smearing:  # A shift would change the occupations.
            method.level_shift = _LEVEL_SHIFT
        method.kernel(dm0=self._restart(guess))
        return method.make_rdm1()

    def _second_order(self, guess: np.ndarray | None) -> np.ndarray:
        method = self._method().newton()
        method.kernel(dm0=self._restart(guess))
        return method.make_rdm1()

    def _restart(self, guess: np.ndarray | None) -> np.ndarray | None:
        """Afresh, since the guess may be at fault; unless it is what breaks the symmetry."""
        return guess if self._breaks_symmetry else None

    def _stable(self, restricted: Any) -> Any:
        """The restricted solution, unless a bond is breaking and unequal spins lie lower."""
        density = polarised_density(restricted, self.diagnostics(restricted)["gap"])
        if density is None:
            return restricted
        self.is_restricted, self._breaks_symmetry = False, True
        method = self._converged(density)
        if method.e_tot > restricted.e_tot + _SAME_ENERGY:
            raise ReferenceFailed("the restricted solution is unstable, and no lower one was found")
        return self._lowest(method)

    def _lowest(self, method: Any) -> Any:
        """Equal spin densities stay equal in an SCF, even where unequal ones lie lower."""
        if method.spin_square()[0] < _POLARISED:
            method = self._lower(method, _frontier_mixed(method))
        for _ in range(_STABILITY_ROUNDS if method.spin_square()[0] > _POLARISED else 0):
            orbitals, _, is_stable, _ = method.stability(return_status=True)
            if is_stable:
                break
            earlier, method = method, self._lower(method, orbitals)
            if method is earlier:
                break
        return method

    def _lower(self, method: Any, orbitals: Any) -> Any:
        other = self._converged(method.make_rdm1(orbitals, method.mo_occ))
        return other if other.e_tot < method.e_tot - _SAME_ENERGY else method


def _hold_electrons(method: Any, electrons: int) -> None:
    """PySCF rounds an odd number of electrons up to whole pairs, unless given the Fermi level."""
    occupy, width = method.get_occ, method.sigma

    def get_occ(energies: Any = None, orbitals: Any = None) -> Any:
        levels = np.sort(np.hstack(method.mo_energy if energies is None else energies))
        half_filled = levels[electrons // 2]
        reach = width * math.log(
            4 * len(levels)
        )  # Beyond it, all tails hold under half an electron.
        method.mu0 = brentq(
            lambda fermi: 2 * expit((fermi - levels) / width).sum() - electrons,
            half_filled - reach,
            half_filled + reach,
            xtol=1e-14,
        )
        return occupy(energies, orbitals)

    method.get_occ = get_occ


def _frontier_mixed(method: Any) -> np.ndarray:
    """The highest bond split into two halves, with one spin on each."""
    orbitals = np.array([method.mo_coeff[0]] * 2)
    if (filled := method.nelec[0]) < orbitals.shape[-1]:
        highest, lowest = method.mo_coeff[0][:, filled - 1 : filled + 1].T
        orbitals[:, :, filled - 1] = np.array([highest + lowest, highest - lowest]) / math.sqrt(2)
    return orbitals
