"""Making a reference calculator from its name or file."""

import hashlib
import importlib
import inspect
import os
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

from ase.calculators.calculator import BaseCalculator, StandardProfile
from ase.calculators.genericfileio import BaseProfile
from pydantic import BeforeValidator

from nnp_uq.errors import InputError, NNPError
from nnp_uq.reference.levels import name_level, reads_spin_as
from nnp_uq.reference.programs.assembly import Assembly
from nnp_uq.reference.programs.xtb_solvents import alpb
from nnp_uq.settings import Settings, read_yaml

_PYSCF = "nnp_uq.calculators.PySCFCalculator"
_XTB = "tblite.ase.TBLite"
_XTB_METHODS = {"xtb": "GFN2-xTB", "gfn2": "GFN2-xTB", "gfn1": "GFN1-xTB"}
_NNP = "nnp_uq.calculators.NNPCalculator"
_EMT = "ase.calculators.emt.EMT"


class Reference(Settings):
    """Any ASE calculator. Building it imports and runs the code that it names."""

    calculator: str
    arguments: dict[str, Any] = {}  # noqa: RUF012  (pydantic copies it)
    level: str | None = None  # a name for settings that are not among the calculator's parameters
    reads_spin_as: Literal["unpaired", "multiplicity"] | None = None  # from `atoms.info`

    @classmethod
    def named(cls, name: str) -> "Reference":
        """From `xtb`, `emt`, `functional/basis`, or the path of a YAML file or a model.

        `xtb` and a basis may be followed by `/solvent`.
        """
        if method := _XTB_METHODS.get(name.lower()):
            return cls(calculator=_XTB, arguments={"method": method, "verbosity": 0})
        if name.lower().endswith(".nnp"):
            if not (path := Path(name).absolute()).is_file():
                raise InputError(f"{name}: no such model file")
            level = f"the model {hashlib.sha256(path.read_bytes()).hexdigest()[:16]}"
            return cls(calculator=_NNP, arguments={"model": str(path)}, level=level)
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
        if xc in _XTB_METHODS:
            in_vacuum = cls.named(xc).arguments
            return cls(calculator=_XTB, arguments=in_vacuum | {"solvation": alpb(basis)})
        arguments = {"xc": xc, "basis": basis}
        if "/" in basis.strip("/") and not Path(basis).is_file():
            basis, _, solvent = (part.strip() for part in basis.partition("/"))
            arguments |= {"basis": basis, "solvent": solvent}
        return cls(calculator=_PYSCF, arguments=arguments)

    def with_state(self, charge: int | None, spin: int | None) -> "Reference":
        state = {k: v for k, v in (("charge", charge), ("spin", spin)) if v is not None}
        if self.calculator == _XTB and spin is not None:
            state["multiplicity"] = state.pop("spin") + 1
        elif self.calculator not in (_PYSCF, _XTB):
            if any(state.values()) and not self.reads_spin_as:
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
        arguments = {name: _with_calculators(value) for name, value in self.arguments.items()}
        try:
            if isinstance(arguments.get("profile"), dict):
                arguments["profile"] = _profile(factory, arguments["profile"])
            calculator = factory(**arguments)
        except NNPError:
            raise
        except Exception as error:
            raise InputError(f"{self.calculator} refused its arguments: {error}") from error
        if not hasattr(calculator, "get_forces"):
            raise InputError(f"{self.calculator} is not an ASE calculator")
        Assembly.of(calculator).program.release()
        if self.reads_spin_as:
            reads_spin_as(calculator, self.reads_spin_as)
        return calculator if self.level is None else name_level(calculator, self.level)


def _with_calculators(value: Any) -> Any:
    """A copy of an argument, in which each reference of its own is built."""
    if isinstance(value, list):
        return [_with_calculators(each) for each in value]
    if not isinstance(value, dict):
        return value
    if "." in str(value.get("calculator")):
        return Reference.parse(value).build()
    return {name: _with_calculators(each) for name, each in value.items()}


def _profile(factory: Any, given: dict[str, Any]) -> Any:
    """ASE wants an object that says how to start a program, of a class beside its calculator's."""
    homes = [sys.modules[kind.__module__] for kind in getattr(factory, "__mro__", [factory])]
    kinds = [
        kind
        for home in homes
        for _, kind in inspect.getmembers(home, inspect.isclass)
        if issubclass(kind, BaseProfile) and not inspect.isabstract(kind)
    ]
    paths = {name: _folder(name, given[name]) for name in given if name.endswith("_dir")}
    profile: Any = kinds[0] if kinds else StandardProfile
    return profile(**given | paths)


def _folder(name: str, text: str) -> str:
    path = Path(os.path.expandvars(text)).expanduser().absolute()
    if not path.is_dir():
        raise InputError(f"the profile's {name} is {path}, which is not a folder")
    return str(path)


def _by_name(value: Any) -> Any:
    return Reference.named(str(value)) if isinstance(value, str | Path) else value


# As a setting, which may also be a name or a file.
NamedReference = Annotated[Reference, BeforeValidator(_by_name)]
