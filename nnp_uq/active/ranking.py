"""Ordering structures by what their labels would teach."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from nnp_uq.backends.evaluator import Evaluator
from nnp_uq.data.constraints import free_atoms
from nnp_uq.data.frames import Frame
from nnp_uq.model.estimators import CountedEvidence
from nnp_uq.uncertainty.evidence import Leverage
from nnp_uq.uncertainty.selection import choose


def ranked(
    evaluator: Evaluator,
    frames: Sequence[Frame],
    masks: Sequence[np.ndarray] = (),
    costs: np.ndarray | None = None,
) -> Iterator[tuple[int, float]]:
    """Indices, each with the largest `epistemic` that labels for the earlier ones would leave.

    That is of the atoms in `masks`, by default the free ones.
    """
    model = evaluator.model
    free = np.concatenate(masks or [free_atoms(frame.atoms) for frame in frames])
    epistemic = np.concatenate([each.epistemic for each in evaluator.predict_frames(frames)])
    numbers = np.concatenate([frame.atoms.numbers for frame in frames])
    width = model.members[0].network.width
    features, start = torch.empty(len(numbers), width + 1, dtype=torch.float32), 0
    for own in evaluator.features(frames):
        features[start : (start := start + len(own)), :width] = own
    if isinstance(estimator := model.members[0].estimator, CountedEvidence):
        leverage, groups = estimator.leverage, estimator.groups[numbers]
    else:  # It counts no evidence, so the pool's own spread says what is alike.
        groups = torch.from_numpy(np.searchsorted(model.elements, numbers))
        (leverage := Leverage(width, len(model.elements))).fit(features[:, :width], groups)
    for part, own_groups in zip(features.split(10_000), groups.split(10_000), strict=True):
        for group in own_groups.unique():
            rows = own_groups == group
            centred = part[rows, :width] - leverage.centres[group]
            part[rows, :width] = centred @ leverage.whitening[group]
        part[:, width] = leverage.floors[own_groups].sqrt()
    sizes = np.array([len(frame) for frame in frames])
    return choose(features.numpy(), groups.numpy(), np.square(epistemic) * free, sizes, costs)
