"""Taking a run's steps, and keeping its folder such that any of them can be the last."""

import logging
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict

import numpy as np
from ase import Atoms

from nnp_uq.active.ledger import calls_by_purpose
from nnp_uq.calculators.hand_off import HandOffCalculator
from nnp_uq.calculators.network import NNPCalculator
from nnp_uq.data.constraints import free_atoms, restraint_energy
from nnp_uq.data.writing import to_extxyz
from nnp_uq.errors import BlowUp, ReferenceFailed, RegionFailed
from nnp_uq.files import write_text
from nnp_uq.runs.checkpoint import Checkpoint, Logs
from nnp_uq.runs.folder import RunFolder
from nnp_uq.runs.steps import StepRecord
from nnp_uq.runs.summary import Status, Summary, summarise
from nnp_uq.runs.tally import Tally
from nnp_uq.runs.trajectory import FrameFormat
from nnp_uq.workflows.dynamics import Dynamics, degrees_of_freedom, start_momenta
from nnp_uq.workflows.limits import Limits, Stop
from nnp_uq.workflows.run_settings import MDSettings

log = logging.getLogger(__name__)

_CHECKPOINT_SECONDS = 10.0
_KEPT_RESULTS = ("energy", "free_energy", "forces", "stress")


class Run:
    def __init__(
        self,
        settings: MDSettings,
        folder: RunFolder,
        logs: Logs,
        atoms: Atoms,
        calculator: NNPCalculator | HandOffCalculator,
        checkpoint: Checkpoint | None,
        started: float,
    ) -> None:
        self.settings, self.folder, self.logs = settings, folder, logs
        self.atoms, self.calculator, self.state = atoms, calculator, checkpoint
        self.free, self.format = free_atoms(atoms), FrameFormat(atoms)
        self.limits = Limits(settings, atoms, started)
        self.random = np.random.default_rng(settings.seed)
        self.started = self.saved = started
        self.earlier_seconds = folder.read_summary().get("seconds", {})
        self.audit, self.tally = folder.read_audit(), checkpoint.tally if checkpoint else Tally()
        self.tally.per_atom |= settings.region_atoms is not None
        self.loop = calculator.loop if isinstance(calculator, HandOffCalculator) else None
        if self.loop is None:  # The run may have had a reference before, or an audit.
            entries = folder.entries()
            self.earlier_calls = calls_by_purpose(entries)
            self.withdrawn = {entry.row for entry in entries if entry.standing != "good"}
        else:
            self.loop.before_call = self._before_reference_call
            self.loop.caller.deadline = self.limits.deadline
            if self.loop.teacher is not None:
                self.loop.teacher.loop.before_call = self._before_teacher_call
                self.loop.teacher.loop.caller.deadline = self.limits.deadline

        freedom = degrees_of_freedom(atoms, settings)
        atoms.calc = calculator
        if checkpoint is None:
            start_momenta(atoms, settings, self.random)
        else:
            self._restore(checkpoint)
        self.dynamics = Dynamics(atoms, settings, self.random, freedom)
        if checkpoint is not None:
            self.dynamics.restore(checkpoint.integrator)

    def run(self, progress: Callable[[StepRecord], None] | None) -> Summary:
        self.folder.stopped.unlink(missing_ok=True)
        first = self._next_step
        try:
            while (step := self._next_step) <= self.settings.steps:
                self.limits.check_time()
                try:
                    record = self._take(step)
                except ReferenceFailed:
                    self.limits.check_time()  # A call that outlasts it is abandoned.
                    raise
                if record.purpose is not None or self._checkpoint_is_due():
                    self._save("running", "")
                if progress is not None:
                    progress(record)
                if step < self.settings.steps:
                    is_handoff = record.purpose not in (None, "spot")
                    self.limits.check_handoffs(is_handoff)
        except Stop as stop:
            reason = f"step {self._next_step}: {stop}"
            is_stuck = self._next_step == first and not (self.loop and self.loop.calls)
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
            write_text(self.folder.stopped, to_extxyz(self.atoms, {}))
            log.info("The structure of step %d is in %s", self._next_step, self.folder.stopped)
            raise
        return self._save("finished", "")

    @property
    def _next_step(self) -> int:
        return 0 if self.state is None else self.state.step + 1

    @property
    def _calls(self) -> Counter[str]:
        return self.earlier_calls if self.loop is None else self.loop.ledger.calls

    @property
    def _reference_calls(self) -> int:
        return self._calls.total() - self._calls["audit"]

    def _restore(self, checkpoint: Checkpoint) -> None:
        atoms = self.atoms
        atoms.set_cell(checkpoint.cell, apply_constraint=False)
        atoms.set_positions(checkpoint.positions, apply_constraint=False)
        atoms.set_momenta(checkpoint.momenta, apply_constraint=False)
        self.random.bit_generator.state = checkpoint.random
        # The forces that were used, though the model may have learned since.
        self.calculator.restore(atoms, dict(checkpoint.results))

    def _before_reference_call(self) -> None:
        assert self.loop is not None and self.loop.learner is not None
        if self.state is not None:
            self.limits.check_geometry(self.atoms, self.state.positions)
        durations, update = self.loop.ledger.durations, self.loop.learner.last_seconds
        self.limits.check_call(self._reference_calls, durations, update)
        # A resume then comes to this very geometry first, and finds its label.
        self._save("running", "")

    def _before_teacher_call(self) -> None:
        if self.state is not None:
            self.limits.check_geometry(self.atoms, self.state.positions)
        self.limits.check_time()
        self._save("running", "")

    def _take(self, step: int) -> StepRecord:
        """Take a step, log it and, if it can be trusted, make it the state to resume from."""
        atoms, settings = self.atoms, self.settings
        if isinstance(self.calculator, HandOffCalculator):
            self.calculator.step = step
        if self.state is None:
            atoms.get_forces()
        else:
            self.dynamics.step(step)
            self.limits.check_geometry(atoms, self.state.positions)
        results = self.calculator.results
        if not np.isfinite(results["forces"]).all():
            raise BlowUp("the system blew up: the forces are not finite")
        record = self._record(step)
        self.limits.check_temperature(record.temperature or 0.0)
        alarm = self._alarm(record)
        is_written = alarm or step % settings.interval == 0
        frame = self.format.text(atoms, results, record) if is_written else None
        self.logs.append(record, frame)
        if alarm and frame:
            write_text(self.folder.stopped, frame)
            raise Stop(f"{alarm}. The structure is in {self.folder.stopped.name}")
        label = self.loop.ledger.entry(record.label_row) if self.loop else None
        self.tally.add(record, label, self.calculator.is_calibrated)
        self.state = Checkpoint(
            step,
            atoms.get_positions(),
            atoms.get_momenta(),
            atoms.cell.array.copy(),
            {name: results[name] for name in _KEPT_RESULTS if name in results},
            self.dynamics.variables(),
            self.random.bit_generator.state,
            self.tally,
            self.logs.sizes,
        )
        return record

    def _record(self, step: int) -> StepRecord:
        atoms, results = self.atoms, self.calculator.results
        return StepRecord.of(
            step,
            {"threshold": self.settings.threshold, **results},
            self.free,
            self._reference_calls,
            time_fs=step * self.settings.timestep,
            temperature=self.dynamics.temperature,
            total_energy=results["energy"] + restraint_energy(atoms) + atoms.get_kinetic_energy(),
            volume=atoms.cell.volume if self.settings.is_npt else None,
        )

    def _alarm(self, record: StepRecord) -> str | None:
        if self.loop is not None or record.threshold is None:
            return None
        results = self.calculator.results
        if not self.calculator.is_calibrated:
            return "the model is not calibrated, so no threshold can vouch for it"
        if record.max_epistemic <= record.threshold:
            return None
        atom = int((results["epistemic"] * self.free).argmax())
        return (
            f"atom {atom} ({self.atoms.symbols[atom]}) has an uncertainty of "
            f"{record.max_epistemic:.3g} eV/Å, past the threshold of {record.threshold:g}"
        )

    def _checkpoint_is_due(self) -> bool:
        return time.monotonic() - self.saved > _CHECKPOINT_SECONDS

    def _save(self, status: Status, reason: str) -> Summary:
        self.logs.sync()
        if self.state is not None:
            self.folder.write_checkpoint(self.state)
        self.saved = time.monotonic()
        seconds = {"total": self.saved - self.started, "reference": 0.0, "training": 0.0}
        if isinstance(self.calculator, HandOffCalculator):
            seconds |= self.calculator.seconds
        seconds = {k: round(v + self.earlier_seconds.get(k, 0), 3) for k, v in seconds.items()}
        seconds = self.earlier_seconds | seconds
        summary = summarise(
            {"status": status, "reason": reason, "seconds": seconds},
            {"tolerance": self.settings.tolerance, "reference": self.settings.reference},
            self.tally,
            self.audit,
            self._calls,
            self.withdrawn if self.loop is None else self.loop.ledger.withdrawn,
            self.folder.teacher_calls(),
        )
        self.folder.write_summary(asdict(summary))
        return summary
