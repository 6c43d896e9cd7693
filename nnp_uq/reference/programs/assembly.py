"""A reference as a tree: wrappers, such as ASE's sum, and the calculators inside them."""

import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ase.calculators.calculator import BaseCalculator
from ase.calculators.mixing import LinearCombinationCalculator
from ase.calculators.singlepoint import SinglePointCalculator

from nnp_uq.reference.programs import codes, libraries
from nnp_uq.reference.programs.base import Program


class Sum(libraries.Library):
    """It gives each part the whole structure, and adds their results."""


class Correction(Program):
    has_all_in_parameters = True


class Network(Program):
    """A model of ours, which refuses a state that it has not learned."""

    spin_offset = 0


# By the class's name, so that no optional package has to be imported.
_KNOWN: dict[str, type[Program]] = {
    "PySCFCalculator": libraries.PySCF,
    "NNPCalculator": Network,
    "TBLite": libraries.Xtb,
    "EMT": libraries.Emt,
    "LennardJones": libraries.Library,
    "MorsePotential": libraries.Library,
    "Espresso": codes.Espresso,
    "Vasp": codes.Vasp,
    "ORCA": codes.Orca,
    "CP2K": codes.Cp2k,
    "GPAW": codes.Gpaw,
    "GPAWCalculator": codes.Gpaw,
    "PureDFTD3": Correction,
    "DFTD3": Sum,
    "LinearCombinationCalculator": Sum,
    "SumCalculator": Sum,
    "MixedCalculator": Sum,
    "AverageCalculator": Sum,
}


@dataclass(frozen=True)
class Assembly:
    program: Program
    parts: tuple["Assembly", ...]
    is_readable: bool  # Its parameters and parts are all of its settings.
    writes_files: bool

    @classmethod
    def of(cls, calculator: Any, outer: tuple[int, ...] = ()) -> "Assembly":
        own = type(calculator)
        known = [base for base in own.__mro__ if base.__name__ in _KNOWN]
        kind = _KNOWN[known[0].__name__] if known else Program
        # A subclass keeps what its own constructor takes wherever it likes.
        is_plain = bool(known) and (known[0] is own or _arguments(own) <= _arguments(known[0]))
        outer = (*outer, id(calculator))
        parts = [cls.of(part, outer) for part in _inside(calculator) if id(part) not in outer]
        is_ours_alone = bool(known) and own.calculate is known[-1].calculate  # type: ignore[attr-defined]
        return cls(
            kind(calculator),
            tuple(parts),
            is_plain and kind.has_all_in_parameters,
            kind.writes_files or not is_ours_alone,
        )

    @property
    def weights(self) -> list[float] | None:
        calculator = self.program.calculator
        is_mixed = isinstance(calculator, LinearCombinationCalculator)
        return [float(weight) for weight in calculator.mixer.weights] if is_mixed else None

    def members(self) -> list["Assembly"]:
        """Itself and all inside it, each once."""
        inner = [member for part in self.parts for member in part.members()]
        return list({id(each.program.calculator): each for each in (self, *inner)}.values())

    def summands(self) -> list[Program]:
        """Those that surely get the whole structure. Another wrapper may hand on a piece."""
        if not isinstance(self.program, Sum):
            return [self.program]
        return [program for part in self.parts for program in part.summands()]

    def bearers_of_state(self) -> list[Program]:
        """Those whose charge and spin are the structure's, which a QM region's are not."""
        if type(self.program.calculator).__module__ == "ase.calculators.qmmm":
            return [self.program]
        inner = [program for part in self.parts for program in part.bearers_of_state()]
        return inner if isinstance(self.program, Sum) else [self.program, *inner]


def ranks_of(calculator: BaseCalculator) -> int:
    """The most MPI processes that one label of it has at a time."""
    return max(member.program.ranks for member in Assembly.of(calculator).members())


def _arguments(kind: type) -> set[str]:
    taken = inspect.signature(kind.__init__).parameters.values()  # type: ignore[misc]
    return {each.name for each in taken if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)}


def _inside(calculator: Any) -> Iterator[Any]:
    if isinstance(calculator, LinearCombinationCalculator):
        yield from calculator.mixer.calcs
        return
    for _, value in sorted(getattr(calculator, "__dict__", {}).items()):
        held = value.values() if isinstance(value, dict) else value
        for each in held if isinstance(value, dict | list | tuple) else [value]:
            if isinstance(each, BaseCalculator) and not isinstance(each, SinglePointCalculator):
                yield each
