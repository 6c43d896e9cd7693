"""Choosing the structures of a pool that are most worth a label."""

from itertools import islice, takewhile
from typing import Any

from nnp_uq.active.ranking import ranked
from nnp_uq.active.regions.choosing import ranked_regions
from nnp_uq.active.regions.cutter import RegionSettings
from nnp_uq.backends.evaluator import Evaluator
from nnp_uq.backends.programs import BackendName
from nnp_uq.data.source import ReadSettings
from nnp_uq.data.structures import read_unlabelled
from nnp_uq.data.writing import check_xyz_name, to_extxyz
from nnp_uq.errors import InputError
from nnp_uq.files import PathLike, check_output, write_text
from nnp_uq.model.file import load_model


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
    **settings: Any,
) -> list[int]:
    """Write at most `count` frames, best first, and return their indices in the pool.

    With a `threshold`, it ends once the earlier choices would leave the next one under it.
    With `region_atoms` it writes regions of the frames, and an index may come more than once.
    """
    if count < 1 or not (threshold is None or threshold >= 0):
        raise InputError("the count must be 1 or more, and the threshold 0 or more")
    check_output(output, overwrite, model, pool)
    check_xyz_name(output)
    evaluator = Evaluator(load_model(model), backend, device)
    if threshold is not None:
        evaluator.model.check_calibrated()
    own = {name: settings.pop(name) for name in RegionSettings.model_fields if name in settings}
    cutter = RegionSettings.parse(own).cutter()
    frames = read_unlabelled(pool, ReadSettings.parse(settings))
    if cutter is None:
        picks = ((frames[index].atoms, index, left) for index, left in ranked(evaluator, frames))
    else:
        picks = ranked_regions(cutter, evaluator, frames, count)
    chosen, texts = [], []
    for atoms, index, left in islice(takewhile(lambda p: p[2] >= (threshold or 0), picks), count):
        atoms.info.update(pool_index=index, remaining_epistemic=left)
        chosen.append(index)
        texts.append(to_extxyz(atoms))
    write_text(output, "".join(texts))
    return chosen
