"""Making a reference calculator from its name or file."""

import importlib
from pathlib import Path
from typing import Annotated, Any

from ase.calculators.calculator import BaseCalculator
from pydantic import BeforeValidator

from nnp_uq.errors import InputError, NNPError
from nnp_uq.settings import Settings, read_yaml

_PYSCF = "nnp_uq.calculators.PySCFCalculator"
_XTB = "tblite.ase.TBLite"
_EMT = "ase.calculators.emt.EMT"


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
