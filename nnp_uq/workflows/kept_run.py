"""Keeping the folder of a run of steps such that any of them can be the last."""

import logging
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict

from ase import Atoms

from nnp_uq.active.ledger import calls_by_purpose
from nnp_uq.active.loop import Loop
from nnp_uq.data.writing import to_extxyz
from nnp_uq.errors import ReferenceFailed, RegionFailed
from nnp_uq.files import write_text
from nnp_uq.runs.checkpoint import Checkpoint, Logs
from nnp_uq.runs.folder import RunFolder
from nnp_uq.runs.steps import StepRecord
from nnp_uq.runs.summary import Status, Summary, summarise
from nnp_uq.runs.tally import Tally
from nnp_uq.workflows.limits import Limits, Stop
from nnp_uq.workflows.run_settings import HandOffSettings

log = logging.getLogger(__name__)

KEPT_RESULTS = ("energy", "free_energy", "forces", "stress")
Progress = Callable[[StepRecord], None]


class KeptRun(ABC):
    atoms: Atoms  # of the step under way

    def __init__(
        self,
        settings: HandOffSettings,
        folder: RunFolder,
        logs: Logs,
        loop: Loop | None,
        checkpoint: Checkpoint | None,
        started: float,
    ) -> None:
        self._hand_off, self.folder, self.logs, self.loop = settings, folder, logs, loop
        self.state = checkpoint  # what a resume would go on from
        self.limits = Limits(settings, started)
        self.started = self.saved = started
        self.earlier_seconds = folder.read_summary().get("seconds", {})
        self.audit, self.tally = folder.read_audit(), checkpoint.tally if checkpoint else Tally()
        self.tally.per_atom |= settings.region_atoms is not None
        if loop is None:  # The run may have had a reference before, or an audit.
            entries = folder.entries()
            self.earlier_calls = calls_by_purpose(entries)
            self.withdrawn = {entry.row for entry in entries if entry.standing != "good"}
        else:
            loop.before_call, loop.caller.deadline = (
                self._before_reference_call,
                self.limits.deadline,
            )
            if loop.teacher is not None:
                loop.teacher.loop.before_call = self._before_teacher_call
                loop.teacher.loop.caller.deadline = self.limits.deadline

    @abstractmethod
    def _take_steps(self, progress: Progress) -> None:
        """All that are left."""

    @abstractmethod
    def _check_geometry(self) -> None:
        """Nobody is asked about a system that has blown up."""

    def run(self, progress: Progress | None) -> Summary:
        self.folder.stopped.unlink(missing_ok=True)
        first = self._kept_step
        try:
            try:
                self._take_steps(progress or (lambda record: None))
            except ReferenceFailed:
                self.limits.check_time()  # A call that outlasts it is abandoned.
                raise
        except Stop as stop:
            reason = f"step {self._next_step}: {stop}"
            is_stuck = self._kept_step == first and not (self.loop and self.loop.calls)
            if stop.status == "paused" and is_stuck:  # A job would requeue itself for ever.
                return self._save("stopped", f"{reason}, and nothing was done: allow more time")
            return self._save(stop.status, reason)
        except RegionFailed as failure:
            write_text(self.folder.stopped, to_extxyz(self.atoms, {}))
            return self._save("stopped", f"step {self._next_step}: {failure}")
        except KeyboardInterrupt:
            self._save("interrupted", "repeat the command to resume")
            raise
        except Exception as error:
            self._save("failed", f"step {self._next_step}: {error}")
            if self.atoms:
                write_text(self.folder.stopped, to_extxyz(self.atoms, {}))
                log.info("The structure of step %d is in %s", self._next_step, self.folder.stopped)
            raise
        return self._save("finished", "")

    @property
    def _kept_step(self) -> int:
        return -1 if self.state is None else self.state.step

    @property
    def _next_step(self) -> int:
        return self._kept_step + 1

    @property
    def _calls(self) -> Counter[str]:
        return self.earlier_calls if self.loop is None else self.loop.ledger.calls

    @property
    def _reference_calls(self) -> int:
        return self._calls.total() - self._calls["audit"]

    def _before_reference_call(self) -> None:
        assert self.loop is not None and self.loop.learner is not None
        self._check_geometry()
        durations, update = self.loop.ledger.durations, self.loop.learner.last_seconds
        self.limits.check_call(self._reference_calls, durations, update)
        # A resume of `md` then comes to this very geometry first, and finds its label.
        self._save("running", "")

    def _before_teacher_call(self) -> None:
        self._check_geometry()
        self.limits.check_time()
        self._save("running", "")

    def _save(self, status: Status, reason: str) -> Summary:
        self.logs.sync()
        if self.state is not None:
            self.folder.write_checkpoint(self.state)
        self.saved = time.monotonic()
        seconds = {"total": self.saved - self.started, "reference": 0.0, "training": 0.0}
        seconds |= self.loop.times if self.loop else {}
        seconds = {k: round(v + self.earlier_seconds.get(k, 0), 3) for k, v in seconds.items()}
        summary = summarise(
            {"status": status, "reason": reason, "seconds": self.earlier_seconds | seconds},
            {"tolerance": self._hand_off.tolerance, "reference": self._hand_off.reference},
            self.state.tally if self.state else Tally(per_atom=self.tally.per_atom),
            self.audit,
            self._calls,
            self.withdrawn if self.loop is None else self.loop.ledger.withdrawn,
            self.folder.teacher_calls(),
        )
        self.folder.write_summary(asdict(summary))
        return summary
