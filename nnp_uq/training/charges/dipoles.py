"""What the network adds to a molecule's reported charges, so that they give its dipole."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnp_uq.backends.coulomb.charges import Transfers, ionic_charges
from nnp_uq.backends.evaluator import Evaluator
from nnp_uq.data.frames import Frame
from nnp_uq.model.coulomb import Coulomb
from nnp_uq.training.charges.moments import LEAST_DIPOLE_NOISE, dipole_rows, has_dipole
from nnp_uq.training.charges.ridge import Ridge
from nnp_uq.training.split import spread

_MOST_FRAMES = 250  # The fit follows every update, and its cost grows as their cube.
_WIDEST = 0.02  # e: how far a feature's usual change may move a charge


def with_readout(evaluator: Evaluator, frames: Sequence[Frame]) -> Coulomb | None:
    """The evaluator's Coulomb term, for its network as that is now."""
    term = evaluator.model.coulomb
    frames = spread([frame for frame in frames if has_dipole(frame)], _MOST_FRAMES)
    if term is None or not (frames and term.is_determined):
        return term and replace(term, readout=None, dipole_error=None)
    kinds = term.kinds[np.concatenate([frame.atoms.numbers for frame in frames])]
    features = np.concatenate([each.numpy() for each in evaluator.features(frames)], dtype=float)
    members = np.eye(len(term.by_bond))[kinds]
    centres = members.T @ features / np.maximum(members.sum(0), 1)[:, None]
    size = np.std(features - centres[kinds]) + 1e-3 * features.std() + 1e-12
    inputs = np.column_stack([(features - centres[kinds]) / size, np.ones(len(kinds))])
    own = np.split(inputs, np.cumsum([*map(len, frames)])[:-1])
    slopes, misses = zip(*map(_rows, [term] * len(frames), frames, own), strict=True)
    rows, target = np.concatenate(slopes), min(np.concatenate(misses, 1), key=np.linalg.norm)
    ridge = Ridge.of_rows(rows, target, LEAST_DIPOLE_NOISE**2, _WIDEST**2)
    weights = ridge.solution(target @ rows)
    left_out = (target - rows @ weights) / np.maximum(1 - ridge.leverages(rows), 1e-6)
    readout = weights.reshape(*term.by_bond.shape[:2], -1)
    readout[..., :-1] /= size
    readout[..., -1] -= np.einsum("abf,af->ab", readout[..., :-1], centres)
    return replace(term, readout=readout, dipole_error=float(np.sqrt(np.mean(left_out**2))))


def _rows(term: Coulomb, frame: Frame, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The dipole's slopes by the weights, and what the energy's charges leave of it by origin."""
    pairs, share = frame.pairs(term.cutoff).charged(frame.charge), frame.charge / len(frame)
    found, (arms, targets) = Transfers(term, pairs), dipole_rows(frame, term.cutoff)
    charges = found.charges() + ionic_charges(term, pairs.numbers, share)
    first, second, count = pairs.first[found.bonded], pairs.second[found.bonded], len(term.by_bond)
    givers, takers = np.r_[first, second], np.r_[second, first]
    levers = (arms[:, takers] - arms[:, givers]) * np.tile(found.bonds[:, 0], 2)
    blocks = np.eye(count**2)[found.kinds[givers] * count + found.kinds[takers]]
    slopes = (levers[:, None] * blocks.T) @ inputs[givers]
    return slopes.reshape(3, -1), targets - arms @ (charges - share)
