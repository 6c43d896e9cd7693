"""A run of steps, whoever moves the atoms: its logs, its checkpoint and its tally."""

import logging
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any, TypeVar

from ase import Atoms

from nnp_uq.active.checks import CheckPlan
from nnp_uq.active.learner import Options
from nnp_uq.active.loop import Loop
from nnp_uq.active.policy import Policy
from nnp_uq.data.writing import to_extxyz
from nnp_uq.files import PathLike, write_text
from nnp_uq.runs.checkpoint import Logs
from nnp_uq.runs.steps import StepRecord
from nnp_uq.runs.summary import Status, Summary, summarise
from nnp_uq.runs.tally import Tally
from nnp_uq.workflows.limits import Stop
from nnp_uq.workflows.run import Run
from nnp_uq.workflows.run_settings import HandOffSettings

log = logging.getLogger(__name__)

KEPT_RESULTS = ("energy", "free_energy", "forces", "stress")
_HANDOFF_WINDOW = 50
Progress = Callable[[StepRecord], None]
Chosen = TypeVar("Chosen", bound=HandOffSettings)


class SteppedRun(Run[Chosen, Summary]):
    atoms: Atoms  # of the step under way

    def __init__(
        self,
        command: str,
        kind: type[Chosen],
        output: PathLike,
        keywords: Mapping[str, Any],
        progress: Progress | None,
    ) -> None:
        super().__init__(command, kind, output, keywords)
        self.show = progress or (lambda record: None)
        self._handoffs: deque[bool] = deque(maxlen=_HANDOFF_WINDOW)

    @abstractmethod
    def _check_geometry(self) -> None:
        """Nobody is asked about a system that has blown up."""

    def _new_loop(self, steps: int | None, kelvin: float | None = None) -> Loop:
        settings = self.settings
        options = Options(settings.backend, settings.device, settings.dtype)
        learning = settings.learning if settings.learn else None
        checks = CheckPlan(settings.spot_checks, steps, settings.seed, bool(settings.region_atoms))
        recipe = self.recipe(options=options, learning=learning, kelvin=kelvin)
        return recipe.loop(Policy(settings.threshold, settings.tolerance, checks))

    def _open(self) -> None:
        folder = self.folder
        self.state = folder.read_checkpoint()  # what a resume would go on from
        self.logs = Logs(folder.trajectory, folder.steps, self.state)
        self.closing.enter_context(closing(self.logs))
        self.audit, self.tally = folder.read_audit(), self.state.tally if self.state else Tally()
        self.tally.per_atom |= self.settings.region_atoms is not None
        folder.stopped.unlink(missing_ok=True)

    def _progress(self) -> int:
        return -1 if self.state is None else self.state.step

    @property
    def _next_step(self) -> int:
        return self._progress() + 1

    def _before_call(self) -> None:
        self._check_geometry()
        super()._before_call()

    def _before_reference_call(self) -> None:
        try:
            super()._before_reference_call()
        except Stop as stop:
            if stop.status == "stopped":
                self._write_stopped()
            raise

    def _check_handoffs(self, record: StepRecord) -> None:
        settings = self.settings
        self._handoffs.append(is_handoff := record.purpose not in (None, "spot"))
        count = sum(self._handoffs) if is_handoff else 0
        # A threshold of zero asks for the reference's own dynamics.
        if count > settings.max_handoff_share * _HANDOFF_WINDOW and settings.threshold != 0:
            name = "threshold" if settings.tolerance is None else "tolerance"
            cause = "the model cannot learn the labels that closely" if settings.learn else None
            raise Stop(
                f"{count} of the last {len(self._handoffs)} steps were handed off: "
                f"{cause or 'the model does not know this region, and learning is off'}. "
                f"Raise the {name}, or max_handoff_share"
            )

    def _explained(self, error: Exception) -> str:
        if not isinstance(error, Stop):
            self._write_stopped()
        return f"step {self._next_step}: {error}"

    def _write_stopped(self) -> None:
        if self.atoms:
            write_text(self.folder.stopped, to_extxyz(self.atoms, {}))
            log.info("The structure of step %d is in %s", self._next_step, self.folder.stopped)

    def _keep(self) -> None:
        self.logs.sync()
        if self.state is not None:
            self.folder.write_checkpoint(self.state)

    def _summary(self, status: Status, reason: str, seconds: dict[str, float]) -> Summary:
        if self.loop is None:
            withdrawn = {each.row for each in self.folder.entries() if each.standing != "good"}
        else:
            withdrawn = self.loop.reference.source.index.withdrawn
        return summarise(
            {"status": status, "reason": reason, "seconds": seconds},
            {"tolerance": self.settings.tolerance, "reference": self.settings.reference},
            self.state.tally if self.state else Tally(per_atom=self.tally.per_atom),
            self.audit,
            self.calls,
            withdrawn,
            self.folder.teacher_calls(),
        )
