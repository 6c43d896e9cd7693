"""Making a reference calculator from its name or file, and asking it for a label."""

import importlib
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from ase import Atoms
from ase.calculators.calculator import BaseCalculator
from ase.calculators.emt import EMT
from pydantic import BeforeValidator

from nnp_uq.calculators.dft.calculator import PySCFCalculator
from nnp_uq.data.frames import Frame
from nnp_uq.data.level import Level
from nnp_uq.errors import InputError, NNPError, ReferenceFailed
from nnp_uq.settings import Settings, read_yaml

_PYSCF = "nnp_uq.calculators.PySCFCalculator"
_XTB = "tblite.ase.TBLite"
_EMT = "ase.calculators.emt.EMT"
# They say how a program runs, not what it computes.
_INCIDENTAL = {"verbosity", "txt", "command", "directory", "label", "ncore", "npar", "kpar"}
_INCIDENTAL |= {"max_iterations", "mixer_damping", "maxiter", "nelm"}
_CAREFUL_XTB = {"mixer_damping": 0.1, "max_iterations": 2000}
_DIAGNOSTICS = ("s_squared", "gap")


class Reference(Settings):
    """Any ASE calculator. Building it imports and runs the code that it names."""

    calculator: str
    arguments: dict[str, Any] = {}  # noqa: RUF012  (pydantic copies it)

    @classmethod
    def named(cls, name: str) -> "Reference":
        """From `xtb`, `emt`, `functional/basis` or the path of a YAML file."""
        if name.lower() == "xtb":
            return cls(calculator=_XTB, arguments={"method": "GFN2-xTB", "verbosity": 0})
        if name.lower() == "emt":
            return cls(calculator=_EMT)
        if Path(name).is_file() or name.lower().endswith((".yaml", ".yml")):
            return cls.parse(read_yaml(name))
        xc, _, basis = (part.strip().lower() for part in name.partition("/"))
        if not (xc and basis):
            raise InputError(
                f"unknown reference {name!r}: give functional/basis (such as pbe/def2-svp), "
                "xtb, emt or a YAML file"
            )
        return cls(calculator=_PYSCF, arguments={"xc": xc, "basis": basis})

    @property
    def is_built_in(self) -> bool:
        """These write no files."""
        return self.calculator in (_PYSCF, _XTB, _EMT)

    def with_state(self, charge: int | None, spin: int | None) -> "Reference":
        state = {k: v for k, v in (("charge", charge), ("spin", spin)) if v is not None}
        if self.calculator == _XTB and spin is not None:
            state["multiplicity"] = state.pop("spin") + 1
        elif self.calculator not in (_PYSCF, _XTB):
            if any(state.values()):
                raise InputError(
                    f"charge and spin cannot be passed on to {self.calculator}: "
                    "give them among its own arguments, in a reference file"
                )
            return self
        for name, value in state.items():
            if self.arguments.get(name, value) not in (value, None):
                raise InputError(f"{name} is {value}, but {self.arguments[name]} in the reference")
        return self.model_copy(update={"arguments": {**self.arguments, **state}})

    def build(self) -> BaseCalculator:
        module, _, name = self.calculator.rpartition(".")
        try:
            factory = getattr(importlib.import_module(module), name)
        except (ImportError, AttributeError, ValueError) as error:
            hint = ' Install the extra: pip install ".[xtb]"' if self.calculator == _XTB else ""
            raise InputError(f"cannot import {self.calculator}: {error}.{hint}") from None
        try:
            calculator = factory(**self.arguments)
        except NNPError:
            raise
        except Exception as error:
            raise InputError(f"{self.calculator} refused its arguments: {error}") from error
        if not hasattr(calculator, "get_forces"):
            raise InputError(f"{self.calculator} is not an ASE calculator")
        return calculator


def _by_name(value: Any) -> Any:
    return Reference.named(str(value)) if isinstance(value, str | Path) else value


# As a setting, which may also be a name or a file.
NamedReference = Annotated[Reference, BeforeValidator(_by_name)]


def level_of(calculator: BaseCalculator, atoms: Atoms) -> Level:
    """The calculator's level of theory for this structure, once it is known to apply to it."""
    if isinstance(calculator, PySCFCalculator):
        return calculator.level(atoms)
    if isinstance(calculator, EMT):
        _check_emt(atoms)
    parameters = dict(getattr(calculator, "parameters", None) or {})
    defaults = getattr(calculator, "default_parameters", None) or {}
    chosen = {
        name: _plain(value)
        for name, value in parameters.items()
        if name not in _INCIDENTAL
        and value is not None
        and (name not in defaults or _plain(value) != _plain(defaults[name]))
    }
    if type(calculator).__name__ == "TBLite":
        chosen |= _xtb_state(parameters, atoms)
    return {**chosen, "program": type(calculator).__name__.lower()}


def relabeller(
    calculator: BaseCalculator, like: Atoms, level: Level, label: Callable[[Atoms], Frame]
) -> Callable[[Atoms], Frame | None]:
    """Labels an imported structure in the charge and spin of `like`, if the level applies to it."""

    def relabel(imported: Atoms) -> Frame | None:
        work = imported.copy()
        work.info = {k: like.info[k] for k in ("charge", "spin") if k in like.info}
        try:
            if level_of(calculator, work) != level:
                return None
        except InputError:
            return None
        return label(work)

    return relabel


def _check_emt(atoms: Atoms) -> None:
    from ase.calculators.emt import parameters

    if missing := set(atoms.get_chemical_symbols()) - set(parameters):
        raise InputError(f"EMT has no parameters for {', '.join(sorted(missing))}")


def _xtb_state(parameters: dict[str, Any], atoms: Atoms) -> Level:
    charge, multiplicity = parameters.get("charge"), parameters.get("multiplicity")
    charge = round(atoms.get_initial_charges().sum() if charge is None else charge)
    if multiplicity is None:
        multiplicity = round(abs(atoms.get_initial_magnetic_moments().sum())) + 1
    for name, key, value in (
        ("charge", "charge", charge),
        ("spin", "multiplicity", multiplicity - 1),
    ):
        if parameters.get(key) is None and atoms.info.get(name, value) != value:
            raise InputError(
                f"the structure says {name}={atoms.info[name]}, which xtb does not read: "
                f"give --{name}"
            )
    if not atoms.pbc.any() and (atoms.numbers.sum() - charge - multiplicity) % 2 == 0:
        raise InputError(
            f"charge {charge} and spin {multiplicity - 1} do not fit {atoms.get_chemical_formula()}"
            ". Spin is the number of unpaired electrons, not the multiplicity"
        )
    return {"charge": charge, "multiplicity": multiplicity}


def _plain(value: Any) -> Any:
    """As JSON would give it back, and the same in every process."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, dict):
        return {str(name): _plain(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, str | int | float | None):
        return value
    return value.__name__ if inspect.isroutine(value) else type(value).__name__


def compute_label(calculator: BaseCalculator, atoms: Atoms) -> Frame:
    """A result that can be trusted, or `ReferenceFailed`."""
    try:
        return _ask(calculator, atoms)
    except ReferenceFailed:
        # PySCFCalculator retries by itself, and other programs' means are unknown.
        if type(calculator).__name__ != "TBLite":
            raise
        return _ask(type(calculator)(**{**calculator.parameters, **_CAREFUL_XTB}), atoms)


def _ask(calculator: BaseCalculator, atoms: Atoms) -> Frame:
    work = atoms.copy()
    work.set_constraint()
    work.calc = calculator
    offered = getattr(calculator, "implemented_properties", ())
    try:
        forces = work.get_forces()
        energy = work.get_potential_energy()
        energy = calculator.results.get("free_energy", energy)
        stress = _stress(work) if "stress" in offered and work.pbc.any() else None
    except NNPError:
        raise
    except Exception as error:  # Calculators have no common way to report a failed run.
        raise ReferenceFailed(f"the reference failed: {error!r}") from error
    if getattr(calculator, "converged", None) is False:
        raise ReferenceFailed("the reference did not converge")
    if not all(np.isfinite(x).all() for x in (energy, forces, stress) if x is not None):
        raise ReferenceFailed("the reference gave a value that is not finite")
    notes = {k: calculator.results[k] for k in _DIAGNOSTICS if k in calculator.results}
    return Frame(work.copy(), float(energy), np.array(forces), stress, notes=notes)


def _stress(atoms: Atoms) -> np.ndarray | None:
    try:
        return np.array(atoms.get_stress()) if atoms.cell.rank == 3 else None
    except NotImplementedError:  # Offered by the class, but not with these settings.
        return None
