"""A model that learns from a label store, and whose file always says how far it has come."""

import hashlib
import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ase import Atoms

from nnp_uq.backends.evaluator import Evaluator, check_options
from nnp_uq.backends.prediction import Prediction
from nnp_uq.backends.programs import BackendName
from nnp_uq.data.frames import Frame, naming
from nnp_uq.data.labels import read_frames
from nnp_uq.data.level import Level, check_same_level
from nnp_uq.data.store import LabelStore, fingerprint, level_of_files
from nnp_uq.errors import InputError
from nnp_uq.files import PathLike, check_output
from nnp_uq.model.file import load_model, save_model
from nnp_uq.model.model import Model
from nnp_uq.training.alignment import Relabel, offset_shift, shifted_frames, shifted_model
from nnp_uq.training.online import Learner, LearningSettings, untrained_model
from nnp_uq.training.scoring import score
from nnp_uq.training.split import hold_out, spread

log = logging.getLogger(__name__)

_NOTHING = "nothing"


class _Import(NamedTuple):
    name: str
    level: Level | None
    frames: list[Frame]


class Student:
    """With no learning settings it only predicts."""

    def __init__(
        self,
        source: PathLike | None,
        output: Path,
        settings: LearningSettings | None,
        replay: Sequence[Path],
        seed: int,
        options: tuple[BackendName, str, str, float],
        start_from: PathLike | None = None,
    ) -> None:
        check_options(*options)
        self._output, self._settings, self._seed, self._options = output, settings, seed, options
        self._evaluator: Evaluator | None = None
        self._learner: Learner | None = None
        self.seconds = self.last_seconds = 0.0  # of all updates, and of the latest
        if source is None and settings is None:
            raise InputError("without learning, a model is needed")
        if source is not None and start_from is not None:
            raise InputError("give a model or start_from, not both")
        model = None if source is None else load_model(source)
        self._weights = None if start_from is None else load_model(start_from)
        self._ancestor = _NOTHING if (parent := source or start_from) is None else _digest(parent)
        model = self._descendant() or model
        self._replay_level = level_of_files(replay)
        self._imports = [
            _Import(path.name, level_of_files([path]), _molecules_and_cells(path))
            for path in replay
        ]
        self._extra: list[Frame] = []
        self._is_verified = False
        if model is not None:
            self._evaluator = Evaluator(model, *options)
            for frame in (frame for each in self._imports for frame in each.frames):
                with naming(frame.origin):
                    model.check_elements(frame.atoms.numbers)
        self.is_beginner = source is None and not (model and model.calibration.is_established)
        if settings is not None:
            check_output(output, overwrite=True)
            if model is not None and not (model.replay or any(i.frames for i in self._imports)):
                raise InputError(
                    f"{source} was stripped of its replay set, so learning would make it forget: "
                    "give its training data as replay, or turn learning off"
                )

    @property
    def model(self) -> Model | None:
        return None if self._evaluator is None else self._evaluator.model

    @property
    def evaluator(self) -> Evaluator:
        assert self._evaluator is not None
        return self._evaluator

    def predict(self, atoms: Atoms) -> Prediction | None:
        """None for a structure with an element that the model has yet to see."""
        if self._evaluator is None or not self._evaluator.model.knows(atoms.numbers):
            return None
        return self._evaluator.predict(atoms)

    def check_level(self, level: Level) -> None:
        """Refuse a reference of another level than the model's or the replay data's."""
        if self.model is not None:
            check_same_level(self.model.level, level, "the model", "the reference")
        check_same_level(self._replay_level, level, "the replay data", "the reference")

    def verify(self, relabel: Relabel, level: Level) -> None:
        """Check all labels of unrecorded level against the reference, before any are mixed."""
        if self._is_verified:
            return
        model, extra = self.model, []
        for name, recorded, frames in self._imports:
            if recorded is None and frames:
                frames = shifted_frames(frames, offset_shift(frames, relabel, name))
            extra += frames
        if model is not None:
            if model.level is None:
                model = self._at_level(model, relabel, level)
            assert self._evaluator is not None
            self._evaluator.use(self._with_replay(model, extra))
        self._extra, self._is_verified = extra, True

    def begin(self, store: LabelStore, rows: int | None = None) -> None:
        """Make the first model, from the imported labels and the store's first `rows`, or all."""
        assert self._settings is not None and store.level is not None
        frames = [*self._extra, *store.frames()[:rows]]
        model = untrained_model(frames, self._settings, store.level, self._seed, self._weights)
        self._evaluator = Evaluator(model, *self._options)
        self.study(frames, as_trial=False)

    def backlog(self, store: LabelStore) -> list[Frame]:
        """What was stored but not learned, as after a kill between the two."""
        if (model := self.model) is None or self._settings is None:
            return []
        return store.frames(model.history.last_label)

    def study(self, frames: Sequence[Frame], as_trial: bool = True) -> None:
        """Score the model on the frames that it has not seen, then learn them, and save it."""
        if self._settings is None or (evaluator := self._evaluator) is None:
            return
        assert self._is_verified
        model = evaluator.model
        seen = {fingerprint(f.atoms) for f in (*model.replay, *model.held_out)}
        unseen = {name: f for f in frames if (name := fingerprint(f.atoms)) not in seen}
        if not (new := list(unseen.values())):
            return
        started = time.monotonic()
        tests = [frame for frame in new if as_trial and model.knows(frame.atoms.numbers)]
        pairs = zip(tests, evaluator.predict_frames(tests), strict=True)
        trials = [score(model, *pair) for pair in pairs]
        if self._learner is None:
            self._learner = Learner(evaluator, self._settings, self._options[0], self._seed)
        model = self._learner.update(new, trials)
        marks = {"ancestor": self._ancestor, "last_label": fingerprint(frames[-1].atoms)}
        evaluator.use(replace(model, history=model.history.model_copy(update=marks)))
        save_model(evaluator.model, self._output)
        self.is_beginner &= not model.calibration.is_established
        self.last_seconds = time.monotonic() - started
        self.seconds += self.last_seconds

    def _at_level(self, model: Model, relabel: Relabel, level: Level) -> Model:
        # A stripped model's own labels are those that it is given to replay.
        frames = model.replay or [frame for each in self._imports for frame in each.frames]
        if not frames:
            log.warning("The model has no level of theory, and no frames to check against this one")
            return model
        shift = offset_shift(frames, relabel, "the model")
        return replace(shifted_model(model, shift), level=level)

    def _descendant(self) -> Model | None:
        """What an earlier run made of the same input model, to go on from."""
        if not self._output.exists():
            return None
        saved = load_model(self._output)
        if saved.history.ancestor == self._ancestor:
            log.info("Going on from %s", self._output)
            return saved
        is_copy = _digest(self._output) == self._ancestor
        if self._settings is not None and not is_copy:
            raise InputError(f"{self._output} holds another model: choose another output")
        return None

    def _with_replay(self, model: Model, extra: list[Frame]) -> Model:
        if not extra or self._settings is None:
            return model
        seen = {fingerprint(frame.atoms) for frame in (*model.replay, *model.held_out)}
        extra = [frame for frame in extra if fingerprint(frame.atoms) not in seen]
        held_out = model.held_out
        if not model.replay and (record := model.history.training) and not model.history.updates:
            # The split has no seed, so a stripped model's own data yield its calibration frames.
            training, unseen = hold_out(extra, record["settings"]["held_out"])
            if len(training) == record["frames"]:
                extra, held_out = training, unseen
        replay = [*model.replay, *spread(extra, self._settings.replay_frames)]
        return replace(model, replay=replay, held_out=held_out)


def _digest(path: PathLike) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def _molecules_and_cells(path: Path) -> list[Frame]:
    return [frame for frame in read_frames([path]) if not frame.is_isolated_atom]
