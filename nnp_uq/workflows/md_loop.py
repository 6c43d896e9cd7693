"""Taking a run's steps, and keeping its folder such that any of them can be the last."""

import logging
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from ase import Atoms

from nnp_uq.calculators import AdaptiveCalculator, NNPCalculator
from nnp_uq.calculators.gate import lot
from nnp_uq.data.constraints import free_atoms
from nnp_uq.data.store import fingerprint
from nnp_uq.data.writing import to_extxyz
from nnp_uq.errors import BlowUp
from nnp_uq.files import write_text
from nnp_uq.workflows.dynamics import Dynamics, degrees_of_freedom, start_momenta
from nnp_uq.workflows.limits import Limits, Stop
from nnp_uq.workflows.run_folder import Checkpoint, Logs, RunFolder, StepRecord
from nnp_uq.workflows.run_settings import MDSettings
from nnp_uq.workflows.summary import Status, Summary, Tally, verdict_of
from nnp_uq.workflows.trajectory import FrameFormat

log = logging.getLogger(__name__)

_CHECKPOINT_SECONDS = 10.0
_KEPT_RESULTS = ("energy", "free_energy", "forces", "stress")


class Loop:
    def __init__(
        self,
        settings: MDSettings,
        folder: RunFolder,
        logs: Logs,
        atoms: Atoms,
        calculator: NNPCalculator | AdaptiveCalculator,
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
        self.audit = folder.read_audit()
        self.adaptive = calculator if isinstance(calculator, AdaptiveCalculator) else None
        if self.adaptive is not None:
            self.adaptive._open(atoms)
            self.adaptive._labeller.before_call = self._before_reference_call
        self.earlier_calls = folder.count_reference_calls()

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
                record = self._take(step)
                if record.source == "reference" or self._checkpoint_is_due():
                    self._save("running", "")
                if progress is not None:
                    progress(record)
                if step < self.settings.steps:
                    self.limits.check_handoffs(record.source == "reference" and not self._is_spot)
        except Stop as stop:
            reason = f"step {self._next_step}: {stop}"
            is_stuck = self._next_step == first and self._reference_calls == self.earlier_calls
            if stop.status == "paused" and is_stuck:  # A job would requeue itself for ever.
                return self._save("stopped", f"{reason}, and nothing was done: allow more time")
            return self._save(stop.status, reason)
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
    def _reference_calls(self) -> int:
        return self.earlier_calls + (self.adaptive.reference_calls if self.adaptive else 0)

    @property
    def _is_spot(self) -> bool:
        return self.calculator.results.get("purpose") == "spot"

    def _restore(self, checkpoint: Checkpoint) -> None:
        atoms = self.atoms
        atoms.set_cell(checkpoint.cell, apply_constraint=False)
        atoms.set_positions(checkpoint.positions, apply_constraint=False)
        atoms.set_momenta(checkpoint.momenta, apply_constraint=False)
        self.random.bit_generator.state = checkpoint.random
        # The forces that were used, though the model may have learned since.
        self.calculator.atoms, self.calculator.results = atoms.copy(), dict(checkpoint.results)

    def _before_reference_call(self) -> None:
        assert self.adaptive is not None
        if self.state is not None:
            self.limits.check_geometry(self.atoms, self.state.positions)
        durations, update = self.adaptive._labeller.durations, self.adaptive._student.last_seconds
        self.limits.check_call(self._reference_calls, durations, update)
        # A resume then comes to this very geometry first, and finds its label.
        self._save("running", "")

    def _take(self, step: int) -> StepRecord:
        """Take a step, log it and, if it can be trusted, make it the state to resume from."""
        atoms, settings = self.atoms, self.settings
        if self.state is None:
            atoms.get_forces()
        else:
            self.dynamics.step(step)
            self.limits.check_geometry(atoms, self.state.positions)
        results = self.calculator.results
        if not np.isfinite(results["forces"]).all():
            raise BlowUp("the system blew up: the forces are not finite")
        record = self._record(step)
        self.limits.check_temperature(record.temperature)
        doubt = self._doubt(record)
        is_written = doubt or step % settings.interval == 0
        frame = self.format.text(atoms, results, record) if is_written else None
        self.logs.append(record, frame)
        if doubt and frame:
            write_text(self.folder.stopped, frame)
            raise Stop(f"{doubt}. The structure is in {self.folder.stopped.name}")
        self.state = Checkpoint(
            step,
            atoms.get_positions(),
            atoms.get_momenta(),
            atoms.cell.array.copy(),
            {name: results[name] for name in _KEPT_RESULTS if name in results},
            self.dynamics.variables(),
            self.random.bit_generator.state,
            self._tally(record),
            self.logs.sizes,
        )
        return record

    def _record(self, step: int) -> StepRecord:
        atoms, results = self.atoms, self.calculator.results
        return StepRecord(
            step=step,
            time_fs=step * self.settings.timestep,
            temperature=self.dynamics.temperature,
            potential_energy=results["energy"],
            total_energy=results["energy"] + atoms.get_kinetic_energy(),
            max_epistemic=float(results["epistemic"][self.free].max()),
            threshold=results.get("threshold", self.settings.threshold),
            source=results.get("source", "nnp"),
            reference_calls=self._reference_calls,
            purpose=results.get("purpose"),
            force_error=results.get("force_error"),
            handoff_jump=results.get("handoff_jump"),
            update_jump=results.get("update_jump"),
            volume=atoms.cell.volume if self.settings.is_npt else None,
        )

    def _tally(self, record: StepRecord) -> Tally:
        tally = Tally() if self.state is None else self.state.tally
        if record.source == "nnp":
            share = self.settings.spot_checks or 0.0
            return tally if tally.spot_share <= share else replace(tally, spot_share=share)
        jump = np.nan_to_num((record.handoff_jump or 0.0) + (record.update_jump or 0.0))
        tally = replace(tally, energy_jumps=tally.energy_jumps + float(jump))
        if not self._is_spot or record.force_error is None:
            return replace(tally, handoffs=tally.handoffs + 1)
        check = (lot(fingerprint(self.atoms)), record.force_error)
        return replace(tally, spot_checks=(*tally.spot_checks, check))

    def _doubt(self, record: StepRecord) -> str | None:
        if self.adaptive is not None or record.threshold is None:
            return None
        results = self.calculator.results
        if not np.isfinite(results["force_error_bound"]).all():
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
        step, tally = 0, Tally()
        if self.state is not None:
            self.folder.write_checkpoint(self.state)
            step, tally = self.state.step, self.state.tally
        self.saved = time.monotonic()
        seconds: dict[str, Any] = {
            "total": self.saved - self.started,
            "reference": 0,
            "training": 0,
        }
        seconds |= self.adaptive.seconds if self.adaptive else {}
        tolerance = self.settings.tolerance or self.audit.tolerance
        summary = Summary(
            status,
            reason,
            steps=step,
            handoffs=tally.handoffs,
            spot_checks=len(tally.spot_checks),
            reference_calls=self._reference_calls,
            energy_jumps=tally.energy_jumps,
            seconds={k: round(v + self.earlier_seconds.get(k, 0), 3) for k, v in seconds.items()},
            verdict=verdict_of(step, tally, self.audit, tolerance) if tolerance else None,
        )
        self.folder.write_summary(summary)
        return summary
