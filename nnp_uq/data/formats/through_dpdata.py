"""DeePMD's data, and outputs that ASE cannot read, through the optional dpdata."""

import re
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from ase import Atoms

from nnp_uq.data.fields import set_results
from nnp_uq.data.formats.recognising import unread
from nnp_uq.data.source import ELEMENTS, Source
from nnp_uq.errors import InputError


def read_deepmd(systems: list[Path], source: Source) -> list[Atoms]:
    return [atoms for system in systems for atoms in _read_system(system, source)]


def read_hdf5(source: Source) -> list[Atoms]:
    dpdata = _dpdata(source, "an HDF5 file")
    import h5py

    with h5py.File(source.path) as file:
        names: list[str] = []
        file.visit(names.append)
        groups = [name.removesuffix("type.raw") for name in names if name.endswith("type.raw")]
        if not groups or any(name.endswith("real_atom_types.npy") for name in names):
            how = "load it with h5py and write its frames to extended XYZ with ASE, in Å and eV"
            raise unread(source.path, "an HDF5 file in another layout than DeePMD's plain one", how)
        form = dpdata.plugins.deepmd.DeePMDHDF5Format()
        systems = [form.from_labeled_system(file[group or "/"]) for group in groups]
    return [atoms for data in systems for atoms in _structures(data, source)]


def read_labelled(source: Source, form: str, what: str) -> list[Atoms]:
    """In one of dpdata's formats. `what` names it, in case dpdata is not installed."""
    return _structures(_dpdata(source, what).LabeledSystem(str(source.path), fmt=form).data, source)


def _read_system(system: Path, source: Source) -> list[Atoms]:
    plugins = _dpdata(source, "DeePMD's data").plugins.deepmd
    if any(system.glob("set.*/real_atom_types.npy")):
        parts = plugins.DeePMDMixedFormat().from_labeled_system_mix(str(system))
    else:
        form = plugins.DeePMDCompFormat if any(system.glob("set.*")) else plugins.DeePMDRawFormat
        parts = [form().from_labeled_system(str(system))]
    structures = [atoms for data in parts for atoms in _structures(data, source)]
    source.origins += [f"{system}, frame {index}" for index in range(len(structures))]
    return structures


def _structures(data: dict[str, Any], source: Source) -> list[Atoms]:
    symbols = [_element(data["atom_names"][kind], source) for kind in data["atom_types"]]
    structures = []
    for index, positions in enumerate(data["coords"]):
        atoms = Atoms(symbols, positions, cell=data["cells"][index], pbc=not data.get("nopbc"))
        labels = {
            name: np.asarray(data[key][index], float)[()]
            for name, key in (("energy", "energies"), ("forces", "forces"), ("virial", "virials"))
            if key in data
        }
        if "virial" in labels:
            atoms.info["virial"] = labels.pop("virial")
        set_results(atoms, labels)
        structures.append(atoms)
    return structures


def _element(name: str, source: Source) -> str:
    if name.startswith("Type_"):  # dpdata's name for one without a name, counted from 0
        return source.element_of_type(int(name.removeprefix("Type_")) + 1)
    symbol = source.types.get(name) or re.split(r"[^A-Za-z]", name)[0]
    if symbol not in ELEMENTS:
        raise InputError(f"its type {name!r} is no element: give it one, as in --types {name}=O")
    return symbol


def _dpdata(source: Source, what: str) -> ModuleType:
    try:
        import dpdata
    except ImportError:
        raise InputError(
            f"{source.path} is {what}, which needs dpdata: pip install 'nnp-uq[formats]'"
        ) from None
    return dpdata
