"""The reader of each format, and one message for whatever they raise."""

import logging
import lzma
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from gzip import BadGzipFile

import ase.io
from ase import Atoms
from ase.io.formats import ioformats
from ase.io.runner.runneratoms import Units

from nnp_uq.data.fields import results_of, set_results
from nnp_uq.data.formats import (
    cp2k,
    databases,
    inputs,
    lammps,
    molecules,
    outputs,
    through_dpdata,
    vasp,
)
from nnp_uq.data.formats.recognising import check_supported, format_of
from nnp_uq.data.source import Source
from nnp_uq.data.xyz import open_text, parse_xyz_frame, split_xyz
from nnp_uq.errors import InputError


def read_format(source: Source) -> list[Atoms]:
    """A format that does not fix its units is left in the file's own."""
    path, form = source.path, "a structure"
    try:
        if path.is_dir():
            form = "a folder of data"
            return _read_folder(source)
        form = format_of(path)
        check_supported(source, form)
        source.fixes_units = form not in _OPEN_UNITS
        with _libraries_heard(source):
            structures = (
                _READERS[form](source) if form in _READERS else _read_with_ase(source, form)
            )
        for atoms in structures if form in _PERIODIC_WITH_A_CELL else ():
            atoms.pbc = atoms.cell.rank == 3
            set_results(atoms, results_of(atoms))
        return structures
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8") from error
    except InputError as error:
        raise InputError(f"{'' if str(path) in str(error) else f'{path}: '}{error}") from None
    except (PermissionError, MemoryError):
        raise
    except (EOFError, BadGzipFile, lzma.LZMAError, zlib.error) as error:
        raise InputError(f"{path} is truncated or damaged: {error}") from error
    except Exception as error:  # ASE's readers raise the same on a bad file and on an unusual one.
        what = ioformats[form].description if form in ioformats else form
        raise InputError(
            f"{path} cannot be read as {what}: {error!r}. Unless it is truncated or of another "
            "format, it uses something that is not supported: convert it to extended XYZ"
        ) from error


@contextmanager
def _libraries_heard(source: Source) -> Iterator[None]:
    """Their warnings are about the file, so they become its notes."""
    gaussian = logging.getLogger("ase.io.gaussian")  # We drop the forces that it warns of.
    was_disabled, gaussian.disabled = gaussian.disabled, True
    try:
        with warnings.catch_warnings(record=True) as heard:
            warnings.simplefilter("always", UserWarning)
            yield
    finally:
        gaussian.disabled = was_disabled
    for each in heard:
        if issubclass(each.category, UserWarning):
            source.note(" ".join(str(each.message).split()))


def _read_folder(source: Source) -> list[Atoms]:
    if systems := sorted(path.parent for path in source.path.rglob("type.raw")):
        return through_dpdata.read_deepmd(systems, source)
    if any(source.path.glob(cp2k.POSITIONS)):
        return cp2k.read_run(source)
    raise InputError(
        f"{source.path} is a folder, and holds neither DeePMD's data nor a CP2K run: "
        "name a file of structures"
    )


def _read_with_ase(source: Source, form: str) -> list[Atoms]:
    if form in outputs.PROGRAMS:
        return outputs.read_output(source, form)
    if ioformats[form].acceptsfd and not ioformats[form].isbinary:
        with open_text(source.path) as text:
            return list(ase.io.iread(text, ":", form))
    return list(ase.io.iread(str(source.path), ":", form, do_not_split_by_at_sign=True))


def _read_xyz(source: Source) -> list[Atoms]:
    texts = enumerate(split_xyz(source.path))
    structures = [parse_xyz_frame(text, source.origin(index), source) for index, text in texts]
    if structures and {"i", "E"} <= structures[0].info.keys() and not structures[0].pbc.any():
        source.note(
            "CP2K's XYZ has no cell, so its frames are read as molecules: "
            "name the folder of its run for cells and labels"
        )
    return structures


def _read_n2p2(source: Source) -> list[Atoms]:
    source.customary_units = {"length": "bohr", "energy": "hartree"}
    with open_text(source.path) as text:
        return list(ase.io.iread(text, ":", "runnerdata", input_units=Units.ASE))


_READERS: dict[str, Callable[[Source], list[Atoms]]] = {
    "extxyz": _read_xyz,
    "xyz": _read_xyz,
    "runnerdata": _read_n2p2,
    "db": databases.read_sqlite,
    "json": databases.read_json,
    "cif": molecules.read_cif,
    "proteindatabank": molecules.read_pdb,
    "gromacs": molecules.read_gro,
    "sdf": molecules.read_sdf,
    "mol": molecules.read_sdf,
    "gaussian-in": inputs.read_gaussian,
    "turbomole": inputs.read_turbomole,
    "espresso-in": inputs.read_espresso,
    "cp2k-restart": inputs.read_cp2k_restart,
    "cube": inputs.read_cube,
    "dlp4": partial(inputs.read_dl_poly, form="dlp4"),
    "dlp-history": partial(inputs.read_dl_poly, form="dlp-history"),
    "lammps-data": lammps.read_data,
    "lammps-dump-text": lammps.read_dump,
    "vasp": vasp.read_poscar,
    "vasp-out": vasp.read_outcar,
    "vasp-xml": vasp.read_vasprun,
    "cp2k-out": cp2k.read_output,
    "deepmd-hdf5": through_dpdata.read_hdf5,
}
# ASE reads their cells, and leaves them without periodicity.
_PERIODIC_WITH_A_CELL = {"dacapo-text", "eon", "mustem", "nwchem-out", "prismatic", "sys"}
_OPEN_UNITS = {"extxyz", "xyz", "runnerdata", "db", "json", "traj", "deepmd-hdf5"}
_OPEN_UNITS |= {"lammps-data", "lammps-dump-text"}
