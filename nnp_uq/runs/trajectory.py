"""A run's frames as extended XYZ. ASE's writer would take as long as a force call for each."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from ase import Atoms
from ase.stress import voigt_6_to_full_3x3_stress

from nnp_uq.data.writing import to_extxyz
from nnp_uq.runs.steps import StepRecord

_CHANGING = {"momenta": 3, "epistemic": 1, "aleatoric": 1, "forces": 3}
_NUMBER = " %16.8f"


class FrameFormat:
    """ASE writes what never changes, once. That leaves a template with room for the numbers."""

    def __init__(self, atoms: Atoms) -> None:
        constant = atoms.copy()
        constant.cell = np.zeros((3, 3))
        for name in (
            *_CHANGING,
            "charges",
            "dipole",
            "step",
            "time_fs",
            "source",
            "Lattice",
            "Properties",
        ):
            constant.arrays.pop(name, None)
            constant.info.pop(name, None)
        count, header, *lines = to_extxyz(constant, {}).removesuffix("\n").split("\n")
        columns, _, self._info = header.partition(" ")
        columns += "".join(f":{name}:R:{width}" for name, width in _CHANGING.items())
        self._count, self._columns = count, columns
        rows = (line.replace("%", "%%").split(maxsplit=4) for line in lines)
        tail = _NUMBER * sum(_CHANGING.values())
        plain = [f"{r[0]:2}{_NUMBER * 3}{' '.join(['', *r[4:]])}{tail}" for r in rows]
        self._rows = {n: "".join(f"{row}{_NUMBER * n}\n" for row in plain) for n in (0, 1)}

    def text(self, atoms: Atoms, results: Mapping[str, Any], record: StepRecord) -> str:
        header = [f'Lattice="{_listed(atoms.cell.array)}"'] if atoms.cell.array.any() else []
        charges = [results["charges"]] if "charges" in results else []
        header += [self._columns + ":charges:R:1" * len(charges), f"step={record.step}"]
        header += [] if record.time_fs is None else [f"time_fs={float(record.time_fs)}"]
        header += [f"source={record.source} energy={float(results['energy'])}"]
        if "stress" in results:
            header += [f'stress="{_listed(voigt_6_to_full_3x3_stress(results["stress"]))}"']
        if "dipole" in results:
            header += [f'dipole="{_listed(results["dipole"])}"']
        predicted = (results[name] for name in _CHANGING if name != "momenta")
        numbers = np.column_stack([atoms.positions, atoms.get_momenta(), *predicted, *charges])
        rows = self._rows[len(charges)] % tuple(numbers.ravel().tolist())
        return f"{self._count}\n{' '.join(header)} {self._info}\n{rows}"


def _listed(matrix: np.ndarray) -> str:
    return " ".join(map(str, matrix.ravel().tolist()))
