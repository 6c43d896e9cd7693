"""Finding the labels that formats 1 and 2 got wrong: PySCF's, of atoms far outside their cell."""

from collections.abc import Iterable

from ase import Atoms

from nnp_uq.data.level import Level, parts_of

REASON = "periodic PySCF computed it wrongly, since an atom lay far outside the cell"
_FAULT = "periodic PySCF computed some labels wrongly, since atoms lay far outside the cell"
_REMEDY = (
    "`nnp-uq exclude RUN`, with no rows, mends the model of a run or of a script's store. "
    "One that `train` made must be trained again, which now leaves those labels out"
)
# In cell vectors. PySCF sums all images of an atom in this range.
_SUMMED = (-1.0, 1.5)


def is_exposed(level: Level | None) -> bool:
    return any(part.get("program") == "pyscf" and "pseudo" in part for part in parts_of(level))


def is_far_outside(atoms: Atoms) -> bool:
    scaled = atoms.get_scaled_positions(wrap=False)[:, atoms.pbc]
    return bool(((scaled < _SUMMED[0]) | (scaled > _SUMMED[1])).any())


def marked(level: Level | None, structures: Iterable[Atoms]) -> Level | None:
    """An old model's level, with a fault if it has learned such a label."""
    if level is not None and is_exposed(level) and any(map(is_far_outside, structures)):
        return {"fault": _FAULT, "remedy": _REMEDY} | level
    return level


def cleared(level: Level | None, structures: Iterable[Atoms]) -> Level | None:
    """Without that fault, if none of the structures that the model has left is affected."""
    if level is None or level.get("fault") != _FAULT:
        return level
    return marked({k: v for k, v in level.items() if k not in ("fault", "remedy")}, structures)
