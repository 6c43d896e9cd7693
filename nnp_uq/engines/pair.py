"""The pair style: what LAMMPS's ML-IAP package calls for forces. It runs inside LAMMPS."""

import hashlib
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ase import Atoms
from ase.data import atomic_masses, atomic_numbers, chemical_symbols

from nnp_uq import allocation
from nnp_uq.backends.compiling import build
from nnp_uq.backends.kernels import NATIVE
from nnp_uq.engines.charges import Place
from nnp_uq.engines.domain import Domain, Found
from nnp_uq.engines.extrapolation import ExtrapolationGuard
from nnp_uq.engines.halo import Halo
from nnp_uq.engines.internals import VIRIAL_ATOM, Internals
from nnp_uq.engines.neighbours import Neighbours
from nnp_uq.engines.styles import Styles
from nnp_uq.errors import InputError, NNPError
from nnp_uq.model.file import load_model
from nnp_uq.model.model import Model
from nnp_uq.model.offsets import Offsets, composition

_COUPLING = "mliap_unified_couple"
_SAME_MASS = 0.1  # u
_PER_ATOM = _VECTOR = 1  # LAMMPS's constants


def include(
    handle: Any,
    elements: Sequence[str],
    places: Sequence[str],
    digest: str,
    threshold: str = "",
    charge: str = "",
) -> None:
    """What an exported file calls. Its model is in one of the `places`."""
    lmp = connected(handle)
    with ending_on_error(lmp):
        for path in map(Path, places):
            if path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == digest:
                ExportedPairStyle(lmp, elements, load_model(path), threshold, charge)
                return
        raise InputError(f"put {places[0]}, as it was exported, in the working folder")


def connected(handle: Any) -> Any:
    from lammps import lammps

    return lammps(ptr=handle)


@contextmanager
def ending_on_error(lmp: Any) -> Iterator[None]:
    """The other ranks would wait for ever for one that has failed."""
    try:
        yield
    except BaseException as error:
        if not isinstance(error, NNPError):
            traceback.print_exc()
        lmp.flush_buffers()
        print(f"ERROR: nnp-uq: {error}", file=sys.stderr, flush=True)
        lmp.get_mpi_comm().Abort(1)


class PairStyle:
    """Making one installs it."""

    # Elements are read from the atoms' types, so ML-IAP needs to know of only one.
    element_types, ndescriptors, nparams, interface = ("X",), 1, 1, None
    rcutfac = 1e-6  # `neighbours` says why

    def __init__(self, lmp: Any, elements: Sequence[str], cutoff: float) -> None:
        self._lmp, self._cutoff, self._neighbours = lmp, cutoff, Neighbours(lmp, cutoff)
        self._numbers = np.array([0, *(atomic_numbers[symbol] for symbol in elements)])
        self._check_box()
        self._ranks, self._internals = lmp.get_mpi_comm().Dup(), Internals(lmp)
        self._halo, self._styles = Halo(self._ranks), Styles(lmp, self._internals)
        self._offsets: Offsets | None = None
        self._composition: np.ndarray | None = None  # at the last force call of Monte Carlo
        self._domain: Domain | None = None
        self._known: Sequence[int] = self._numbers[1:].tolist()
        self._has_run, self._charge = False, 0  # of the whole box
        torch.set_num_threads(allocation.chosen_threads() or 1)  # as LAMMPS does
        build(NATIVE)
        self._install()

    def use(self, model: Model) -> None:
        assert model.shape.cutoff == self._cutoff
        self._domain, self._known = Domain(model, self._halo), model.elements
        self._offsets = model.offsets
        # Only a learning run can meet a new element, and it then takes none of the result.
        is_known = np.isin(self._numbers, self._known)
        self._evaluated_as = np.where(is_known, self._numbers, self._known[0])

    def compute_descriptors(self, data: Any) -> None:
        """ML-IAP calls this too, and there is nothing to do."""

    compute_gradients = compute_descriptors

    def compute_forces(self, data: Any) -> None:
        with ending_on_error(self._lmp):
            if not self._has_run:
                self._check_masses()
            self._styles.check(data.eflag)
            if self._styles.has_monte_carlo:
                self._check_swap()
            self._compute(data)
            self._has_run = True

    def _compute(self, data: Any) -> None:
        raise NotImplementedError

    def _evaluate(self, data: Any, domain: Domain) -> Found:
        own, atoms = self._lmp.extract_setting("nlocal"), self._lmp.extract_setting("nall")
        if own and not (data.nlistatoms == own and (data.iatoms[:own] == np.arange(own)).all()):
            raise InputError("the potential needs every atom in its neighbour list")
        self._halo.follow(self._column("id", atoms).astype(np.int64), own)
        # A rank may have no atoms at all, and the kernels need one.
        numbers = self._evaluated_as[np.append(self._column("type", atoms), 1)]
        positions, (corner, cell, pbc) = self._column("x", atoms), self._box()
        edges = self._neighbours.edges(numbers, positions, own)
        if self._charge:
            excess = self._charge / self._ranks.allreduce(own)
            edges = edges._replace(excess=np.full(len(numbers), excess))
        shares_virial = bool(data.vflag & VIRIAL_ATOM)
        return domain.evaluate(edges, Place(positions[:own] - corner, cell[pbc], shares_virial))

    def _give(
        self,
        data: Any,
        energies: np.ndarray,
        forces: np.ndarray,
        virials: np.ndarray,
        epistemic: np.ndarray,
    ) -> None:
        data.energy = energies.sum()
        self._internals.add_virials(data.vflag, virials)
        if len(energies):
            data.f[: len(forces)] += forces
            data.eatoms = energies
            self._lmp.numpy.extract_fix("epistemic", _PER_ATOM, _VECTOR)[:] = epistemic

    def _box(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Its corner, cell and periodicity."""
        low, high, xy, yz, xz, periodic, _ = self._lmp.extract_box()
        cell = np.diag(np.subtract(high, low))
        cell[1, 0], cell[2, 0], cell[2, 1] = xy, xz, yz
        pbc = np.array(periodic, bool)
        return np.multiply(low, pbc.any()), cell * pbc.any(), pbc

    def _column(self, name: str, rows: int) -> np.ndarray:
        """A view of LAMMPS's own array."""
        if not rows:
            return np.empty((0, 3)) if name in ("x", "v") else np.empty(0, np.int64)
        return self._lmp.numpy.extract_atom(name, nelem=rows)

    def _check_box(self) -> None:
        lmp, named = self._lmp, len(self._numbers) - 1
        if (units := lmp.extract_global("units")) != "metal":
            raise InputError(f"the potential is in eV and Å, and needs `units metal`, not {units}")
        if not lmp.extract_setting("box_exist"):
            raise InputError("include the potential after read_data, read_restart or create_box")
        if (types := lmp.extract_setting("ntypes")) != named:
            raise InputError(
                f"the box has {types} atom types, and --elements named {named}: "
                "give each type's element, in order"
            )

    def _check_masses(self) -> None:
        """Elements in the wrong order would give wrong forces without a sign."""
        if (masses := self._lmp.numpy.extract_atom("mass")) is None:
            return
        for kind, number in enumerate(self._numbers[1:], start=1):
            fitting = [z for z in self._known if abs(atomic_masses[z] - masses[kind]) < _SAME_MASS]
            if fitting and number not in fitting:
                raise InputError(
                    f"atom type {kind} has the mass of {chemical_symbols[fitting[0]]}, and "
                    f"--elements made it {chemical_symbols[number]}"
                )

    def _check_swap(self) -> None:
        """Labels of one composition leave open how the energy is shared among the elements."""
        types = self._column("type", self._lmp.extract_setting("nlocal"))
        before, now = self._composition, self._ranks.allreduce(composition(self._numbers[types]))
        self._composition = now
        is_swap = self._styles.is_trial_move and before is not None and now.sum() == before.sum()
        if is_swap and self._offsets is not None:
            change, fitted = now - before, self._offsets.fitted
            if not np.allclose((fitted @ change) @ fitted, change, atol=1e-6):
                raise InputError(
                    "Monte Carlo changes the composition, and the model's labels do not fix the "
                    "energy of that change: train it on several compositions of these elements"
                )

    def _install(self) -> None:
        from lammps import mliap

        # What ML-IAP exports if it was built to call Python.
        if not hasattr(self._lmp.lib, f"PyInit_{_COUPLING}"):
            raise InputError("this LAMMPS lacks the package ML-IAP, or its coupling to Python")
        if _COUPLING not in (*sys.builtin_module_names, *sys.modules):
            mliap.activate_mliappy(self._lmp)  # LAMMPS is a library of a Python program.
        mliap.load_unified(self)
        for command in (
            "special_bonds lj/coul 1 1 1",  # Bonded neighbours would be left out of the list.
            f"pair_style hybrid/overlay mliap unified EXISTS 0 zero {self._cutoff} full",
            "pair_coeff * * mliap" + " X" * (len(self._numbers) - 1),
            "pair_coeff * * zero",
            "pair_modify nofdotr",  # Position × force is no virial for forces without pairs.
            "fix epistemic all store/state 0 id",  # a number for each atom, which moves with it
        ):
            self._lmp.command(command)


class ExportedPairStyle(PairStyle):
    """A model alone."""

    def __init__(
        self, lmp: Any, elements: Sequence[str], model: Model, threshold: str, charge: str
    ) -> None:
        super().__init__(lmp, elements, model.shape.cutoff)
        self.use(model)
        self._model, self._declared = model, {"charge": int(charge)} if charge else {}
        limit = float(threshold) if threshold else None
        self._guard = ExtrapolationGuard(lmp, self._ranks, self._styles, model, limit)

    def _compute(self, data: Any) -> None:
        assert self._domain is not None
        if not self._has_run:
            self._find_charge()
        found = self._evaluate(data, self._domain)
        if not np.isfinite((energy := found.energies.sum()) + found.forces.sum()):
            raise InputError("the forces are not finite")
        tags = self._column("id", len(found.energies))
        self._guard.check(tags, energy, found.epistemic)
        self._give(data, *found[:4])

    def _find_charge(self) -> None:
        types = self._column("type", self._lmp.extract_setting("nlocal"))
        box = Atoms(self._halo.gathered(self._numbers[types])[0], info=self._declared)
        self._model.check_structure(box)
        self._charge = self._model.charge_of(box)
