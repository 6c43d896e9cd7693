"""Taking labels out of use, and back into it."""

import logging
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from nnp_uq.active.learner import Learner, Options
from nnp_uq.active.settings import LearningSettings
from nnp_uq.active.store_index import StoreIndex
from nnp_uq.backends.programs import BackendName
from nnp_uq.data.records import Label
from nnp_uq.data.store import LabelStore, is_database, teachers_file
from nnp_uq.errors import InputError
from nnp_uq.files import PathLike
from nnp_uq.model.file import load_model
from nnp_uq.model.model import Model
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

    Nothing is deleted. The model that has learned from the store is brought in line, and a
    task's result that rests on an excluded label is withdrawn.
    """
    path, rows = Path(source), [rows] if isinstance(rows, int) else list(rows)
    # A teacher's store belongs to the run, or the script, of the store beside it.
    own = path.with_stem(path.stem.removesuffix("-teacher")) if path.is_file() else path
    is_teachers = own != path and own.exists()
    folder = RunFolder.of(own := own if is_teachers else path)
    labels, model = (folder.labels, folder.model) if folder else (own, own.with_suffix(".nnp"))
    store = teachers_file(labels) if is_teachers else labels
    if not is_database(store) or LabelStore(store).level is None:
        raise InputError(f"{source} is neither a label store nor a run that has one")
    settings = (folder and folder.read_settings()) or {}
    learning = LearningSettings.parse(settings.get("learning", {}))

    def learner_of(file: Path, learned: Path) -> Learner | None:
        """If that model has learned from that store."""
        mark = load_model(file).history.last_label if file.exists() else None
        if not LabelStore(learned).first_row_of(mark):
            return None
        return Learner(file, file, learning, Options(backend, device), settings.get("seed", 0))

    with folder.claimed() if folder else nullcontext():
        learner = learner_of(teachers_file(model) if is_teachers else model, store)
        changed = (index := StoreIndex(store)).exclude(rows, restore)
        is_mended = learner is not None and _mend(learner, index, changed if restore else ())
        if is_mended and is_teachers and learner and (taught := learner_of(model, labels)):
            _put_on(learner.model, index, taught)
        if folder is not None and folder.summary.exists():
            folder.write_summary(summary := current_summary(folder))
            if summary["status"] != "finished":
                folder.withdraw_results()
    return Exclusion(store, sorted(index.withdrawn), model if is_mended else None)


def _mend(learner: Learner, index: StoreIndex, restored: Sequence[Label]) -> bool:
    before = learner.model
    with learner.held():
        learner.forget(index.store)
        frames = [label.frame for label in restored if label.query.purpose != "check"]
        learner.study(frames, tests={}, marks=False)
    return learner.model is not before


def _put_on(base: Model | None, index: StoreIndex, taught: Learner) -> None:
    """The correction has learned to make up for the old base's errors."""
    with taught.held():
        # Weights that were fine-tuned from the old base cannot be put on another.
        if base is None or taught.base is None:  # A resume learns anew, from the stores.
            taught.output.unlink()
        else:
            taught.rebase(base, index.geometries)
            taught.relearn()
