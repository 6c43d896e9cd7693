"""A run of any command: its folder, settings, limits, resume and summary."""

import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from typing import Any, Generic, TypeVar

from ase import Atoms

from nnp_uq.active.assembly import Recipe
from nnp_uq.active.learner import Options
from nnp_uq.active.loop import Loop
from nnp_uq.active.regions.cutter import RegionSettings
from nnp_uq.active.store_index import calls_by_purpose
from nnp_uq.active.verification import Import
from nnp_uq.errors import ReferenceFailed, RegionFailed
from nnp_uq.executors.settings import ExecutorSettings
from nnp_uq.files import PathLike
from nnp_uq.runs.folder import RunFolder
from nnp_uq.runs.summary import Status
from nnp_uq.workflows.limits import Limits, Stop
from nnp_uq.workflows.resume import check_same_run, identify_inputs
from nnp_uq.workflows.run_settings import RunSettings

Chosen = TypeVar("Chosen", bound=RunSettings)
Result = TypeVar("Result")


class Run(ABC, Generic[Chosen, Result]):
    """Making one reads and checks what was given. Nothing is written until `execute`, and from
    then on the folder is such that the process can be killed at any moment."""

    loop: Loop | None = None  # None for a model alone
    structures: Sequence[Atoms] = ()  # that it starts from

    def __init__(
        self, command: str, kind: type[Chosen], output: PathLike, keywords: Mapping[str, Any]
    ) -> None:
        self.command, self.folder = command, RunFolder(output)
        self.started = self.saved = time.monotonic()
        chosen = kind.parse(keywords)
        self.earlier_settings = self.folder.read_settings(command) or {}
        self.settings = chosen.resolved(self.earlier_settings)
        self.limits, self.closing = Limits(self.settings, self.started), ExitStack()

    @abstractmethod
    def _prepare(self) -> None:
        """Make the loop, and check it against the structures."""

    @abstractmethod
    def _work(self) -> str:
        """Do all that is left, from what the folder holds. It may give a reason for the end."""

    @abstractmethod
    def _summary(self, status: Status, reason: str, seconds: dict[str, float]) -> Result: ...

    @abstractmethod
    def _progress(self) -> object:
        """It changes whenever the folder gains something besides a label."""

    def _open(self) -> None:
        """Take up the folder's files, once it is claimed."""

    def _keep(self) -> None:
        """Write what a resume needs."""

    def _fixed(self) -> Sequence[str]:
        """The settings that a resume cannot change."""
        return "seed", "charge", "spin"

    def _inputs(self) -> dict[str, Any]:
        return identify_inputs(self.structures, self.settings.model, self.settings.start_from)

    def _recorded(self) -> dict[str, Any]:
        return self.settings.model_dump(mode="json") | {"inputs": self._inputs()}

    def _executor(self) -> ExecutorSettings | None:
        return self.settings if isinstance(self.settings, ExecutorSettings) else None

    def _explained(self, error: Exception) -> str:
        """The reason for an early end."""
        return str(error)

    def _finish(self, reason: str) -> Result:
        return self.save("finished", reason)

    def execute(self) -> Result:
        self._check_resume()  # Before the folder's model or labels can be blamed.
        self._prepare()
        with self.folder.claimed(), self.closing:
            self._check_resume()
            self._earlier_seconds = self.folder.read_summary().get("seconds", {})
            if self.loop is not None:
                self._attach(self.loop)
            self.folder.write_settings(self.command, self._recorded())
            self.folder.adopt(self.settings.model)
            self._open()
            return self._ended()

    def _check_resume(self) -> None:
        check_same_run(self.folder, self.settings, self._inputs(), self._fixed())

    def _attach(self, loop: Loop) -> None:
        self.closing.callback(loop.close)
        if (executor := self._executor()) is not None:
            loop.reference.source.caller.run_on(executor)
        for source in loop.sources:
            source.caller.deadline, source.before_call = self.limits.deadline, self._before_call
        loop.reference.source.before_call = self._before_reference_call

    def _ended(self) -> Result:
        sources, first = self.loop.sources if self.loop else [], self._progress()
        try:
            try:
                reason = self._work()
            except ReferenceFailed:
                self.limits.check_time()  # A call that outlasts it is abandoned.
                raise
        except Stop as stop:
            is_stuck = self._progress() == first and not any(each.calls for each in sources)
            if stop.status == "paused" and is_stuck:  # A job would requeue itself for ever.
                advice = "and nothing was done: allow more time"
                return self.save("stopped", f"{self._explained(stop)}, {advice}")
            return self.save(stop.status, self._explained(stop))
        except RegionFailed as failure:
            return self.save("stopped", self._explained(failure))
        except KeyboardInterrupt:
            self.save("interrupted", "repeat the command to resume")
            raise
        except Exception as error:
            self.save("failed", self._explained(error))
            raise
        return self._finish(reason)

    def _before_reference_call(self) -> None:
        assert self.loop is not None
        reference = self.loop.reference
        self.limits.check_budget(self.reference_calls + 1)
        self.limits.check_time_for_call(
            reference.source.index.durations, reference.learner.last_seconds
        )
        self._before_call()

    def _before_call(self) -> None:
        """A resume then comes to this very geometry first, and finds its label."""
        self.limits.check_time()
        self.save()

    def save(self, status: Status = "running", reason: str = "") -> Result:
        self._keep()
        self.saved = time.monotonic()
        own = {"total": self.saved - self.started, "reference": 0.0, "training": 0.0}
        seconds = Counter(self._earlier_seconds)
        seconds.update(own | self._seconds())
        summary = self._summary(status, reason, {k: round(v, 3) for k, v in seconds.items()})
        self.folder.write_summary(asdict(summary))  # type: ignore[call-overload]
        return summary

    def _seconds(self) -> dict[str, float]:
        return self.loop.seconds if self.loop else {}

    @property
    def calls(self) -> Counter[str]:
        """By purpose. A run on a model alone may have had a reference before, or an audit."""
        if self.loop is None:
            return calls_by_purpose(self.folder.entries())
        return self.loop.reference.source.index.calls

    @property
    def reference_calls(self) -> int:
        calls = self.calls
        return calls.total() - calls["audit"]

    def recipe(self, **others: Any) -> Recipe:
        settings = self.settings
        own: dict[str, Any] = {
            "reference": settings.reference,
            "model": settings.model,
            "learning": settings.learning,
            "options": Options(settings.backend, settings.device),
            "seed": settings.seed,
            "imports": [Import.read(path, settings) for path in settings.replay],
            "start_from": settings.start_from,
            "teacher": settings.teacher,
            "regions": settings if isinstance(settings, RegionSettings) else RegionSettings(),
            "state": (settings.charge, settings.spin),
            "long_range": settings.long_range,
            "label_minutes": settings.label_minutes,
        }
        return Recipe(labels=self.folder.labels, output=self.folder.model, **own | others)
