"""XYZ and extended XYZ, as programs and people write them."""

import io
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import ase.io
import numpy as np
from ase import Atoms
from ase.data import chemical_symbols
from ase.io.extxyz import key_val_str_to_dict
from ase.io.formats import open_with_compression

from nnp_uq.errors import InputError

# What a copy from a paper or a word processor brings.
_TYPOGRAPHY = str.maketrans("−–“”", '--""')
_KEYS = {name.lower(): name for name in ("Lattice", "Properties", "pbc", "charge", "spin")}
_OTHER_UNITS = {"hartree", "hartrees", "ha", "eh", "au", "a.u.", "ry", "kcal/mol", "kj/mol"}


def open_text(path: Path) -> io.TextIOWrapper:
    return io.TextIOWrapper(open_with_compression(str(path), "rb"), encoding="utf-8-sig")


def split_xyz(path: Path) -> Iterator[str]:
    """Each frame's text. ASE would take a blank line between frames for the end of the file."""
    with open_text(path) as text:
        for index, count in enumerate(line for line in text if line.strip()):
            where = f"{path}, frame {index}"
            if not count.strip().isdecimal():
                raise InputError(
                    f"{where}: expected a count of atoms, found {count[:60].strip()!r}"
                )
            lines = list(islice(text, int(count) + 1))
            if len(lines) <= int(count) or _ends_inside_a_number(lines[1:]):
                raise InputError(f"{where}: the file is truncated, or lacks its comment line")
            yield count + "".join(lines)


def parse_xyz_frame(text: str, where: str) -> Atoms:
    try:
        file = io.StringIO(_tidied(text))
        return next(ase.io.iread(file, 0, "extxyz", properties_parser=_header))
    except KeyError as error:
        raise InputError(f"{where}: {error} is no element's symbol") from error
    except Exception as error:
        hint = ". Write decimals with a point" if re.search(r"'-?\d+,\d+'", str(error)) else ""
        raise InputError(f"{where} is truncated or malformed: {error!r}{hint}") from error


def _tidied(text: str) -> str:
    """As ASE wants it. Programs that write `Properties` get the rest right too."""
    count, header, rows = (text if text.isascii() else text.translate(_TYPOGRAPHY)).split("\n", 2)
    if "properties=" not in header.lower():
        rows = re.sub(r"(?<=[\d.])[Dd](?=[-+]?\d)", "e", rows)  # Fortran's exponents
        rows = re.sub(r"(?m)^\s*([A-Za-z]{1,2})\d+(?=\s)", r"\1", rows)  # C1, C2
        rows = re.sub(r"(?m)^\s*(\d+)(?=\s)", lambda z: chemical_symbols[int(z[1])], rows)
    return "\n".join([count, header, rows])


def _header(line: str) -> dict[str, Any]:
    """ASE takes each word of a title for a key that is true: "no charge" would be a charge of 1."""
    if "=" not in line:
        return {}
    values = {_KEYS.get(k.lower(), k): v for k, v in key_val_str_to_dict(line).items()}
    if "Lattice" in values and np.shape(values["Lattice"]) == (9,):
        values["Lattice"] = np.reshape(values["Lattice"], (3, 3), order="F")
    if isinstance(values.get("pbc"), str):
        values["pbc"] = [{"t": True, "f": False}[word[0]] for word in values["pbc"].lower().split()]
    if "Properties" in values:
        return values
    words = {
        k for k, v in values.items() if v is True and not re.search(rf"{re.escape(k)}\s*=", line)
    }
    values = {name: value for name, value in values.items() if name not in words}
    for unit in {word.lower() for word in words} & _OTHER_UNITS:  # Then it is no label in eV.
        values = {f"{k}_{unit}" if "energy" in k.lower() else k: v for k, v in values.items()}
    return values


def _ends_inside_a_number(rows: list[str]) -> bool:
    """A last row without its newline, and with fewer decimals than a fixed-width column."""
    if len(rows) < 2 or rows[-1].endswith("\n") or not all(row.strip() for row in rows):
        return False
    *others, last = (len(row.split()[-1].partition(".")[2]) for row in rows)
    return len(set(others)) == 1 and others[0] >= 8 and last < others[0]
