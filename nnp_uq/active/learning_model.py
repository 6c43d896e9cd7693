"""A model that learns from labels, and whose file always says how far it has come."""

import hashlib
import logging
import time
from collections.abc import Container, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
from ase import Atoms

from nnp_uq import allocation
from nnp_uq.active.first_labels import FIRST_LABELS
from nnp_uq.active.update import LearningSettings, Updater, trusting, untrained_model
from nnp_uq.backends.evaluator import Evaluator, check_options
from nnp_uq.backends.programs import BackendName
from nnp_uq.data import unwrapped
from nnp_uq.data.compositions import complete_states, formula_of, own_state, with_states_of
from nnp_uq.data.frames import Frame, naming
from nnp_uq.data.labels import read_frames
from nnp_uq.data.level import Level
from nnp_uq.data.records import Label, Region
from nnp_uq.data.source import ReadSettings
from nnp_uq.data.store import fingerprint, level_of_files
from nnp_uq.errors import InputError
from nnp_uq.files import PathLike, check_output, exclusive
from nnp_uq.model.file import load_model, save_model
from nnp_uq.model.model import Model
from nnp_uq.reference.levels import needs_test
from nnp_uq.training.alignment import Relabel, offset_shift, shifted_frames, shifted_model
from nnp_uq.training.scoring import score
from nnp_uq.training.split import hold_out, spread

log = logging.getLogger(__name__)

_NOTHING = "nothing"
_LATEST = 4  # frames that tell how sure a model is of what it has learned


class Options(NamedTuple):
    backend: BackendName = "auto"
    device: str = "auto"
    dtype: str = "float32"
    coverage: float = 0.9


class Import(NamedTuple):
    """A file of labels to replay."""

    name: str
    level: Level | None
    frames: list[Frame]

    @classmethod
    def read(cls, path: Path, reading: ReadSettings | None = None) -> "Import":
        frames = [frame for frame in read_frames([path], reading) if not frame.is_isolated_atom]
        return cls(path.name, level_of_files([path]), frames)


class LearningModel:
    """With no learning settings it only predicts. Several may share an `output`."""

    def __init__(
        self,
        source: PathLike | None,
        output: Path,
        settings: LearningSettings | None,
        options: Options,
        seed: int = 0,
        imports: Sequence[Import] = (),
        start_from: PathLike | None = None,
        is_base: bool = False,
    ) -> None:
        """One that `is_base` takes the base of the model in `source`."""
        check_options(*options)
        if source is None and settings is None:
            raise InputError("without learning, a model is needed")
        if source is not None and start_from is not None:
            raise InputError("give a model or start_from, not both")
        self.output, self.settings, self.seed, self._options = output, settings, seed, options
        self.seconds = self.last_seconds = 0.0  # of all updates, and of the latest
        self.evaluator: Evaluator | None = None
        self.is_verified, self._taught = False, cast(Container[str], ())
        self._is_held = False
        self._updater: Updater | None = None
        self._imports, self._extra = imports, list[Frame]()
        self.may_lack_calibration, self._stamp = source is not None, self._stamp_now()
        model = None if source is None else load_model(source)
        model = model and (model.base if is_base else model)
        self._base = self._teachers_base = None if model is None else model.base
        self._weights = None if start_from is None else load_model(start_from)
        if self._weights is not None:
            self._weights = self._weights.base or self._weights
        self._ancestor = _NOTHING if (parent := source or start_from) is None else _digest(parent)
        if model is not None and source == output:  # It is opened again, to be mended.
            self._ancestor = model.history.ancestor or self._ancestor
        if (model := self._descendant() or model) is not None:
            self.evaluator = Evaluator(model, *options)
            for frame in (frame for each in imports for frame in each.frames):
                with naming(frame.origin):
                    model.check_elements(frame.atoms.numbers)
        if settings is not None:
            check_output(output, overwrite=True)
            if model is not None and not (model.replay or any(i.frames for i in imports)):
                raise InputError(
                    f"{source} was stripped of its replay set, so learning would make it forget: "
                    "give its training data as replay, or turn learning off"
                )

    @property
    def model(self) -> Model | None:
        return None if self.evaluator is None else self.evaluator.model

    @property
    def is_calibrated(self) -> bool:
        return self.model is not None and self.model.calibration.is_established

    @property
    def needs_first_labels(self) -> bool:
        return self.model is None or not (self.is_calibrated or self.may_lack_calibration)

    @property
    def is_outdated(self) -> bool:
        """Whether another has saved the model since this one did."""
        return self.settings is not None and self._stamp != self._stamp_now()

    def familiar_doubt(self) -> float:
        """The largest uncertainty in a structure, for the best known of the latest learned."""
        if self.evaluator is None or not self.is_calibrated:
            return 0.0
        latest = self.evaluator.predict_frames(self.evaluator.model.replay[-_LATEST:])
        return min((float(each.epistemic.max()) for each in latest), default=0.0)

    @contextmanager
    def held(self) -> Iterator[None]:
        """Take the latest model, and be the only one to change it."""
        if self._is_held:
            yield
            return
        with exclusive(self.output.with_name(f".{self.output.name}.lock"), self.output, wait=True):
            if self.is_outdated and (saved := self._descendant()) is not None:
                if self._updater is None:
                    self.evaluator = Evaluator(saved, *self._options)
                else:
                    self._updater.adopt(saved)
            self._stamp, self._is_held = self._stamp_now(), True
            try:
                yield
            finally:
                self._is_held = False

    def check_level(self, level: Level) -> None:
        """Refuse a reference of another level than the model's or the replay data's."""
        needs_test(self.model.level if self.model else None, level, "the model")
        for each in self._imports:
            needs_test(each.level, level, "the replay data")

    def verify(self, relabel: Relabel, level: Level) -> None:
        """Check all labels of uncertain level against the reference, before any are mixed."""
        model, extra = self.model, []
        states = dict(model.states or {}) if model else {}

        def repeated(atoms: Atoms) -> Frame | None:
            # Labels that the reference repeats are of the state in which it does.
            if (label := relabel(atoms)) is not None:
                states[formula_of(atoms.numbers)] = own_state(label.atoms)
            return label

        for name, recorded, frames in self._imports:
            if frames and (recorded is None or needs_test(recorded, level, name)):
                frames = shifted_frames(frames, offset_shift(frames, repeated, name))
            extra += frames
        if model and (model.level is None or needs_test(model.level, level, "the model")):
            model = self._at_level(model, repeated, level)
        complete_states([*extra, *model.replay, *model.held_out] if model else extra, states)
        if model is not None:
            self._use(self._with_replay(replace(model, states=states), extra))
        self._extra, self.is_verified = extra, True

    def take(self, labels: Sequence[Label], fair: Sequence[Label], level: Level) -> None:
        """Learn a store's new labels. Those that are `fair` test the model first."""
        frames, tests = [each.frame for each in labels], {e.frame: e.query.region for e in fair}
        if self.model is None:
            self._begin(frames[: 1 if self._base else max(FIRST_LABELS, len(frames) // 4)], level)
        # A correction learns much from each label, so each must test what the earlier ones made.
        while self._base and frames and not self.is_calibrated:
            self.study([frames.pop(0)], tests)
        self.study(frames, tests)

    def _begin(self, frames: Sequence[Frame], level: Level) -> None:
        """Make the first model, from these labels and the imported ones."""
        assert self.settings is not None
        frames, start = [*self._extra, *frames], self._base or self._weights
        model = untrained_model(
            frames, self.settings, level, self.seed, start, bool(self._base), *self._options[:2]
        )
        self.evaluator = Evaluator(model, *self._options)
        self.study(frames, tests={})

    def rebase(self, base: Model | None, taught: Container[str]) -> bool:
        """Put the teacher's latest base under the correction. True if that is a new one.

        `taught` names the geometries that the teacher has labelled.
        """
        if base is None or base is self._teachers_base:
            return False
        self._base = self._teachers_base = base
        self._taught = taught
        if self.model is not None:
            with self.held(), self._updating():
                self._use(replace(self.model, base=base).with_wall([], self.model.wall))
                self._vouch(self.model.replay)
        return True

    def _vouch(self, frames: Sequence[Frame]) -> None:
        """Where the correction has a label and the base none, the sum is right all the same."""
        if self.model is None or (base := self.model.base) is None:
            return
        seen = {fingerprint(frame.atoms) for frame in base.replay}
        names = [fingerprint(frame.atoms) for frame in frames]
        lacking = [
            f for f, n in zip(frames, names, strict=True) if n not in seen and n not in self._taught
        ]
        if lacking:
            self._use(replace(self.model, base=trusting(Evaluator(base, *self._options), lacking)))

    def study(
        self, frames: Sequence[Frame], tests: Mapping[Frame, Region | None], marks: bool = True
    ) -> None:
        """Score the model on those frames that are `tests`. Then learn all, and save.

        If it `marks`, the last frame is how far the model has come in its store.
        """
        if self.evaluator is None:
            return
        model = self.evaluator.model
        seen = {fingerprint(f.atoms) for f in (*model.replay, *model.held_out)}
        unseen = {name: f for f in frames if (name := fingerprint(f.atoms)) not in seen}
        if not (new := list(unseen.values())):
            return
        states = with_states_of(new, model.states or {}, "the model")
        with self._updating() as updater:
            self._use(replace(model, states=states).with_wall(new, model.wall))
            known = [frame for frame in new if frame in tests and model.knows(frame.atoms.numbers)]
            pairs = zip(known, self.evaluator.predict_frames(known), strict=True)
            trials = [score(model, frame, said, tests[frame]) for frame, said in pairs]
            self._vouch([*model.replay, *new])
            model = updater.update(new, trials)
            mark = {"last_label": fingerprint(frames[-1].atoms)} if marks else {}
            self._use(replace(model, history=model.history.model_copy(update=mark)))

    @contextmanager
    def rehearsing(self, atoms: int) -> Iterator[None]:
        """Begin the next update: beside the reference if there is a second core, else before it."""
        if self._updater is None or self.model is None or not self.model.replay:
            yield
            return
        started, rehearse = time.monotonic(), self._updater.rehearsal(atoms)
        with ThreadPoolExecutor(1) as pool:
            beside = pool.submit(rehearse) if allocation.own_cores() > 1 else rehearse()
            self.seconds += time.monotonic() - started
            yield
            started = time.monotonic()
            if beside is not None:
                beside.result()
            self.seconds += time.monotonic() - started

    def forget(self, withdrawn: Sequence[Frame]) -> None:
        """Mend the model, if it has learned any of these."""
        if (model := self.model) is None or not withdrawn:
            return
        results = set(map(_result, withdrawn))
        if not (wrong := [frame for frame in model.replay if _result(frame) in results]):
            return
        if len(wrong) == len(model.replay):  # All that it knew is gone.
            self.output.unlink(missing_ok=True)
            self.evaluator = self._updater = None
            return
        with self._updating() as updater:
            model = updater.forget(wrong)
            gone = _formulas(wrong) - _formulas([*model.replay, *model.held_out])
            states = {name: s for name, s in (model.states or {}).items() if name not in gone}
            left = [frame.atoms for frame in (*model.replay, *model.held_out)]
            self._use(replace(model, states=states, level=unwrapped.cleared(model.level, left)))

    @contextmanager
    def _updating(self) -> Iterator[Updater]:
        assert self.evaluator is not None and self.settings is not None
        started, before = time.monotonic(), self.evaluator.model
        if self._updater is None:
            self._updater = Updater(self.evaluator, self.settings, self._options[0], self.seed)
        try:
            yield self._updater
        except BaseException:
            self._use(before)  # Half an update would be new weights with old evidence.
            self._updater = None
            raise
        model = self.evaluator.model
        history = model.history.model_copy(update={"ancestor": self._ancestor})
        self._use(replace(model, history=history))
        save_model(self.evaluator.model, self.output)
        self._stamp, self.last_seconds = self._stamp_now(), time.monotonic() - started
        self.seconds += self.last_seconds

    def _use(self, model: Model) -> None:
        assert self.evaluator is not None
        self.evaluator.use(model)

    def _stamp_now(self) -> object:
        try:
            status = self.output.stat()
        except OSError:
            return None
        return status.st_ino, status.st_mtime_ns, status.st_size

    def _at_level(self, model: Model, relabel: Relabel, level: Level) -> Model:
        # A stripped model's own labels are those that it is given to replay.
        frames = model.replay or [frame for each in self._imports for frame in each.frames]
        if not frames:
            log.warning("The model has no level of theory, and no frames to check against this one")
            return model
        shift = offset_shift(frames, relabel, "the model")
        return replace(shifted_model(model, shift), level=level)

    def _descendant(self) -> Model | None:
        """What an earlier run, or another client, has made of the same input model."""
        if not self.output.exists():
            return None
        saved = load_model(self.output)
        if saved.history.ancestor == self._ancestor:
            if self.evaluator is None:
                log.info("Going on from %s", self.output)
            return saved
        if self.settings is not None and _digest(self.output) != self._ancestor:
            raise InputError(f"{self.output} holds another model: choose another output")
        return None

    def _with_replay(self, model: Model, extra: list[Frame]) -> Model:
        if not extra or self.settings is None:
            return model
        seen = {fingerprint(frame.atoms) for frame in (*model.replay, *model.held_out)}
        extra = [frame for frame in extra if fingerprint(frame.atoms) not in seen]
        states, held_out = with_states_of(extra, model.states or {}, "the model"), model.held_out
        if not model.replay and (record := model.history.training) and not model.history.updates:
            # The split has no seed, so a stripped model's own data yield its calibration frames.
            training, unseen = hold_out(extra, record["settings"]["held_out"])
            if len(training) == record["frames"]:
                extra, held_out = training, unseen
        replay = [*model.replay, *spread(extra, self.settings.replay_frames)]
        return replace(model, replay=replay, held_out=held_out, states=states)


def _digest(path: PathLike) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def _result(frame: Frame) -> tuple[str, float | None, bytes]:
    """A geometry can have a wrong label and a right one."""
    return fingerprint(frame.atoms), frame.energy, np.asarray(frame.forces, float).tobytes()


def _formulas(frames: Sequence[Frame]) -> set[str]:
    return {formula_of(frame.atoms.numbers) for frame in frames}
