"""Which format a file is in, and what to do about those that are known and not read."""

import re
from pathlib import Path

from ase.io.formats import (
    PEEK_BYTES,
    UnknownFileTypeError,
    extension2format,
    filetype,
    get_compression,
    ioformats,
    open_with_compression,
)

from nnp_uq.data.source import Source
from nnp_uq.data.xyz import open_text
from nnp_uq.errors import InputError

_WITH_ASE = "and write its frames to extended XYZ with ASE"
_WITH_BABEL = "convert it with Open Babel, as in `obabel FILE -O structures.xyz`"
_WITH_DPDATA = f"load it with dpdata.LabeledSystem, call to_ase_structure(), {_WITH_ASE}"
# Numbered rows with a type after the position, and no extended comment line.
_TINKER = r"\A\s*\d+.*\n([^=\n]*\n)?\s*1 +[A-Za-z]\S*( +-?\d+\.\d+){3} +\d+\b"

# What its text starts with or holds, what it is, and the way to a format that is read.
_UNREAD_TEXTS = (
    (r"(?m)^BEGIN_CFG", "an MLIP (MTP) .cfg file", f"load it with maml's read_cfgs {_WITH_ASE}"),
    (r"@<TRIPOS>", "a Tripos MOL2 file", _WITH_BABEL),
    (r"(?m)^M  V30 ", "a V3000 molfile", _WITH_BABEL),
    (_TINKER, "Tinker XYZ", _WITH_BABEL),
    (r"(?m)^Number of atoms +I +\d", "a Gaussian formatted checkpoint", _WITH_DPDATA),
    (r"(?m)^ {8,}(WELCOME TO )?ABACUS\b", "ABACUS output", _WITH_DPDATA),
    (r"\*  WELCOME TO SIESTA  \*", "SIESTA output", _WITH_DPDATA),
    (r"Psi4: An Open-Source", "Psi4 output", _WITH_DPDATA),
    (r"\A\s*\d+\s*\n# CELL\(", "i-PI's XYZ", "have i-PI write it with format='ase'"),
    (r"\ALAMMPS \(\d", "a LAMMPS log", "name the run's dump or data file"),
    (
        r"\bxmlns:fpmd=",
        "Qbox output",
        "load it with ASE, which leaves it in atomic units, and convert those",
    ),
    (r"(?m)^_atom_site\.Cartn_x", "an mmCIF file", "convert it with `gemmi convert FILE out.pdb`"),
)
_UNREAD_SUFFIXES = (
    ("npz npy", "NumPy arrays", f"load them with numpy.load {_WITH_ASE}, in Å and eV"),
    ("pkl pickle pckl gzip pt pth", "a pickle", f"if you trust it, load it yourself {_WITH_ASE}"),
    ("lmdb aselmdb", "an LMDB database", f"open it with ase-db-backends {_WITH_ASE}"),
    ("parquet csv tsv xlsx", "a table", f"load it with pandas {_WITH_ASE}"),
    ("xtc trr tpr", "a GROMACS binary", "convert it with `gmx trjconv -o frames.pdb`"),
    ("dcd", "a DCD trajectory, without elements", "convert it to PDB with MDAnalysis or VMD"),
    ("smi smiles inchi", "a list of molecules", "build them with `obabel FILE --gen3d -O out.xyz`"),
    ("bin lammpsbin", "a binary dump", "convert it with LAMMPS's binary2txt"),
    ("zip tar tgz 7z", "an archive", "unpack it first"),
    ("nnp", "a model", "name a file of structures"),
)
# ASE knows these badly, or not at all.
_SIGNATURES = {
    "lammps-dump-text": r"\A\s*ITEM: (TIMESTEP|UNITS|TIME)\s",
    "lammps-data": r"(?m)^\s*\d+\s+atom types\b",
    "cp2k-out": r"(?m)^ (CP2K\| version string|DBCSR\| )",
    "runnerdata": r"(?m)^\s*begin\b.*\n(.*\n)*?\s*atom\s+[-\d.]",
    "vasp-out": r"\A\s*vasp\.\d",
    "vasp-xml": r"\A\s*(<\?xml.*\s*)?<modeling>",
    "db": r"\ASQLite format 3",
}
# These say more than a name that ASE knows. Outputs come first, since they may echo an input.
_PROGRAMS = {
    "abinit-out": r"(?m)^\.Version \S+ of ABINIT",
    "aims-output": r"(?m)^ +Invoking FHI-aims",
    "espresso-out": r"(?m)^ +Program PWSCF",
    "gaussian-out": r"(?m)^ *Entering Gaussian System",
    "nwchem-out": r"Northwest Computational Chemistry Package",
    "orca-output": r"\* O   R   C   A \*",
    "castep-castep": r"CCC +AA +SSS +TTTTT +EEEEE +PPPP",
    "espresso-in": r"(?im)^[ \t]*&system\b(?s:.*)^[ \t]*ATOMIC_SPECIES",
}
_ROW = r"([ \t]+[-+]?[\d.]\S*){3}"
# For a file whose name says nothing.
_LAYOUTS = {
    "extxyz": rf"\A\s*\d+[ \t]*\n(.*Properties=|.*\n[ \t]*[A-Za-z]{{1,2}}\d*{_ROW})",
    "aims": rf"(?m)^[ \t]*atom(_frac)?{_ROW}",
    "cif": r"(?m)^[ \t]*_atom_site_(fract|Cartn)_x",
    "proteindatabank": r"(?m)^(ATOM  |HETATM).{24}( *-?\d+\.\d{3}){3}",
    "sdf": r"\A(.*\n){3}.* V2000",
    "vasp": r"\A(.*\n){6,8}[ \t]*(?i:direct|cartesian)[ \t]*\n",
    "dlp4": r"\A.*\n *[012] +[0-7]\b.*\n(.*\d\.\d.*\n){0,3} *[A-Za-z]\S* +1\s",
}
# What ASE would pass over in a format, and so misread it.
_UNSUPPORTED = {
    "castep-castep": (
        r"(?m)^ *output +(length unit +: (?!A\b)|energy unit +: (?!eV\b)"
        r"|force unit +: (?!eV/A\b)|pressure unit +: (?!GPa\b))",
        "other units than Å, eV and GPa",
    ),
    "cp2k-restart": (r"(?im)^ *(SCALED +\.?T|UNIT +bohr)", "coordinates that are not in Å"),
    "cube": (
        r"\A(.*\n){3,5} *-\d+ ",
        "a negative count of grid points, which leaves its unit in doubt",
    ),
    "dftb": (
        r"(?i)(TypesAndCoordinates|LatticeVectors)(?!\s*\[(angstrom|aa)\])",
        "lengths that are not in Å",
    ),
    "nwchem-in": (r"(?im)^ *geometry.* units +(?!an)", "lengths that are not in Å"),
    "nwchem-out": (r"Output coordinates in (?!angstroms)", "lengths that are not in Å"),
    "turbomole-gradient": (r"\$(gradlatt|periodic)", "a periodic cell"),
}
_UNREAD_MASSES = {
    "abinit-in": r"(?m)^\s*amu\s",
    "aims": r"(?m)^\s*isotope\s",
    "cp2k-restart": r"(?m)^\s*MASS\s",
    "nwchem-in": r"(?i)\smass\s+\d",
    "turbomole": r"\bmass\s*=",
}
# These say more than any word in the rest of the name, or in a comment.
_SUFFIXES = {"xyz": "extxyz", "extxyz": "extxyz", "cif": "cif", "pdb": "proteindatabank"}
_BINARY_SUFFIXES = {"traj": "traj", "db": "db", "h5": "deepmd-hdf5", "hdf5": "deepmd-hdf5"}
# ASE takes each of these for one program's file, whatever it holds.
_VAGUE_SUFFIXES = ("out", "log", "data", "dat", "in")


def format_of(path: Path) -> str:
    """ASE's name for it, if it has one."""
    name = Path(get_compression(path.name)[0])
    suffix = name.suffix.lower().removeprefix(".")
    if suffix in _BINARY_SUFFIXES:
        return _BINARY_SUFFIXES[suffix]
    with open_with_compression(str(path), "rb") as file:
        start = file.read(PEEK_BYTES)
    head = "\n".join(start.decode("utf-8-sig", "replace").splitlines())
    for pattern, what, how in _UNREAD_TEXTS:
        if re.search(pattern, head):
            raise unread(path, what, how)
    if re.search(r"-(frc|vel)-\d+\.xyz$", name.name):
        raise unread(path, "CP2K's forces or velocities", "name the folder of its run")
    if form := _first_match(_SIGNATURES, head):
        return form
    if suffix in _SUFFIXES:
        return _SUFFIXES[suffix]
    if form := _first_match(_PROGRAMS, head):
        return form
    try:
        form = filetype(str(path.absolute()))
    except UnknownFileTypeError:
        form = ""
    is_read = form in ioformats and ioformats[form].can_read
    if is_read and (ioformats[form].match_name(name.name) or ioformats[form].match_magic(start)):
        return form
    for suffixes, what, how in _UNREAD_SUFFIXES:
        if suffix in suffixes.split():
            raise unread(path, what, how)
    if is_read and suffix not in _VAGUE_SUFFIXES:
        return form
    if form := _first_match(_LAYOUTS, head) or _by_earlier_suffix(name.name):
        return form
    raise InputError(
        f"{path} is of no known format, by its name or by its first lines: "
        "end the name in that of its format, such as .xyz or .cif, or convert it"
    )


def _first_match(patterns: dict[str, str], text: str) -> str:
    return next((form for form, pattern in patterns.items() if re.search(pattern, text)), "")


def _by_earlier_suffix(name: str) -> str:
    """Copies and restarts get names like md.gro.bak, #md.gro.1# or run.xsf-002."""
    known = {k: v.name for k, v in extension2format.items() if v.can_read}
    known |= _SUFFIXES | _BINARY_SUFFIXES
    suffixes = re.findall(r"\.([a-z][a-z0-9]*)", name.lower())
    return next((known[s] for s in suffixes[::-1] if s in known and s not in _VAGUE_SUFFIXES), "")


def check_supported(source: Source, form: str) -> None:
    if form not in _UNSUPPORTED | _UNREAD_MASSES:
        return
    with open_text(source.path, errors="replace") as file:
        text = file.read()
    if form in _UNSUPPORTED and re.search(_UNSUPPORTED[form][0], text):
        what = f"{ioformats[form].description} with {_UNSUPPORTED[form][1]}"
        raise unread(source.path, what, "convert it to extended XYZ, in Å and eV")
    if form in _UNREAD_MASSES and re.search(_UNREAD_MASSES[form], text):
        source.note("its masses are not read: for isotopes, use extended XYZ with a column masses")


def unread(path: Path, what: str, how: str) -> InputError:
    return InputError(f"{path} is {what}, which nnp-uq does not read: {how}")
