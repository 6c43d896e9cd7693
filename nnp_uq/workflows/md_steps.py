"""Taking the steps of `md`."""

import time

import numpy as np
from ase import Atoms

from nnp_uq.calculators.hand_off import HandOffCalculator
from nnp_uq.calculators.network import ModelCalculator
from nnp_uq.data.constraints import free_atoms, restraint_energy
from nnp_uq.errors import BlowUp
from nnp_uq.files import write_text
from nnp_uq.runs.checkpoint import Checkpoint, Logs
from nnp_uq.runs.folder import RunFolder
from nnp_uq.runs.steps import StepRecord
from nnp_uq.runs.trajectory import FrameFormat
from nnp_uq.workflows.dynamics import Dynamics, degrees_of_freedom, start_momenta
from nnp_uq.workflows.kept_run import KEPT_RESULTS, KeptRun, Progress
from nnp_uq.workflows.limits import Ground, Stop
from nnp_uq.workflows.run_settings import MDSettings

_CHECKPOINT_SECONDS = 10.0


class Run(KeptRun):
    def __init__(
        self,
        settings: MDSettings,
        folder: RunFolder,
        logs: Logs,
        atoms: Atoms,
        calculator: ModelCalculator | HandOffCalculator,
        checkpoint: Checkpoint | None,
        started: float,
    ) -> None:
        loop = calculator.loop if isinstance(calculator, HandOffCalculator) else None
        super().__init__(settings, folder, logs, loop, checkpoint, started)
        self.settings, self.atoms, self.calculator = settings, atoms, calculator
        self.free, self.format = free_atoms(atoms), FrameFormat(atoms)
        self.ground, self.random = Ground(settings, atoms), np.random.default_rng(settings.seed)
        freedom = degrees_of_freedom(atoms, settings)
        atoms.calc = calculator
        if checkpoint is None:
            start_momenta(atoms, settings, self.random)
        else:
            self._restore(checkpoint)
        self.dynamics = Dynamics(atoms, settings, self.random, freedom)
        if checkpoint is not None:
            self.dynamics.restore(checkpoint.integrator)

    def _take_steps(self, progress: Progress) -> None:
        while (step := self._next_step) <= self.settings.steps:
            self.limits.check_time()
            record = self._take(step)
            if record.purpose is not None or time.monotonic() - self.saved > _CHECKPOINT_SECONDS:
                self._save("running", "")
            progress(record)
            if step < self.settings.steps:
                self.limits.check_handoffs(record.purpose not in (None, "spot"))

    def _check_geometry(self) -> None:
        if self.state is not None:
            self.ground.check_geometry(self.atoms, self.state.positions)

    def _restore(self, checkpoint: Checkpoint) -> None:
        atoms = self.atoms
        atoms.set_cell(checkpoint.cell, apply_constraint=False)
        atoms.set_positions(checkpoint.positions, apply_constraint=False)
        atoms.set_momenta(checkpoint.momenta, apply_constraint=False)
        self.random.bit_generator.state = checkpoint.random
        # The forces that were used, though the model may have learned since.
        self.calculator.restore(atoms, dict(checkpoint.results))

    def _take(self, step: int) -> StepRecord:
        """Take a step, log it and, if it can be trusted, make it the state to resume from."""
        atoms, settings = self.atoms, self.settings
        if isinstance(self.calculator, HandOffCalculator):
            self.calculator.step = step
        if self.state is None:
            atoms.get_forces()
        else:
            self.dynamics.step(step)
            self._check_geometry()
        results = self.calculator.results
        if not np.isfinite(results["forces"]).all():
            raise BlowUp("the system blew up: the forces are not finite")
        record = self._record(step)
        self.ground.check_temperature(record.temperature or 0.0)
        alarm = self._alarm()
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
            {name: results[name] for name in KEPT_RESULTS if name in results},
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

    def _alarm(self) -> str | None:
        settings, calculator = self.settings, self.calculator
        if isinstance(calculator, HandOffCalculator):
            return None
        if settings.threshold is not None:
            return calculator.extrapolation(settings.threshold)
        if settings.allow_extrapolation or (cause := calculator.extrapolation()) is None:
            return None
        return (
            f"{cause}. Repeat the command with --reference, to go on and learn there, or with "
            "--allow-extrapolation, to go on with forces that may be far off"
        )
