"""A model that learns from a label store, and whose file always says how far it has come."""

import hashlib
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from ase import Atoms

from nnp_uq.backends.evaluator import Evaluator, check_options
from nnp_uq.backends.prediction import Prediction
from nnp_uq.backends.programs import BackendName
from nnp_uq.data.frames import Frame, naming
from nnp_uq.data.labels import read_frames
from nnp_uq.data.store import LabelStore, fingerprint, level_of_files
from nnp_uq.errors import InputError
from nnp_uq.files import PathLike, check_output
from nnp_uq.model.file import load_model, save_model
from nnp_uq.model.model import Model
from nnp_uq.training.alignment import aligned, is_misaligned
from nnp_uq.training.online import Learner, LearningSettings, untrained_model
from nnp_uq.training.scoring import score
from nnp_uq.training.split import hold_out, spread

log = logging.getLogger(__name__)

_NOTHING = "nothing"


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
        relabel: Callable[[Atoms], Frame],
    ) -> None:
        self._relabel = relabel
        check_options(*options)
        self._output, self._settings, self._seed, self._options = output, settings, seed, options
        self._evaluator: Evaluator | None = None
        self._learner: Learner | None = None
        self.seconds = 0.0
        if source is None and settings is None:
            raise InputError("without learning, a model is needed")
        model = None if source is None else load_model(source)
        self._ancestor = (
            _NOTHING if source is None else hashlib.sha256(Path(source).read_bytes()).hexdigest()
        )
        model = self._descendant() or model
        self.replay_level = level_of_files(replay)
        self._extra = [frame for frame in read_frames(replay) if not frame.is_isolated_atom]
        if model is not None:
            self._evaluator = Evaluator(self._with_extra_replay(model), *options)
        self.is_beginner = source is None and not (model and model.calibration.is_established)
        if settings is not None:
            check_output(output, overwrite=True)
            if self.model is not None and not self.model.replay:
                raise InputError(
                    f"{source} was stripped of its replay set, so learning would make it forget: "
                    "give its training data as replay, or turn learning off"
                )

    @property
    def model(self) -> Model | None:
        return None if self._evaluator is None else self._evaluator.model

    def predict(self, atoms: Atoms) -> Prediction:
        assert self._evaluator is not None
        return self._evaluator.predict(atoms)

    def begin(self, store: LabelStore) -> None:
        """Make the first model, from all the labels at hand."""
        assert self._settings is not None and store.level is not None
        frames = [*self._extra, *store.frames()]
        model = untrained_model(frames, self._settings, store.level, self._seed)
        self._evaluator = Evaluator(model, *self._options)
        self.study(frames, as_trial=False)

    def catch_up(self, store: LabelStore) -> None:
        """Learn what was stored but not learned, as after a kill between the two."""
        if (model := self.model) is not None and self._settings is not None:
            last = model.history.last_label
            frames = [f for f in store.frames(last) if set(f.atoms.numbers) <= set(model.elements)]
            # With no mark, the model may have been trained on these: then they are no fair test.
            self.study(frames, as_trial=last is not None)

    def study(self, frames: Sequence[Frame], as_trial: bool = True) -> None:
        """Score the model on the frames that it has not seen, then learn them, and save it."""
        if self._settings is None or (evaluator := self._evaluator) is None:
            return
        seen = {fingerprint(f.atoms) for f in (*evaluator.model.replay, *evaluator.model.held_out)}
        new = [frame for frame in frames if fingerprint(frame.atoms) not in seen]
        if not new:
            return
        if evaluator.model.replay and is_misaligned(evaluator, new[0]):
            evaluator.use(aligned(evaluator.model, self._relabel))
        started = time.monotonic()
        pairs = zip(new, evaluator.predict_frames(new), strict=True) if as_trial else ()
        trials = [score(evaluator.model, frame, prediction) for frame, prediction in pairs]
        if self._learner is None:
            self._learner = Learner(evaluator, self._settings, self._options[0], self._seed)
        model = self._learner.update(new, trials)
        marks = {"ancestor": self._ancestor, "last_label": fingerprint(frames[-1].atoms)}
        evaluator.use(replace(model, history=model.history.model_copy(update=marks)))
        save_model(evaluator.model, self._output)
        self.is_beginner &= not model.calibration.is_established
        self.seconds += time.monotonic() - started

    def _descendant(self) -> Model | None:
        """What an earlier run made of the same input model, to go on from."""
        if not self._output.exists():
            return None
        saved = load_model(self._output)
        if saved.history.ancestor == self._ancestor:
            log.info("Going on from %s", self._output)
            return saved
        is_copy = hashlib.sha256(self._output.read_bytes()).hexdigest() == self._ancestor
        if self._settings is not None and not is_copy:
            raise InputError(f"{self._output} holds another model: choose another output")
        return None

    def _with_extra_replay(self, model: Model) -> Model:
        if not self._extra or self._settings is None:
            return model
        for frame in self._extra:
            with naming(frame.origin):
                model.check_elements(frame.atoms.numbers)
        seen = {fingerprint(frame.atoms) for frame in (*model.replay, *model.held_out)}
        extra = [frame for frame in self._extra if fingerprint(frame.atoms) not in seen]
        held_out = model.held_out
        if not model.replay and (record := model.history.training) and not model.history.updates:
            # The split has no seed, so a stripped model's own data yield its calibration frames.
            training, unseen = hold_out(extra, record["settings"]["held_out"])
            if len(training) == record["frames"]:
                extra, held_out = training, unseen
        replay = [*model.replay, *spread(extra, self._settings.replay_frames)]
        return replace(model, replay=replay, held_out=held_out)
