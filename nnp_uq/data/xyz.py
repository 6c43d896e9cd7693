"""XYZ and extended XYZ, as programs and people write them."""

import io
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.data import chemical_symbols
from ase.io.extxyz import key_val_str_to_dict, read_xyz
from ase.io.formats import open_with_compression

from nnp_uq.data.source import Source
from nnp_uq.errors import InputError

# What a copy from a paper or a word processor brings: quotes around a value, and signs.
_CURLY_QUOTES, _DASHES = re.compile(r'(?<==)(\s*)[“”]([^“”"]*)[“”]'), str.maketrans("−–", "--")
_SIGN = re.compile(r'(?<=[\s="eE])[−–](?=[\d.])')
_KEYS = {name.lower(): name for name in ("Lattice", "Properties", "pbc")}
_COLUMNS = {"z": "Z", "move_mask": "move_mask"}
_COLUMNS |= dict.fromkeys(("species", "symbols", "element", "elements"), "species")
_COLUMNS |= dict.fromkeys(("pos", "position", "positions", "coords"), "pos")
_OTHER_UNITS = {"hartree", "hartrees", "ha", "eh", "au", "a.u.", "ry", "kcal/mol", "kj/mol"}
_LAMMPS_TITLE = re.compile(r"\s*Atoms\. Timestep")
# QM9 follows each molecule with its frequencies, SMILES and InChI.
_QM9_TITLE, _QM9_TRAILER = re.compile(r"gdb \d+\s"), 3


def open_text(path: Path, errors: str = "strict") -> io.TextIOWrapper:
    return io.TextIOWrapper(open_with_compression(str(path), "rb"), "utf-8-sig", errors)


def read_text(path: Path) -> str:
    with open_text(path) as file:
        return file.read()


def split_xyz(path: Path) -> Iterator[str]:
    """Each frame's text. ASE would take a blank line between frames for the end of the file."""
    with open_text(path) as text:
        index = spare = 0
        for count in (line for line in text if line.strip()):
            if not count.strip().isdecimal():
                if (spare := spare - 1) >= 0:
                    continue
                raise InputError(
                    f"{path}, frame {index}: expected a count of atoms, "
                    f"found {count[:60].strip()!r}"
                )
            lines = list(islice(text, int(count) + 1))
            if len(lines) <= int(count) or _ends_inside_a_number(lines[1:]):
                raise InputError(
                    f"{path}, frame {index}: the file is truncated, or lacks its comment line"
                )
            index, spare = index + 1, _QM9_TRAILER if _QM9_TITLE.match(lines[0]) else 0
            yield count + "".join(lines)


def parse_xyz_frame(text: str, where: str, source: Source | None = None) -> Atoms:
    """With a `source`, numbered types get its elements."""
    try:
        file = io.StringIO(_tidied(text, source))
        atoms: Atoms = next(read_xyz(file, 0, lambda line: _header(line, len(text))))
        if source is not None and "type" in atoms.arrays and not atoms.numbers.any():
            atoms.symbols = [source.element_of_type(kind) for kind in atoms.arrays["type"]]
        return atoms
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
    except KeyError as error:
        raise InputError(f"{where}: {error} is no element's symbol") from error
    except Exception as error:
        hint = ". Write decimals with a point" if re.search(r"'-?\d+,\d+'", str(error)) else ""
        raise InputError(f"{where} is truncated or malformed: {error!r}{hint}") from error


def parse_comment(line: str) -> dict[str, Any]:
    """The keys and values of an extended comment line."""
    if not line.isascii():
        line = _SIGN.sub("-", _CURLY_QUOTES.sub(r'\1"\2"', line))
    try:
        values = key_val_str_to_dict(line)
    except ValueError:  # ASE takes these two names with nine values only, so hide them from it.
        hidden = key_val_str_to_dict(re.sub(r"(stress|virial)(?=\s*=)", "\\1\0", line))
        values = {_shown(name): _shown(value) for name, value in hidden.items()}
    return {_KEYS.get(name.lower(), name): value for name, value in values.items()}


def _shown(value: Any) -> Any:
    return value.replace("\0", "") if isinstance(value, str) else value


def _tidied(text: str, source: Source | None) -> str:
    """As ASE wants it. Programs that write `Properties` get the rest right too."""
    count, header, rows = text.split("\n", 2)
    rows, lower = rows if rows.isascii() else rows.translate(_DASHES), header.lower()
    if not re.search(r"properties\s*=", lower):
        rows = re.sub(r"(?<=[\d.])([Dd]|\*\^)(?=[-+]?\d)", "e", rows)  # Fortran, Mathematica
        rows = re.sub(r"(?m)^\s*([A-Za-z]{1,2})\d+(?=\s)", r"\1", rows)  # C1, C2
        if source is None or not (source.types or _LAMMPS_TITLE.match(header)):
            rows = re.sub(r"(?m)^\s*(\d+)(?=\s)", lambda z: chemical_symbols[int(z[1])], rows)
    elif not re.search(r'properties\s*=\s*"?species:', lower):
        return "\n".join([count, header, rows])
    if source is not None and re.match(r"\s*(Type_?)?\d", rows):
        named = source.element_of_type
        rows = re.sub(r"(?m)^\s*(?:Type_?)?(\d+)(?=\s)", lambda kind: named(kind[1]), rows)
    return "\n".join([count, header, rows])


def _header(line: str, characters: int) -> dict[str, Any]:
    """ASE takes each word of a title for a key that is true: "no charge" would be a charge of 1."""
    if "=" not in line:
        return {}
    values = parse_comment(line)
    if "Lattice" in values and np.shape(values["Lattice"]) == (9,):
        values["Lattice"] = np.reshape(values["Lattice"], (3, 3), order="F")
    if isinstance(values.get("pbc"), str):
        values["pbc"] = [word[0] == "t" for word in _truths(values["pbc"])]
    if "Properties" in values:
        return values | {"Properties": _columns(values["Properties"], characters)}
    words = {
        k for k, v in values.items() if v is True and not re.search(rf"{re.escape(k)}\s*=", line)
    }
    values = {name: value for name, value in values.items() if name not in words}
    for unit in {word.lower() for word in words} & _OTHER_UNITS:  # Then it is no label in eV.
        values = {f"{k}_{unit}" if "energy" in k.lower() else k: v for k, v in values.items()}
    return values


def _truths(text: str) -> list[str]:
    words = text.lower().replace(",", " ").split()
    if not set(words) <= {"t", "f", "true", "false"}:
        raise InputError(f"pbc must be T or F for each direction, not {text!r}")
    return words


def _columns(properties: str, characters: int) -> str:
    """ASE knows its own columns in one spelling, and puts atoms without `pos` at the origin."""
    parts = properties.split(":")
    parts[::3] = [_COLUMNS.get(name.lower(), name) for name in parts[::3]]
    parts[1::3] = [kind.upper() for kind in parts[1::3]]
    if len(parts) % 3 or "pos" not in parts[::3]:
        raise InputError(f"Properties={properties} must list name:type:count, with pos:R:3")
    if sum(map(abs, map(int, parts[2::3]))) > characters:  # ASE would fill the memory with them.
        raise InputError(f"Properties={properties} lists more columns than its rows have")
    if parts[0] == "species":
        parts[1] = "S"
    return ":".join(parts)


def _ends_inside_a_number(rows: list[str]) -> bool:
    """A last row without its newline, and with fewer decimals than a fixed-width column."""
    if len(rows) < 2 or rows[-1].endswith("\n") or not all(row.strip() for row in rows):
        return False
    *others, last = (len(row.split()[-1].partition(".")[2]) for row in rows)
    return len(set(others)) == 1 and others[0] >= 8 and last < others[0]
