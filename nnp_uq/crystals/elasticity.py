"""The elastic tensor, from as few strained cells as the symmetry allows."""

from functools import partial
from itertools import combinations_with_replacement, product

import numpy as np
from ase import Atoms, units
from ase.stress import voigt_6_to_full_3x3_stress

from nnp_uq.crystals.search import Search
from nnp_uq.crystals.study import Findings, Results, Study, Value
from nnp_uq.crystals.symmetry import Crystal, strained

_STRAIN = 0.01
_AXES = ("xx", "yy", "zz", "yz", "xz", "xy")
_SHEARS = np.array([1, 1, 1, 2, 2, 2])  # Voigt's strains have twice the tensor's.


def elasticity(crystal: Crystal) -> list[Study]:
    turns = _voigt_rotations(crystal.rotations)
    axes: list[int] = []
    for axis in range(6):
        if _rank(turns, [*axes, axis]) > _rank(turns, axes):
            axes.append(axis)

    def deformed(axis: int, sign: int, search: Search) -> Atoms:
        strain = voigt_6_to_full_3x3_stress(sign * _STRAIN * np.eye(6)[axis] / _SHEARS)
        return search.symmetric_minimum(strained(crystal.primitive, strain))

    def findings(results: Results) -> Findings:
        stresses = np.array([[results[_name(a, s)].get_stress() for a in axes] for s in (1, -1)])
        slopes = (stresses[0] - stresses[1]) / (2 * _STRAIN * units.GPa)
        tensor = _tensor(turns, axes, slopes)
        least = 0.003 * np.abs(tensor).max()
        numbers = {f"c{i + 1}{j + 1}": tensor[i, j] for i, j in _independent(turns, axes)}
        if is_stable := np.linalg.eigvalsh(tensor).min() > 0:
            numbers["shear_modulus"] = _shear_modulus(tensor)
        shown = _name(axes[-1], 1)
        values = {k: Value(v, "GPa", max(0.02 * abs(v), least), shown) for k, v in numbers.items()}
        columns = {"elastic_tensor": dict(zip(_AXES, tensor, strict=True))}
        return Findings(values, columns, None, "" if is_stable else "a strain lowers its energy")

    cells = {_name(*each): partial(deformed, *each) for each in product(axes, (1, -1))}
    return [Study("elasticity", cells, findings)]


def _name(axis: int, sign: int) -> str:
    return f"strain {'+' if sign > 0 else '-'}{_AXES[axis]}"


def _voigt_rotations(rotations: np.ndarray) -> np.ndarray:
    """They act on a row of six stresses, from the right."""
    basis = np.array([voigt_6_to_full_3x3_stress(each) for each in np.eye(6)])
    turned = np.einsum("rab,kbc,rdc->rkad", rotations, basis, rotations)
    return turned[..., [0, 1, 2, 1, 0, 0], [0, 1, 2, 2, 2, 1]]


def _strains(turns: np.ndarray, axes: list[int]) -> np.ndarray:
    return ((np.eye(6)[axes] / _SHEARS) @ turns * _SHEARS).reshape(-1, 6)


def _rank(turns: np.ndarray, axes: list[int]) -> int:
    return int(np.linalg.matrix_rank(_strains(turns, axes), 1e-3)) if axes else 0


def _tensor(turns: np.ndarray, axes: list[int], slopes: np.ndarray) -> np.ndarray:
    tensor = np.linalg.lstsq(_strains(turns, axes), (slopes @ turns).reshape(-1, 6))[0]
    return (tensor + tensor.T) / 2


def _independent(turns: np.ndarray, axes: list[int]) -> list[tuple[int, int]]:
    """The constants that do not follow from earlier ones, as random tensors show."""
    random, chosen = np.random.default_rng(0), list[tuple[int, int]]()
    samples = np.array(
        [_tensor(turns, axes, random.normal(size=(len(axes), 6))) for _ in range(30)]
    )
    for pair in combinations_with_replacement(range(6), 2):
        rows, columns = np.transpose([*chosen, pair])
        if np.linalg.matrix_rank(samples[:, rows, columns], 1e-3) > len(chosen):
            chosen.append(pair)
    return chosen


def _shear_modulus(tensor: np.ndarray) -> float:
    """Of a polycrystal: Hill's mean of Voigt's and Reuss's."""

    def sums(matrix: np.ndarray) -> tuple[float, float]:
        return 1.5 * matrix[:3, :3].trace() - matrix[:3, :3].sum() / 2, matrix[3:, 3:].trace()

    (normal, shear), (soft_normal, soft_shear) = sums(tensor), sums(np.linalg.inv(tensor))
    return ((normal + 3 * shear) / 15 + 15 / (4 * soft_normal + 3 * soft_shear)) / 2
