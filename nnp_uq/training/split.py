"""Which frames train, which calibrate, and which a model carries with it."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from nnp_uq.data.frames import Frame, elements_of
from nnp_uq.data.store import fingerprint
from nnp_uq.uncertainty.calibration import MIN_FRAMES

MAX_HELD_OUT = 200
_BLOCKS = 10

Item = TypeVar("Item")


def spread(items: Sequence[Item], count: int) -> list[Item]:
    """At most `count` items, evenly spaced."""
    if len(items) <= count:
        return list(items)
    return [items[index * len(items) // count] for index in range(count)]


def hold_out(
    frames: Sequence[Frame], share: float, learned: Sequence[Frame] = ()
) -> tuple[list[Frame], list[Frame]]:
    """Split into training and calibration frames, in blocks: neighbours in a trajectory are alike.

    The split depends on no seed, so that models of one data set can be compared and combined.
    """
    names = [fingerprint(frame.atoms) for frame in frames]
    # By geometry, since a frame with a twin among the training frames would flatter the model.
    first_seen = list({name: None for name, f in zip(names, frames, strict=True) if _scores(f)})
    taught = {fingerprint(frame.atoms) for frame in learned}
    eligible = [name for name in first_seen if name not in taught]
    count = min(max(round(share * len(eligible)), _BLOCKS), MAX_HELD_OUT)
    if share == 0 or len(eligible) < 2 * max(count, MIN_FRAMES):
        return list(frames), []
    chosen = set()
    for block, members in enumerate(np.array_split(np.arange(count), _BLOCKS)):
        start = int((block + 0.5) * len(eligible) / _BLOCKS - len(members) / 2)
        chosen.update(eligible[start : start + len(members)])

    rest = [frame for name, frame in zip(names, frames, strict=True) if name not in chosen]
    trained = set(elements_of([*rest, *learned]))
    held = {
        (name, frame.charge): frame
        for name, frame in zip(names, frames, strict=True)
        if name in chosen and _scores(frame) and trained.issuperset(frame.atoms.numbers.tolist())
    }
    training = [f for name, f in zip(names, frames, strict=True) if (name, f.charge) not in held]
    return training, [*held.values()]


def _scores(frame: Frame) -> bool:
    return frame.forces is not None


def choose_replay(
    frames: Sequence[Frame], epistemic: Sequence[np.ndarray], limit: int, atom_limit: int
) -> list[Frame]:
    """Sample frames by their share of each element's uncertainty, which favours the unusual."""
    sizes = np.array([len(frame) for frame in frames])
    if len(frames) <= limit and sizes.sum() <= atom_limit:
        return list(frames)
    numbers = np.concatenate([frame.atoms.numbers for frame in frames])
    deviations = np.concatenate(epistemic) + 1e-12
    shares = deviations / np.bincount(numbers, deviations)[numbers]
    weights = np.add.reduceat(shares, np.cumsum(sizes) - sizes)
    # Exponential clocks: the first to ring are a weighted sample without replacement.
    random = np.random.default_rng(int(fingerprint(frames[-1].atoms)[1:], 16))
    order = np.argsort(random.exponential(size=len(frames)) / weights)[:limit]
    kept = set(order[: max(1, int((np.cumsum(sizes[order]) <= atom_limit).sum()))].tolist())
    for element in set(numbers.tolist()) - set(elements_of([frames[i] for i in kept])):
        kept.add(next(i for i, frame in enumerate(frames) if element in frame.atoms.numbers))
    return [frames[index] for index in sorted(kept)]
