"""The file of a model that is learning. Several processes may learn into one."""

import hashlib
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

from nnp_uq.errors import InputError
from nnp_uq.files import PathLike, exclusive
from nnp_uq.model.file import load_model, save_model
from nnp_uq.model.model import Model

_NOTHING = "nothing"


class SharedModelFile:
    """It holds a descendant of `parent`, the model that the learning began with."""

    def __init__(self, path: Path, parent: PathLike | None) -> None:
        self.path, self.ancestor = path, _NOTHING if parent is None else _digest(parent)
        self.mark_read()

    @property
    def has_changed(self) -> bool:
        """Whether another has saved it since this process read or saved it."""
        return self._stamp != self._stamp_now()

    def mark_read(self) -> None:
        self._stamp = self._stamp_now()

    def locked(self) -> AbstractContextManager[None]:
        return exclusive(self.path.with_name(f".{self.path.name}.lock"), self.path, wait=True)

    def descendant(self, will_write: bool) -> Model | None:
        """What an earlier run, or another client, has made of the same parent."""
        if not self.path.exists():
            return None
        if (saved := load_model(self.path)).history.ancestor == self.ancestor:
            return saved
        if will_write and _digest(self.path) != self.ancestor:
            raise InputError(f"{self.path} holds another model: choose another output")
        return None

    def save(self, model: Model) -> Model:
        """Returns it as it was saved, with its ancestor."""
        history = model.history.model_copy(update={"ancestor": self.ancestor})
        save_model(model := replace(model, history=history), self.path)
        self.mark_read()
        return model

    def _stamp_now(self) -> object:
        try:
            status = self.path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_mtime_ns, status.st_size


def _digest(path: PathLike) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()
