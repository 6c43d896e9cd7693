"""A model that learns from labels, and whose file always says how far it has come."""

import logging
import math
import time
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from nnp_uq.active.consolidation import Emphasis, consolidated
from nnp_uq.active.fine_tuning import better_fine_tuned
from nnp_uq.active.first_labels import FIRST_LABELS
from nnp_uq.active.model_file import SharedModelFile
from nnp_uq.active.settings import LearningSettings
from nnp_uq.active.untrained import untrained_model
from nnp_uq.active.update import Updater, trusting
from nnp_uq.active.verification import Import, verified, with_replay
from nnp_uq.backends.evaluator import Evaluator, check_options
from nnp_uq.backends.programs import BackendName
from nnp_uq.data import unwrapped
from nnp_uq.data.compositions import formula_of, with_states_of, without
from nnp_uq.data.frames import Frame, naming
from nnp_uq.data.level import Level
from nnp_uq.data.records import Label, Region
from nnp_uq.data.rows import identity
from nnp_uq.data.store import LabelStore, fingerprint
from nnp_uq.errors import InputError
from nnp_uq.files import PathLike, check_output
from nnp_uq.model.coulomb import LongRange
from nnp_uq.model.file import load_model
from nnp_uq.model.model import Model
from nnp_uq.reference.levels import needs_test
from nnp_uq.training.alignment import Relabel
from nnp_uq.training.long_range import for_run

log = logging.getLogger(__name__)


class Options(NamedTuple):
    backend: BackendName = "auto"
    device: str = "auto"
    dtype: str = "float32"
    coverage: float = 0.9


class Learner:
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
        long_range: LongRange = "auto",
    ) -> None:
        """One that `is_base` takes the base of the model in `source`."""
        check_options(*options)
        if source is not None and start_from is not None:
            raise InputError("give a model or start_from, not both")
        self.output, self.settings, self.seed, self._options = output, settings, seed, options
        self.seconds = self.last_seconds = 0.0  # of all updates, and of the latest
        self.evaluator: Evaluator | None = None
        self.is_verified, self._taught = False, cast(Container[str], ())
        self._is_held, self._deadline = False, math.inf
        self._updater: Updater | None = None
        self._imports, self._extra = imports, list[Frame]()
        self._long_range: LongRange = long_range
        self.may_lack_calibration = source is not None
        model = None if source is None else load_model(source)
        model = model and (model.base if is_base else model)
        self.base = None if model is None else model.base
        self._weights = None if start_from is None else load_model(start_from)
        if self._weights is not None:
            self._weights = self._weights.base or self._weights
        self._file = SharedModelFile(output, source or start_from)
        if model is not None and source == output:  # It is opened again, to be mended.
            self._file.ancestor = model.history.ancestor or self._file.ancestor
        if (model := self._descendant() or model) is not None:
            model = for_run(model, long_range, learns=settings is not None)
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
        return self.settings is not None and self._file.has_changed

    @contextmanager
    def held(self, deadline: float = math.inf) -> Iterator[None]:
        """Take the latest model, and be the only one to change it. Updates end by the deadline."""
        if self._is_held or self.settings is None:
            yield
            return
        with self._file.locked():
            if self.is_outdated and (saved := self._descendant()) is not None:
                self._use(saved)
                if self._updater is not None:
                    self._updater.adopt(saved)
            self._file.mark_read()
            self._is_held, self._deadline = True, deadline
            try:
                yield
            finally:
                self._is_held, self._deadline = False, math.inf

    def check_level(self, level: Level) -> None:
        """Refuse a reference of another level than the model's or the replay data's."""
        needs_test(self.model.level if self.model else None, level, "the model")
        for each in self._imports:
            needs_test(each.level, level, "the replay data")

    def verify(self, relabel: Relabel, level: Level) -> None:
        model, self._extra = verified(self.model, self._imports, relabel, level)
        if model is not None:
            if self._extra and self.settings is not None:
                model = with_replay(model, self._extra, self.settings.replay_frames)
            self._use(model)
        self.is_verified = True

    def take(self, labels: Sequence[Label], fair: Sequence[Label], level: Level) -> None:
        """Learn a store's new labels. Those that are `fair` test the model first."""
        frames, tests = [each.frame for each in labels], {e.frame: e.query.region for e in fair}
        if self.model is None:
            count = 1 if self.base else max(FIRST_LABELS, len(frames) // 4)
            first = [*self._extra, *frames[:count]]
            self._use(self._untrained(first, level))
            self.study(first, {}, share=min(count / len(frames), 1))
        # A correction learns much from each label, so each must test what the earlier ones made.
        while self.base and frames and not self.is_calibrated:
            self.study([frames.pop(0)], tests, share=1 / (len(frames) + 1))
        self.study(frames, tests)

    def _untrained(self, frames: Sequence[Frame], level: Level) -> Model:
        assert self.settings is not None
        start, hardware = self.base or self._weights, self._options[:2]
        return untrained_model(
            frames,
            self.settings,
            level,
            self._long_range,
            self.seed,
            start,
            bool(self.base),
            *hardware,
        )

    def rebase(self, base: Model | None, taught: Container[str]) -> bool:
        """Put the teacher's latest base under the correction. True if that is a new one.

        `taught` names the geometries that the teacher has labelled.
        """
        if base is None or base is self.base:
            return False
        self.base, self._taught = base, taught
        if self.model is not None:
            with self.held(), self._timed():
                model = replace(self.model, base=base).with_wall([], self.model.wall)
                self._keep(self._vouched(model, model.replay))
        return True

    def _vouched(self, model: Model, frames: Sequence[Frame]) -> Model:
        """Where the correction has a label and the base none, the sum is right all the same."""
        if (base := model.base) is None:
            return model
        seen = {fingerprint(frame.atoms) for frame in base.replay}
        names = [fingerprint(frame.atoms) for frame in frames]
        lacking = [
            f for f, n in zip(frames, names, strict=True) if n not in seen and n not in self._taught
        ]
        if not lacking:
            return model
        return replace(model, base=trusting(Evaluator(base, *self._options), lacking))

    def study(
        self,
        frames: Sequence[Frame],
        tests: Mapping[Frame, Region | None],
        marks: bool = True,
        share: float = 1.0,
    ) -> None:
        """Score the model on those frames that are `tests`. Then learn all, and save.

        If it `marks`, the last frame is how far the model has come in its store. It may take that
        `share` of the time that is left.
        """
        if (model := self.model) is None:
            return
        seen = set(map(identity, (*model.replay, *model.held_out)))
        unseen = {name: f for f in frames if (name := identity(f)) not in seen}
        if not (new := list(unseen.values())):
            return
        model = replace(model, states=with_states_of(new, model.states or {}, "the model"))
        with self._timed():
            seconds, updater = share * (self._deadline - time.monotonic()), self._ready()
            trials = updater.scores(model, {f: tests[f] for f in new if f in tests})
            model = self._vouched(model, [*model.replay, *new])
            model = updater.update(model, new, trials, seconds)
            mark = {"last_label": fingerprint(frames[-1].atoms)} if marks else {}
            self._keep(replace(model, history=model.history.model_copy(update=mark)))

    def choose_way(self, labels: Sequence[Label]) -> None:
        """Go on with the base, fine-tuned on these labels, if that beats the correction."""
        assert self.model is not None and self.settings is not None
        with self._timed():
            hardware = self._options[:2]
            if model := better_fine_tuned(self.model, labels, self.settings, self.seed, hardware):
                self._keep(model)

    def consolidate(self, emphasis: Emphasis, check_time: Callable[[], None]) -> None:
        """Train for long on all that the model has learned."""
        assert self.model is not None and self.settings is not None
        with self.held(), self._timed():
            job = self.model, emphasis, self.settings, self.seed, self._options[:2]
            self._keep(consolidated(*job, check_time))
            self._updater = None

    def forget(self, store: LabelStore) -> None:
        """Mend the model, if it has learned a label that the store has taken out of use."""
        if (model := self.model) is None:
            return
        withdrawn = {_result(store.get(row).frame) for row in store.withdrawn()}
        known = [*model.replay, *model.held_out]
        wrong = [frame for frame in known if withdrawn and _result(frame) in withdrawn]
        if model.replay and all(frame in wrong for frame in model.replay):  # All it knew is gone.
            self.output.unlink(missing_ok=True)
            self.evaluator = self._updater = None
        elif wrong:
            self.relearn(wrong)

    def relearn(self, wrong: Sequence[Frame] = ()) -> None:
        """Fit the model to its labels anew, without these."""
        assert self.model is not None
        with self._timed():
            model = self._ready().relearned(self.model, wrong)
            left = [*model.replay, *model.held_out]
            states = without(model.states or {}, _species(wrong) - _species(left))
            level = unwrapped.cleared(model.level, [frame.atoms for frame in left])
            self._keep(replace(model, states=states, level=level))

    def _ready(self) -> Updater:
        assert self.model is not None and self.settings is not None
        if self._updater is None:
            evaluator = Evaluator(self.model, *self._options[:3])
            self._updater = Updater(evaluator, self.settings, self._options.backend, self.seed)
        return self._updater

    @contextmanager
    def _timed(self) -> Iterator[None]:
        started = time.monotonic()
        try:
            yield
        except BaseException:
            self._updater = None  # Its optimisers are in the middle of an update.
            raise
        self.last_seconds = time.monotonic() - started
        self.seconds += self.last_seconds

    def _keep(self, model: Model) -> None:
        self._use(self._file.save(model))

    def _use(self, model: Model) -> None:
        if self.model and self.model.base and model.base is None:  # It has been fine-tuned.
            self.base = None
        if self.model and [e.shape for e in self.model.parts] != [e.shape for e in model.parts]:
            self.evaluator = self._updater = None
        if self.evaluator is None:
            self.evaluator = Evaluator(model, *self._options)
        else:
            self.evaluator.use(model)

    def _descendant(self) -> Model | None:
        saved = self._file.descendant(will_write=self.settings is not None)
        if saved is not None and self.evaluator is None:
            log.info("Going on from %s", self.output)
        return saved


def _result(frame: Frame) -> tuple[str, float | None, bytes]:
    """A geometry can have a wrong label and a right one."""
    return fingerprint(frame.atoms), frame.energy, np.asarray(frame.forces, float).tobytes()


def _species(frames: Sequence[Frame]) -> set[tuple[str, int]]:
    return {(formula_of(frame.atoms.numbers), frame.charge) for frame in frames}
