"""Structure files of which ASE guesses the elements, or drops frames or the charge."""

import io
import re
from itertools import islice

import ase.io
import numpy as np
from ase import Atoms
from ase.io.cif import CIFBlock, parse_cif

from nnp_uq.data.conventions import FULL_OCCUPANCY
from nnp_uq.data.source import ELEMENTS, Source
from nnp_uq.data.xyz import open_text
from nnp_uq.errors import InputError

# Atoms of these are named by one letter and their place: CA is a carbon, and HG a hydrogen.
_ORGANIC = "HCNOSP"
_ORGANIC_RESIDUES = re.compile(
    r"[NC]?(ALA|ARG|AS[NPH]|CY[SXM]|GL[NUYH]|HI[SDEP]|HS[DEP]|ILE|LEU|LY[SN]|MET|PHE|PRO|SER|THR"
    r"|TRP|TYR|VAL)|ACE|NME|[DR]?[ACGTU][35]?|HOH|SOL|WAT|TIP\w*|SPC\w*"
)
_NEVER_ORGANIC = ("Cl", "Si")
_CHARMM_IONS = {"SOD": "Na", "POT": "K", "CLA": "Cl", "CAL": "Ca", "CES": "Cs", "LIT": "Li"}
_SDF_CHARGES = {1: 3, 2: 2, 3: 1, 5: -1, 6: -2, 7: -3}


def read_cif(source: Source) -> list[Atoms]:
    with open_text(source.path, errors="replace") as text:  # Old ones name authors in Latin-1.
        blocks = list(parse_cif(io.BytesIO(text.read().encode())))
    structures = []
    for block in blocks:
        tags = dict(block)
        # ASE would end a symbol at its second capital: CL would be carbon.
        if symbols := _loop(tags.get("_atom_site_type_symbol")):
            tags["_atom_site_type_symbol"] = [_capitalised(str(each)) for each in symbols]
        elif labels := _loop(tags.get("_atom_site_label")):
            tags["_atom_site_type_symbol"] = [
                element_of_name(str(each), "", source) for each in labels
            ]
        if (block := CIFBlock(block.name, tags)).has_structure():
            structures.append(block.get_atoms())
    return structures


def read_pdb(source: Source) -> list[Atoms]:
    with open_text(source.path) as text:
        lines = text.read().splitlines()
    structures, cell, rows = [], "", []
    for line in [*lines, "END"]:
        if line.startswith("CRYST1"):
            # The format's way to say that there is no cell.
            cell = "" if all(float(side) <= 1 for side in line[6:33].split()) else line
        elif line.startswith(("ATOM", "HETATM")):
            symbol = line[76:78].strip()
            if not symbol.isalpha():
                symbol = element_of_name(line[12:16].strip(), line[17:21].strip(), source)
            rows.append(f"{line[:76]:76}{symbol:>2}{line[78:]}")
        elif line.startswith("END") and rows:
            structures.append(_pdb_model(cell, rows, source))
            rows = []
    return structures


def _pdb_model(cell: str, rows: list[str], source: Source) -> Atoms:
    if len({row[16] for row in rows} - {" "}) > 1:
        raise InputError(
            "some atoms have alternate locations, each partly occupied: keep one of each"
        )
    atoms = _read("\n".join([cell, *rows]), "proteindatabank")
    shares = atoms.arrays.get("occupancy", np.ones(1))
    if ((shares > 0) & (shares < FULL_OCCUPANCY)).any():  # Programs keep other things there too.
        source.note("some occupancies are under 1, and those atoms are taken as whole")
    if charges := [int(row[79] + row[78]) for row in rows if re.match(r"\d[-+]", row[78:])]:
        atoms.info["charge"] = sum(charges)
        source.note("its charge is taken to be the sum of its formal charges")
    return atoms


def read_gro(source: Source) -> list[Atoms]:
    structures: list[Atoms] = []
    with open_text(source.path) as text:
        for title in text:
            if not (count := next(text, "")).strip():
                break
            rows = list(islice(text, int(count) + 1))
            if len(rows) <= int(count):
                raise InputError(f"{source.origin(len(structures))}: the file is truncated")
            atoms = _read("".join([title, count, *rows]), "gromacs")
            velocities = atoms.get_velocities()
            names = zip(atoms.arrays["atomtypes"], atoms.arrays["residuenames"], strict=True)
            atoms.symbols = [element_of_name(name, residue, source) for name, residue in names]
            if "momenta" in atoms.arrays:
                atoms.set_velocities(velocities)
            atoms.pbc &= atoms.cell.lengths() > 0
            structures.append(atoms)
    return structures


def read_sdf(source: Source) -> list[Atoms]:
    with open_text(source.path) as text:
        records = re.split(r"(?m)^\$\$\$\$.*\n?", text.read())
    return [_sdf_record(record, source) for record in records if record.strip()]


def _sdf_record(record: str, source: Source) -> Atoms:
    atoms, lines = _read(record, "sdf"), record.split("\n")
    if len(atoms) != int(lines[3][:3]):
        raise InputError("the file is truncated")
    if lines[1][20:22] == "2D":
        source.note("its molecules are flat drawings, which may lack their hydrogens as well")

    def listed(kind: str) -> list[tuple[int, int]]:
        rows = (line.split()[3:] for line in lines if line.startswith(f"M  {kind}"))
        return [(int(a), int(b)) for row in rows for a, b in zip(row[::2], row[1::2], strict=True)]

    in_rows = (_SDF_CHARGES.get(int(row[36:39].strip() or 0), 0) for row in lines[4:][: len(atoms)])
    if charge := sum(value for _, value in listed("CHG")) if listed("CHG") else sum(in_rows):
        atoms.info["charge"] = charge
    if spin := sum(value - 1 for _, value in listed("RAD") if value):
        atoms.info["spin"] = spin
    if isotopes := listed("ISO"):
        masses = atoms.get_masses()
        masses[[index - 1 for index, _ in isotopes]] = [mass for _, mass in isotopes]
        atoms.set_masses(masses)
        source.note("its isotopes are given their mass numbers as masses")
    return atoms


def element_of_name(name: str, residue: str, source: Source) -> str:
    """Of an atom that has only a name. A name that could mean two elements is refused."""
    letters = re.sub(r"^\d*([A-Za-z]*).*", r"\1", name)
    if given := source.types.get(name) or source.types.get(letters):
        return given
    if letters in ELEMENTS or letters == "D":
        return letters
    one, two = letters[:1].upper(), letters[:2].capitalize()
    is_ion = letters.upper() == residue.upper().rstrip("+-0123456789")
    if is_ion and letters.upper() in _CHARMM_IONS:
        return _CHARMM_IONS[letters.upper()]
    if one and one in _ORGANIC and _ORGANIC_RESIDUES.fullmatch(residue.upper()):
        return one
    is_organic = bool(one) and one in _ORGANIC
    if two in ELEMENTS and len(letters) <= 2:
        if is_ion or not is_organic or two in _NEVER_ORGANIC:
            return two
        doubt = f"may be {one} or {two}"
    elif is_organic and not is_ion:
        return one
    else:
        doubt = "names no element"
    raise InputError(f"the atom name {name!r} {doubt}: give it one, as in --types {letters}={one}")


def _capitalised(symbol: str) -> str:
    return symbol.capitalize() if symbol[:2].capitalize() in ELEMENTS else symbol


def _loop(values: object) -> list[object]:
    return values if isinstance(values, list) else []


def _read(text: str, form: str) -> Atoms:
    return next(ase.io.iread(io.StringIO(text), ":", form))
