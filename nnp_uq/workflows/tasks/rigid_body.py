"""A molecule as a rigid body: whole, alone in its cell or not, and with its symmetry number."""

from itertools import product

import numpy as np
from ase import Atoms
from ase.data import covalent_radii
from scipy.sparse.csgraph import breadth_first_order, minimum_spanning_tree
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from nnp_uq.data.pairs import find_pairs

# Å beyond two covalent radii. The neighbours in solid xenon are 1.5 Å beyond, and in graphite 1.8.
_VACUUM = 3.0
# Å. A relaxation leaves a soft coordinate about this far from its symmetry.
SAME_PLACE = 0.05
_SAME_MASS = 0.01  # amu


def whole_molecule(atoms: Atoms) -> Atoms:
    """A copy in one piece, without a cell or constraints."""
    molecule = Atoms(atoms.numbers, atoms.positions, masses=atoms.get_masses())
    if atoms.pbc.any():
        vectors = atoms.get_all_distances(mic=True, vector=True)
        tree = minimum_spanning_tree(np.linalg.norm(vectors, axis=2))
        order, parents = breadth_first_order(tree, 0, directed=False)
        for atom, parent in zip(order[1:], parents[order[1:]], strict=True):
            molecule.positions[atom] = molecule.positions[parent] + vectors[parent, atom]
    return molecule


def is_isolated(atoms: Atoms) -> bool:
    """Whether it has no periodic images, or a vacuum between itself and all of them."""
    if not atoms.pbc.any():
        return True
    radii, positions = covalent_radii[atoms.numbers], whole_molecule(atoms).positions
    _, first, second, vectors, _ = find_pairs(atoms, 2 * radii.max() + _VACUUM)
    is_near = np.linalg.norm(vectors, axis=1) < radii[first] + radii[second] + _VACUUM
    return np.allclose(vectors[is_near], (positions[second] - positions[first])[is_near], atol=1e-3)


def is_linear(molecule: Atoms) -> bool:
    arms = molecule.positions - molecule.positions.mean(0)
    axis = np.linalg.eigh(arms.T @ arms)[1][:, -1]
    return bool(np.linalg.norm(np.cross(arms, axis), axis=1).max() < SAME_PLACE)


def symmetry_number(molecule: Atoms, tolerance: float = SAME_PLACE) -> int:
    """How many rotations exchange like atoms, if each may be `tolerance` from its ideal place."""
    arms, masses = molecule.positions - molecule.positions.mean(0), molecule.get_masses()
    is_alike = np.equal.outer(molecule.numbers, molecule.numbers)
    is_alike &= np.abs(masses - masses[:, None]) < _SAME_MASS
    radii, reach = np.linalg.norm(arms, axis=1), 2 * tolerance
    if is_linear(molecule):
        gaps = np.where(is_alike, cdist(-arms, arms), np.inf).min(1)
        return 2 if len(molecule) > 1 and gaps.max() < reach else 1

    # Where two atoms go decides a rotation.
    anchors = [
        first := radii.argmax(),
        np.linalg.norm(np.cross(arms, arms[first]), axis=1).argmax(),
    ]
    partners = [np.flatnonzero(is_alike[i] & (np.abs(radii - radii[i]) < reach)) for i in anchors]
    apart, found = cdist(arms, arms), set()
    for one, other in product(*partners):
        if one == other or abs(apart[one, other] - apart[*anchors]) > 2 * reach:
            continue
        if np.linalg.norm(np.cross(arms[one], arms[other])) < 1e-6:
            continue
        turned = Rotation.align_vectors(arms[[one, other]], arms[anchors])[0].apply(arms)
        images = np.where(is_alike, cdist(turned, arms), np.inf).argmin(1)
        if len(set(images)) == len(images):
            turned = Rotation.align_vectors(arms[images], arms)[0].apply(arms)
            if np.linalg.norm(turned - arms[images], axis=1).max() < reach:
                found.add(tuple(images))
    # At the edge of the tolerance only some of a group's rotations pass.
    group = set(found)
    while new := {tuple(np.take(one, other)) for one, other in product(group, found)} - group:
        group |= new
    return len(group)
