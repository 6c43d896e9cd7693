"""DFT codes that run beside us, and what their ASE calculators would let pass."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.config import cfg

from nnp_uq.data.kpoints import mesh_for
from nnp_uq.data.state import State, implied_state
from nnp_uq.errors import InputError
from nnp_uq.reference.commands import anchored
from nnp_uq.reference.programs.base import Program, check_electrons, swapped, whole

# In Å. Across less, atoms touch images that the model does not see.
_LEAST_VACUUM = 6.0
_CP2K_SPACING = re.compile(r"\bKSPACING +(\d*\.?\d+)", re.I)


class Espresso(Program):
    needs_cell = True
    has_all_in_parameters = True
    hears_state = False

    def own_state(self) -> State:
        given = espresso_keywords(self.parameters)
        return State(whole(given.get("tot_charge")), whole(given.get("tot_magnetization")))

    def check(self, atoms: Atoms, state: State) -> None:
        given = espresso_keywords(self.parameters)
        if str(given.get("calculation", "scf")).lower() != "scf":
            raise _moves_atoms("pw.x", f"calculation: {given['calculation']}")
        if given.get("scf_must_converge") is False:
            raise InputError("scf_must_converge: false would let an unconverged label pass")
        if missing := set(atoms.symbols) - set(given.get("pseudopotentials") or ()):
            raise InputError(f"pseudopotentials lacks a file for {', '.join(sorted(missing))}")
        _check_vacuum("pw.x", atoms)

    @property
    def gives_stress(self) -> bool:
        """If it is not there, ASE would run pw.x again to the same end."""
        return not self.calculator.results or "stress" in self.calculator.results

    @contextmanager
    def prepared(self, atoms: Atoms, state: State, careful: bool) -> Iterator[None]:
        from ase.io.espresso import Namelist

        calculator, given = self.calculator, espresso_keywords(self.parameters)
        namelist = Namelist(self.parameters.get("input_data"))
        namelist.to_nested("pw")
        folder = given.get("pseudo_dir", calculator.profile.pseudo_dir)
        ours = {
            "tprnfor": True,
            "tstress": given.get("tstress", bool(atoms.pbc.any())),
            "pseudo_dir": str(Path(calculator.directory, folder).absolute()),
            "outdir": ".",
            "wfcdir": ".",
        }
        namelist["control"].update(ours)
        with (
            super().prepared(atoms, state, careful),
            self._with_parameters(input_data=namelist),  # ASE rewrites them as it runs.
        ):
            for name in ours:
                calculator.parameters.pop(name, None)
            yield


def espresso_keywords(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """ASE takes a keyword of pw.x in its namelist, loose in `input_data`, or beside that."""
    if not isinstance(given := parameters.get("input_data"), Mapping):
        return dict(parameters)
    found: dict[str, Any] = {}
    for name, value in given.items():
        found |= dict(value) if isinstance(value, Mapping) else {name: value}
    beside = {name: value for name, value in parameters.items() if name != "input_data"}
    return {name.lower(): value for name, value in found.items()} | beside


class Vasp(Program):
    """Its POTCARs, and an INCAR that it has read, are not among its parameters."""

    needs_cell = True

    @property
    def hears_state(self) -> bool:
        return self._tag("nelect") is not None  # Only the POTCARs tell what charge that is.

    def own_state(self) -> State:
        unpaired = whole(self._tag("nupdown"))
        return State(whole(self._tag("charge")), None if unpaired == -1 else unpaired)

    def check(self, atoms: Atoms, state: State) -> None:
        steps, mover = self._tag("nsw") or 0, self._tag("ibrion")
        if steps > 0 and mover != -1:
            raise _moves_atoms("VASP", f"nsw: {steps}")
        if mover in (5, 6, 7, 8):
            raise _moves_atoms("VASP", f"ibrion: {mover}")
        if self._tag("ml_lmlff"):
            raise InputError("with ml_lmlff, VASP may answer from its own force field")
        if not atoms.pbc.all():
            raise InputError("VASP needs a periodic cell: give it vacuum, and set pbc to True")

    @contextmanager
    def prepared(self, atoms: Atoms, state: State, careful: bool) -> Iterator[None]:
        command = self.calculator.make_command(self.calculator.command)
        with swapped(self.calculator, "command", anchored(command, self.calculator.directory)):
            yield

    @property
    def has_converged(self) -> bool:
        """VASP 5 says that EDIFF is reached also when it has run out of iterations."""
        outcar = Path(self.calculator.directory, "OUTCAR").read_text(errors="replace")
        limit = re.findall(r"^\s*NELM\s*=\s*(\d+)", outcar, re.M)[-1]  # VASP 6 echoes the INCAR.
        cycles = re.findall(r"Iteration\s*\d+\(\s*(\d+)\)", outcar)[-1]
        return super().has_converged and int(cycles) < int(limit)

    def _command(self) -> str:
        from_environment = (cfg.get(name) for name in self.calculator.env_commands)
        return self.calculator.command or next(filter(None, from_environment), "")

    def _tag(self, name: str) -> Any:
        kinds = ("int", "float", "bool", "input")
        values = [getattr(self.calculator, f"{kind}_params").get(name) for kind in kinds]
        return next((value for value in values if value is not None), None)


class Orca(Program):
    has_all_in_parameters = True
    hears_state = True

    def completed(self, state: State, atoms: Atoms) -> State:
        return state.otherwise(implied_state(atoms))

    def check(self, atoms: Atoms, state: State) -> None:
        if moving := re.search(r"\b(\w*opt(ts|h)?|md|irc|goat|neb\S*)\b", self._keywords, re.I):
            raise _moves_atoms("ORCA", moving[0])
        if "coords" in self.parameters.get("orcablocks", ""):
            raise InputError("with coords in orcablocks, ORCA would not be given the structure")
        if atoms.pbc.any():
            raise InputError("ORCA would ignore the cell. For a molecule, set pbc to False")
        check_electrons(atoms, self.own_state().otherwise(state))

    @property
    def ranks(self) -> int:
        """ORCA starts MPI by itself."""
        text = f"{self._keywords} {self.parameters.get('orcablocks', '')}"
        given = re.search(r"\b(?:nprocs\s+|pal)(\d+)", text, re.I)
        return max(int(given[1]), 1) if given else 1

    @contextmanager
    def prepared(self, atoms: Atoms, state: State, careful: bool) -> Iterator[None]:
        charge, spin = self.own_state().otherwise(state)
        keywords = self._keywords + ("" if "engrad" in self._keywords.lower() else " EnGrad")
        ours = {"charge": charge or 0, "mult": (spin or 0) + 1, "orcasimpleinput": keywords}
        with super().prepared(atoms, state, careful), self._with_parameters(**ours):
            yield

    @property
    def _keywords(self) -> str:
        return str(self.parameters.get("orcasimpleinput", "B3LYP def2-TZVP"))  # ASE's default


class Cp2k(Program):
    """Its input template may include files."""

    needs_cell = True
    hears_state = hears_moments = False

    def check(self, atoms: Atoms, state: State) -> None:
        _check_vacuum("CP2K", atoms)
        if not atoms.pbc.any() and self.parameters["poisson_solver"] == "auto":
            # ASE then chooses the solver of Martyna and Tuckerman.
            spans = np.ptp(atoms.get_scaled_positions(wrap=False), axis=0)
            if spans.max() > 0.5:
                raise InputError("CP2K needs a cell that is twice as wide as the molecule")

    @property
    def gives_stress(self) -> bool:
        """Unasked, CP2K would report zeros."""
        given = self.parameters
        return bool(given["stress_tensor"]) or "STRESS_TENSOR" in given["inp"].upper()

    @property
    def has_converged(self) -> bool:
        self.release()  # Its output is whole only then.
        output = Path(f"{self.calculator.label}.out")
        return not (output.exists() and b"SCF run NOT converged" in output.read_bytes())

    def release(self) -> None:
        self.calculator.close()

    @contextmanager
    def prepared(self, atoms: Atoms, state: State, careful: bool) -> Iterator[None]:
        self.release()  # A shell that is running has not been given its share of the threads.

        def scheme(spacing: re.Match[str]) -> str:
            return "SCHEME MONKHORST-PACK {} {} {}".format(*mesh_for(atoms, float(spacing[1])))

        try:
            with self._with_parameters(inp=_CP2K_SPACING.sub(scheme, self.parameters["inp"])):
                yield
        finally:
            self.release()


class Gpaw(Program):
    needs_cell = True
    has_all_in_parameters = hears_moments = True
    hears_state = False

    def check(self, atoms: Atoms, state: State) -> None:
        if atoms.cell.rank < 3:
            raise InputError("GPAW needs a cell around the atoms, with vacuum for a molecule")
        mode = self.parameters.get("mode")
        if (mode.get("name") if isinstance(mode, Mapping) else getattr(mode, "name", mode)) == "pw":
            _check_vacuum("GPAW", atoms)


def _check_vacuum(program: str, atoms: Atoms) -> None:
    """Plane waves repeat in every direction, whatever `pbc` says."""
    if atoms.cell.rank == 3:
        heights = 1 / np.linalg.norm(atoms.cell.reciprocal(), axis=1)
        vacuum = heights * (1 - np.ptp(atoms.get_scaled_positions(wrap=False), axis=0))
        if (vacuum[~atoms.pbc] >= _LEAST_VACUUM).all():
            return
    raise InputError(
        f"{program} takes every direction as periodic: give the cell at least "
        f"{_LEAST_VACUUM:.0f} Å of vacuum where it is not, or set pbc to True"
    )


def _moves_atoms(program: str, setting: str) -> InputError:
    return InputError(
        f"with {setting}, {program} would not give the forces of the geometry that it is asked "
        "about: a reference must be a single point"
    )
