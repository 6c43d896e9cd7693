"""A structure coloured by uncertainty, with matplotlib."""

import numpy as np
from ase import Atoms
from ase.data import covalent_radii
from ase.utils import rotate
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.patches import Circle

from nnp_uq.data.pairs import find_pairs
from nnp_uq.errors import InputError

COLOUR_MAP = "viridis"
_TITLES = {
    "epistemic": "epistemic uncertainty (eV/Å)",
    "aleatoric": "aleatoric uncertainty (eV/Å)",
    "force_error_bound": "bound on the force error (eV/Å)",
    "class_uncertainty": "uncertainty of the class",
    "charges": "charge (e)",
}
_MOST_NAMED = 60
_LUMINANCE = (0.3, 0.59, 0.11)
_BOND = 1.25  # in sums of covalent radii


def draw(
    atoms: Atoms,
    quantity: str = "epistemic",
    *,
    ax: Axes | None = None,
    rotation: str = "",
    limits: tuple[float, float] | None = None,
) -> Axes:
    """Colour by a result of the atoms' calculator, or else by one of their arrays.

    `rotation` is ASE's, such as "90x,20y". Give pictures the same `limits` to compare them.
    """
    values = _values(atoms, quantity)
    if ax is None:
        from matplotlib import pyplot  # So that a notebook shows it.

        _, ax = pyplot.subplots(layout="constrained")
    largest, is_signed = np.abs(values[np.isfinite(values)]).max(initial=0) or 1, values.min() < 0
    low, high = limits or (-largest * is_signed, largest)
    scale = ScalarMappable(Normalize(low, high, clip=True), "RdBu" if is_signed else COLOUR_MAP)
    turn, radii = rotate(rotation), covalent_radii[atoms.numbers]
    points = atoms.positions @ turn
    for index, (x, y, depth) in enumerate(points):
        colour = scale.to_rgba(values[index])
        if len(atoms) > _MOST_NAMED and values[index] > (low + high) / 2:
            depth += np.ptp(points[:, 2]) + 1  # A defect inside a crystal would be hidden.
        size = 0.15 + 0.35 * radii[index]
        ax.add_patch(Circle((x, y), size, facecolor=colour, edgecolor="0.2", lw=0.6, zorder=depth))
        if len(atoms) <= _MOST_NAMED:
            ink = "black" if np.dot(colour[:3], _LUMINANCE) > 0.5 else "white"
            ax.text(x, y, atoms.symbols[index], ha="center", va="center", c=ink, zorder=depth)
    unwrapped = Atoms(atoms.numbers, atoms.positions)
    _, first, second, vectors, _ = find_pairs(unwrapped, 2 * _BOND * radii.max())
    is_bond = np.linalg.norm(vectors, axis=1) < _BOND * (radii[first] + radii[second])
    for ends in points[np.column_stack([first, second])[is_bond]]:
        ax.plot(*ends.T[:2], c="0.6", lw=2, zorder=ends[:, 2].min() - 1e-3)
    if atoms.pbc.any():
        corners = np.array(list(np.ndindex(2, 2, 2)))
        for axis in range(3):
            for corner in corners[corners[:, axis] == 0]:
                ends = np.array([corner, corner + np.eye(3)[axis]]) @ atoms.cell.array @ turn
                ax.plot(*ends.T[:2], "k:", lw=0.7, zorder=ends[:, 2].min())
    ax.set(aspect="equal")
    ax.autoscale_view()
    ax.set_axis_off()
    bar = ax.figure.colorbar(scale, ax=ax, shrink=0.7)
    bar.set_label(_TITLES.get(quantity, quantity), parse_math=False)
    return ax


def _values(atoms: Atoms, quantity: str) -> np.ndarray:
    if quantity in getattr(atoms.calc, "implemented_properties", ()):
        values = np.asarray(atoms.calc.get_property(quantity, atoms))
    elif quantity in atoms.arrays:
        values = atoms.arrays[quantity]
    else:
        raise InputError(
            f"the atoms have no {quantity!r}: attach an NNPCalculator, or read them from a "
            "trajectory or from the output of predict"
        )
    if values.shape != (len(atoms),) or values.dtype.kind not in "fiu":
        raise InputError(f"{quantity!r} is not one number for each atom")
    return values.astype(float)
