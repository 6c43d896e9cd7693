"""Programs' input and grid files, of which ASE drops the cell, the units or the isotopes."""

import io
import re

import ase.io
import numpy as np
from ase import Atoms, units
from ase.geometry import cellpar_to_cell
from ase.io import dlp4, espresso
from ase.io.cube import read_cube as read_grid
from ase.io.gaussian import GaussianConfiguration
from ase.neighborlist import natural_cutoffs, neighbor_list

from nnp_uq.data.conventions import adopt_isotopes
from nnp_uq.data.fields import results_of, set_results
from nnp_uq.data.formats.molecules import element_of_name
from nnp_uq.data.source import Source
from nnp_uq.data.xyz import read_text
from nnp_uq.errors import InputError

_PICOSECOND = 1000 * units.fs
# Gaussian ends a Z-matrix with a blank line, and ASE wants a heading over its variables.
_VARIABLES = re.compile(r"(?:[ \t]*[A-Za-z]\w*[ \t=,]+[-+]?[\d.]+[ \t]*(?:\n|\Z))+")
_CHARGE_LINE = re.compile(r"[ \t]*[-+]?\d+[ ,\t]+\d+\b.*\n")


def read_espresso(source: Source) -> list[Atoms]:
    """ASE gives all species of one element the moment of the last, such as Fe1 that of Fe2."""
    text = read_text(source.path)
    atoms = espresso.read_espresso_in(io.StringIO(text))
    namelists, cards = espresso.read_fortran_namelist(io.StringIO(text))
    system = namelists["system"]
    species = espresso.get_atomic_species(cards, system["ntyp"])
    names = [name for name, *_ in species]
    rows = espresso.get_atomic_positions(cards, len(atoms), atoms.cell.array, alat=1.0)
    kinds = [names.index(name) for name, *_ in rows]
    moments = [system.get(f"starting_magnetization({kind + 1})", 0.0) for kind in kinds]
    atoms.set_initial_magnetic_moments(moments)
    adopt_isotopes(atoms, [species[kind][1] for kind in kinds], source)
    if charge := system.get("tot_charge"):
        atoms.info["charge"] = charge
    return [atoms]


def read_gaussian(source: Source) -> list[Atoms]:
    sections = re.split(r"(?m)^[ \t]*\n", text := read_text(source.path))
    place = next((i for i, each in enumerate(sections) if i and _CHARGE_LINE.match(each)), None)
    if place is not None and len(re.split(r"[\s,]+", sections[place].split("\n")[1].strip())) < 4:
        heading = "Variables:\n"
        while place + 1 < len(sections) and _VARIABLES.fullmatch(sections[place + 1]):
            sections[place] += heading + sections.pop(place + 1)
            heading = ""
    job = GaussianConfiguration.parse_gaussian_input(io.StringIO("\n".join(sections)))
    atoms, parameters = job.get_atoms(), job.get_parameters()
    route = "".join(re.findall(r"(?m)^[ \t]*#.*\n(?:.*\S.*\n)*", text)[:1])
    if asked := re.search(r"(?i)\bunits?\s*[=(]+\s*([\w, ]*\)|\w+)", route):
        if re.search(r"(?i)\brad", asked[1]):
            raise InputError("angles in radians are not supported: give Cartesian coordinates")
        if re.search(r"(?i)\b(au|bohrs?)\b", asked[1]):
            atoms.positions *= units.Bohr
            atoms.cell.array[:] *= units.Bohr
    if isotopes := parameters.get("isolist"):
        usual = atoms.get_masses()
        given = [float(mass or own) for mass, own in zip(isotopes, usual, strict=False)]
        adopt_isotopes(atoms, given, source)
    del atoms[atoms.numbers == 0]  # The dummy atoms of a Z-matrix.
    atoms.info.update({key: parameters[key] for key in ("charge", "mult") if key in parameters})
    return [atoms]


def read_turbomole(source: Source) -> list[Atoms]:
    """xtb keeps the state in it."""
    text = read_text(source.path)
    atoms = next(ase.io.iread(io.StringIO(text), ":", "turbomole"))
    for key, name, group in (("charge", "charge", "chrg"), ("spin", "unpaired", "spin")):
        if found := re.search(rf"(?m)^\$(?:eht.*{name}=|{group})\s*([-+]?\d+)", text):
            atoms.info[key] = int(found[1])
    found_groups = re.findall(r"(?m)^\s*\$(\w+)(.*)\n?([^$]*)", text)
    groups = {name: (options.lower(), rows) for name, options, rows in found_groups}

    def length(name: str) -> float:
        return 1.0 if "ang" in groups[name][0] else units.Bohr

    if axes := int("".join(groups.get("periodic", "0"))):
        if "lattice" in groups:
            vectors = np.array(groups["lattice"][1].split(), float).reshape(axes, -1)
            atoms.cell[:axes, : vectors.shape[1]] = vectors * length("lattice")
        elif "cell" in groups and axes == 3:
            atoms.cell = cellpar_to_cell(np.array(groups["cell"][1].split(), float))
            atoms.cell.array[:] *= length("cell")
        else:
            raise InputError("it is periodic, and needs its cell as a group $lattice")
        atoms.pbc[:axes] = True
    as_written = atoms.positions / units.Bohr
    if "frac" in groups["coord"][0] and axes != 3:
        raise InputError("fractional coordinates are supported only with $periodic 3")
    is_fractional = "frac" in groups["coord"][0]
    atoms.positions = (
        as_written @ atoms.cell.array if is_fractional else as_written * length("coord")
    )
    return [atoms]


def read_dl_poly(source: Source, form: str) -> list[Atoms]:
    """ASE turns its velocities and forces into atomic units, and takes CL for carbon."""
    text = read_text(source.path)
    first_frame = next(each for each in _dl_poly_frames(text) if each)
    symbols = [element_of_name(name, "", source) for name in first_frame]
    structures = list(ase.io.iread(io.StringIO(text), ":", form, symbols=symbols))
    for atoms in structures:
        if "momenta" in atoms.arrays:
            atoms.arrays["momenta"] /= dlp4.DLP_V_ASE * _PICOSECOND
        if (forces := results_of(atoms).get("forces")) is not None:
            set_results(atoms, {"forces": forces / (dlp4.DLP_F_ASE * _PICOSECOND**2)})
    return structures


def _dl_poly_frames(text: str) -> list[list[str]]:
    frames = re.split(r"(?m)^\s*timestep.*", text.partition("\n")[2])
    return [re.findall(r"(?m)^\s*([A-Za-z]\S*)", frame) for frame in frames]


def read_cube(source: Source) -> list[Atoms]:
    """Periodic programs lay the grid over the cell, from the origin. Others lay it around atoms."""
    text = read_text(source.path)
    atoms: Atoms = read_grid(io.StringIO(text), read_data=False)["atoms"]
    if not any(map(float, text.split("\n", 3)[2].split()[1:4])):
        source.note("its grid starts at the origin, so it is taken for a periodic cell")
        return [atoms]
    if neighbor_list("S", atoms, natural_cutoffs(atoms, mult=1.2)).any():
        raise InputError(
            "a cube file does not say whether it is periodic, and this one may be either: "
            "save its atoms as extended XYZ, with a cell or without"
        )
    source.note("its grid lies around its atoms, so they are taken for a molecule")
    return [Atoms(atoms.numbers, atoms.positions)]


def read_cp2k_restart(source: Source) -> list[Atoms]:
    atoms = next(ase.io.iread(io.StringIO(text := read_text(source.path)), ":", "cp2k-restart"))
    if found := re.search(r"&CELL\n[^&]*?\bPERIODIC\s+(\w+)", text):
        atoms.pbc &= [axis in found[1].upper() for axis in "XYZ"]
    return [atoms]
