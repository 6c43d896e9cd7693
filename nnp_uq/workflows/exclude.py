"""Taking labels out of use, and back into it."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from nnp_uq.active.learning_model import LearningModel, Options
from nnp_uq.active.loop import Loop
from nnp_uq.active.update import LearningSettings
from nnp_uq.backends.programs import BackendName
from nnp_uq.data.store import LabelStore, is_database
from nnp_uq.errors import InputError
from nnp_uq.files import PathLike
from nnp_uq.model.file import load_model
from nnp_uq.runs.folder import RunFolder
from nnp_uq.runs.summary import current_summary

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Exclusion:
    store: Path
    withdrawn: list[int]  # all rows that are now out of use
    mended: Path | None  # the model, if it had to change


def exclude(
    source: PathLike,
    rows: int | Sequence[int] = (),
    *,
    restore: bool = False,
    backend: BackendName = "auto",
    device: str = "auto",
) -> Exclusion:
    """Mark rows of a run's or a store's labels as not to be used, or with `restore` as good.

    Nothing is deleted. The model that has learned from the store is brought in line.
    """
    folder, rows = RunFolder.of(source), [rows] if isinstance(rows, int) else list(rows)
    labels = folder.labels if folder else Path(source)
    if not is_database(labels) or LabelStore(labels).level is None:
        raise InputError(f"{source} is neither a label store nor a run that has one")
    settings = (folder and folder.read_settings()) or {}
    with ExitStack() as stack:
        if folder is not None:
            stack.enter_context(folder.claimed())
        path, learner = folder.model if folder else labels.with_suffix(".nnp"), None
        mark = load_model(path).history.last_label if path.exists() else None
        if LabelStore(labels).first_row_of(mark):  # It has learned from this store.
            learning = LearningSettings.parse(settings.get("learning", {}))
            options = Options(backend, device)
            learner = LearningModel(path, path, learning, options, settings.get("seed", 0))
        loop, before = Loop(labels, None, learner), learner and learner.model
        loop.exclude(rows, restore)
        if folder is not None and folder.summary.exists():
            folder.write_summary(current_summary(folder))
    is_mended = learner is not None and learner.model is not before
    return Exclusion(labels, sorted(loop.ledger.withdrawn), path if is_mended else None)
