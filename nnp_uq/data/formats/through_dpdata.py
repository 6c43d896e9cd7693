"""DeePMD's data, CP2K's output and the OUTCARs that ASE cannot read, by the optional dpdata."""

import re
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from ase import Atoms

from nnp_uq.data.fields import set_results
from nnp_uq.data.formats.outputs import drop_unconverged
from nnp_uq.data.formats.recognising import unread
from nnp_uq.data.source import ELEMENTS, Source
from nnp_uq.data.xyz import open_text
from nnp_uq.errors import InputError

_WITH_CP2KDATA = "convert it to DeePMD's format with dpdata and the cp2kdata plug-in"
_CP2K_ENERGY, _CP2K_FAILURE = "ENERGY| Total FORCE_EVAL", "SCF run NOT converged"


def read_folder(source: Source) -> list[Atoms]:
    folder = source.path
    if systems := sorted(path.parent for path in folder.rglob("type.raw")):
        return [atoms for system in systems for atoms in _read_deepmd(system, source)]
    if any(folder.glob("*pos*.xyz")) and (logs := sorted(folder.glob("*.log"))):
        return _read_cp2k_run(logs[0], source)
    raise InputError(
        f"{folder} is a folder, and holds neither DeePMD's data nor a CP2K run: "
        "name a file of structures"
    )


def read_hdf5(source: Source) -> list[Atoms]:
    dpdata = _dpdata(source, "an HDF5 file")
    import h5py  # type: ignore[import-untyped]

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


def read_outcar(source: Source, failure: Exception) -> list[Atoms]:
    """dpdata leaves out unconverged and machine-learned steps itself, and warns of the first."""
    dpdata = _dpdata(source, f"an OUTCAR on which ASE fails with {failure!r}")
    return _structures(dpdata.LabeledSystem(str(source.path), fmt="vasp/outcar").data, source)


def read_cp2k(source: Source) -> list[Atoms]:
    dpdata, text = _dpdata(source, "CP2K's output"), _text(source.path)
    if text.count(_CP2K_ENERGY) > 1:
        raise unread(
            source.path, "CP2K's output of several steps", f"name its folder, or {_WITH_CP2KDATA}"
        )
    if _CP2K_FAILURE in text and "SCF run converged" not in text.rpartition(_CP2K_FAILURE)[2]:
        raise InputError("its SCF did not converge, so it holds no label")
    try:
        data = dpdata.LabeledSystem(str(source.path), fmt="cp2k/output").data
    except AssertionError as error:
        raise InputError(
            f"dpdata {error}: CP2K must have finished, with PRINT_LEVEL MEDIUM and &FORCES ON"
        ) from error
    return _as_cp2k_ran(_structures(data, source), text, source)


def _read_cp2k_run(log: Path, source: Source) -> list[Atoms]:
    dpdata, text, source.fixes_units = _dpdata(source, "a CP2K run"), _text(log), True
    try:
        data = dpdata.LabeledSystem(str(source.path), fmt="cp2k/aimd_output").data
    except Exception as error:
        raise unread(
            source.path, "a CP2K run whose log is in a layout of version 8 or later", _WITH_CP2KDATA
        ) from error
    structures = _as_cp2k_ran(_structures(data, source), text, source)
    failed = [_CP2K_FAILURE in step for step in text.split(_CP2K_ENERGY)[:-1]]
    is_paired = len(failed) == len(structures)
    drop_unconverged(structures, failed if is_paired else [any(failed)] * len(structures), source)
    return structures


def _as_cp2k_ran(structures: list[Atoms], text: str, source: Source) -> list[Atoms]:
    """With what dpdata leaves out."""
    axes = re.search(r"(?:POISSON|CELL)\| Periodicity\s+(\w+)", text)
    state = dict(re.findall(r"DFT\| (Charge|Multiplicity)\s+(-?\d+)", text))
    for atoms in structures:
        atoms.pbc = [axes is None or axis in axes[1] for axis in "XYZ"]
        atoms.info.update({name.lower(): int(value) for name, value in state.items()})
    if "STRESS|" in text and not any("virial" in atoms.info for atoms in structures):
        source.note("dpdata does not read the stress as this version of CP2K prints it")
    return structures


def _read_deepmd(system: Path, source: Source) -> list[Atoms]:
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


def _text(path: Path) -> str:
    with open_text(path, errors="replace") as file:
        return file.read()
