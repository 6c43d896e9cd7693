"""Label stores, and ASE databases that others have made."""

import json

import ase.db
from ase import Atoms

from nnp_uq.data.formats.recognising import unread
from nnp_uq.data.source import Source
from nnp_uq.data.store import LabelStore, is_database
from nnp_uq.data.xyz import open_text
from nnp_uq.errors import InputError


def read_sqlite(source: Source) -> list[Atoms]:
    if not is_database(source.path):
        raise InputError(f"{source.path} is no ASE database")
    store = LabelStore(source.path)
    if store.level is None:
        return _read_rows(source, "db")
    frames = store.frames()
    source.fixes_units, source.origins = True, [frame.origin for frame in frames]
    return [frame.to_atoms() for frame in frames]


def read_json(source: Source) -> list[Atoms]:
    with open_text(source.path) as text:
        content = json.load(text)
    if not (isinstance(content, dict) and "ids" in content):
        how = "load it (pymatgen's with AseAtomsAdaptor) and write it to extended XYZ with ASE"
        raise unread(source.path, "JSON in another layout than ASE's", how)
    return _read_rows(source, "json")


def _read_rows(source: Source, form: str) -> list[Atoms]:
    database = ase.db.connect(source.path.absolute(), type=form, use_lock_file=False)
    structures = []
    for row in database.select():
        structures.append(atoms := row.toatoms())
        atoms.info.update(row.data, **row.key_value_pairs)
    # SchNetPack's data sets declare their units here.
    units = dict(database.metadata.get("_property_unit_dict", {}))
    if "_distance_unit" in database.metadata:
        units["length"] = database.metadata["_distance_unit"]
    for atoms in structures if units else ():
        atoms.info.setdefault("units", units)
    return structures
