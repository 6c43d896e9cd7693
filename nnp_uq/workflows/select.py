"""Choosing the structures of a pool that are most worth a label."""

from collections.abc import Iterator, Sequence
from itertools import islice, takewhile
from typing import Any

import numpy as np
import torch

from nnp_uq.backends.evaluator import Evaluator
from nnp_uq.backends.programs import BackendName
from nnp_uq.data.constraints import free_atoms
from nnp_uq.data.frames import Frame
from nnp_uq.data.source import ReadSettings
from nnp_uq.data.structures import read_unlabelled
from nnp_uq.data.writing import check_xyz_name, to_extxyz
from nnp_uq.errors import InputError
from nnp_uq.files import PathLike, check_output, write_text
from nnp_uq.model.estimators import CountedEvidence
from nnp_uq.model.file import load_model
from nnp_uq.uncertainty.evidence import Leverage
from nnp_uq.uncertainty.selection import choose


def select(
    model: PathLike,
    pool: PathLike,
    output: PathLike,
    *,
    count: int,
    threshold: float | None = None,
    backend: BackendName = "auto",
    device: str = "auto",
    overwrite: bool = False,
    **reading: Any,
) -> list[int]:
    """Write at most `count` frames, best first, and return their indices in the pool.

    With a `threshold`, it ends once the earlier choices would leave the next one under it.
    """
    if count < 1 or not (threshold is None or threshold >= 0):
        raise InputError("the count must be 1 or more, and the threshold 0 or more")
    check_output(output, overwrite, model, pool)
    check_xyz_name(output)
    evaluator = Evaluator(load_model(model), backend, device)
    if threshold is not None:
        evaluator.model.check_calibrated()
    frames = read_unlabelled(pool, ReadSettings.parse(reading))
    picks = takewhile(lambda pick: pick[1] >= (threshold or 0), ranked(evaluator, frames))
    chosen, texts = [], []
    for index, uncertainty in islice(picks, count):
        atoms = frames[index].atoms
        atoms.info.update(pool_index=index, remaining_epistemic=uncertainty)
        chosen.append(index)
        texts.append(to_extxyz(atoms))
    write_text(output, "".join(texts))
    return chosen


def ranked(evaluator: Evaluator, frames: Sequence[Frame]) -> Iterator[tuple[int, float]]:
    """Indices, each with the largest `epistemic` that labels for the earlier ones would leave."""
    model = evaluator.model
    free = np.concatenate([free_atoms(frame.atoms) for frame in frames])
    epistemic = np.concatenate([each.epistemic for each in evaluator.predict_frames(frames)])
    numbers = np.concatenate([frame.atoms.numbers for frame in frames])
    width = model.members[0].network.width
    features, start = torch.empty(len(numbers), width + 1), 0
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
    return choose(features.numpy(), groups.numpy(), np.square(epistemic) * free, sizes)
