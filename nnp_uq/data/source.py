"""How files are to be read, and what had to be assumed in reading one."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ase.data import chemical_symbols
from pydantic import ValidationInfo, field_validator

from nnp_uq.data.units import QUANTITIES, Quantity, factor
from nnp_uq.errors import InputError
from nnp_uq.settings import Settings

log = logging.getLogger(__name__)

ELEMENTS = frozenset(chemical_symbols[1:])


class ReadSettings(Settings):
    """What a file may leave unsaid: the names of its labels, its units and its elements."""

    energy_key: str | None = None
    forces_key: str | None = None
    stress_key: str | None = None
    virial_key: str | None = None
    dipole_key: str | None = None
    charges_key: str | None = None
    multiplicity_key: str | None = None
    length_unit: str | None = None
    energy_unit: str | None = None
    forces_unit: str | None = None
    stress_unit: str | None = None
    dipole_unit: str | None = None
    types: tuple[str, ...] | None = None  # the elements of numbered types, or NAME=element

    @field_validator("length_unit", "energy_unit", "forces_unit", "stress_unit", "dipole_unit")
    @classmethod
    def _is_a_unit(cls, unit: str | None, info: ValidationInfo) -> str | None:
        if unit is not None:
            factor(unit, next(q for q in QUANTITIES if info.field_name == f"{q}_unit"))
        return unit

    @field_validator("types", mode="before")
    @classmethod
    def _are_elements(cls, types: Any) -> Any:
        if isinstance(types, str):
            types = types.replace(",", " ").split()
        elif isinstance(types, Mapping):
            types = [f"{name}={symbol}" for name, symbol in types.items()]
        for entry in types if isinstance(types, list | tuple) else ():
            if (symbol := str(entry).rpartition("=")[2]).capitalize() not in ELEMENTS:
                raise ValueError(f"{symbol!r} is no element's symbol")
        return types

    @staticmethod
    def split(keywords: Mapping[str, Any]) -> tuple["ReadSettings", dict[str, Any]]:
        """These settings, and the keywords that are not among them."""
        own = {k: v for k, v in keywords.items() if k in ReadSettings.model_fields}
        return ReadSettings.parse(own), {k: v for k, v in keywords.items() if k not in own}


@dataclass
class Source:
    """A file while it is read."""

    path: Path
    settings: ReadSettings
    is_quiet: bool = False  # for a caller that shows the notes itself
    notes: list[str] = field(default_factory=list)
    fixes_units: bool = False  # by its format, whose reader then gives Å and eV
    customary_units: Mapping[Quantity, str] = field(default_factory=dict)  # if not Å and eV
    known_units: set[Quantity] = field(default_factory=set)  # declared, or given by a flag
    origins: list[str] = field(default_factory=list)  # where frames have names of their own

    def __post_init__(self) -> None:
        entries = (entry.rpartition("=") for entry in self.settings.types or ())
        self.types = {
            name or str(place): symbol.capitalize()
            for place, (name, _, symbol) in enumerate(entries, start=1)
        }

    def note(self, text: str) -> None:
        """Tell the user, once, of something that was assumed or left out."""
        if text not in self.notes:
            self.notes.append(text)
            if not self.is_quiet:
                log.warning("%s: %s", self.path, text)

    def origin(self, index: int) -> str:
        return self.origins[index] if self.origins else f"{self.path}, frame {index}"

    def element_of_type(self, kind: object) -> str:
        if str(kind) not in self.types:
            lacking = f"--types names no type {kind}" if self.types else "its atoms have types only"
            raise InputError(f"{lacking}: name their elements in order, as in --types H,O")
        return self.types[str(kind)]


def listed(indices: Iterable[object], most: int = 8) -> str:
    names = [str(index) for index in indices]
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
