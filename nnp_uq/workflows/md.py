"""Molecular dynamics that watches its uncertainty, or hands off to a reference and learns."""

import logging
import time
from collections.abc import Mapping, Sequence
from typing import Any

from ase import Atoms

from nnp_uq.calculators.hand_off import HandOffCalculator
from nnp_uq.calculators.network import ModelCalculator
from nnp_uq.data.constraints import free_atoms, restraint_energy
from nnp_uq.data.frames import Frame, naming
from nnp_uq.data.pairs import find_pairs
from nnp_uq.data.restraints import Restraint
from nnp_uq.data.state import State, declare
from nnp_uq.data.structures import read_structures, starting_point
from nnp_uq.data.writing import unwritten_constraints
from nnp_uq.dynamics.integrators import Dynamics, check_structure
from nnp_uq.errors import InputError
from nnp_uq.executors.settings import ExecutorSettings
from nnp_uq.files import PathLike, write_text
from nnp_uq.model.file import load_model
from nnp_uq.runs.checkpoint import Checkpoint
from nnp_uq.runs.conclusion import Conclusion
from nnp_uq.runs.steps import StepRecord
from nnp_uq.runs.summary import Summary
from nnp_uq.runs.trajectory import FrameFormat
from nnp_uq.training.long_range import for_run
from nnp_uq.workflows.limits import Stop
from nnp_uq.workflows.run_settings import MDSettings
from nnp_uq.workflows.stepped import KEPT_RESULTS, Progress, SteppedRun

log = logging.getLogger(__name__)

_CHECKPOINT_SECONDS = 10.0
_FIXED = (
    *("temperature", "final_temperature", "ramp_steps", "pressure"),
    *("timestep", "integrator", "friction", "damping", "pressure_damping"),
    *("interval", "seed", "charge", "spin"),
)


def run_md(output: PathLike, *, progress: Progress | None = None, **settings: Any) -> Summary:
    """Run, or resume, the run in the folder `output`. `MDSettings` lists the keywords."""
    summary = (run := MDRun(output, settings, progress)).execute()
    if (conclusion := Conclusion.of(summary, run.folder)).is_alarming:
        log.warning("%s", conclusion.familiarity)
    return summary


def _start_structure(settings: MDSettings) -> Atoms:
    structures = read_structures(settings.structure, settings)
    if len(structures) > 1:
        log.warning("%s has %d frames: starting from the last", settings.structure, len(structures))
    atoms = starting_point(structures[-1])
    if lost := sorted(kind.__name__ for kind in unwritten_constraints(atoms)):
        log.warning(
            "The run obeys %s, which trajectory.xyz cannot hold: set that again on a frame from it",
            " and ".join(lost),
        )
    with naming(str(settings.structure)):
        declare(atoms, State(settings.charge, settings.spin))
        find_pairs(atoms, cutoff=1.0)
        atoms.constraints += [Restraint.parse(text, atoms) for text in settings.restraints or ()]
    return atoms


class MDRun(SteppedRun[MDSettings]):
    calculator: ModelCalculator | HandOffCalculator

    def __init__(
        self, output: PathLike, keywords: Mapping[str, Any], progress: Progress | None
    ) -> None:
        super().__init__("md", MDSettings, output, keywords, progress)
        self.atoms = atoms = _start_structure(self.settings)
        self.settings = self.settings.with_thermostat(bool(atoms.pbc.any()), self.earlier_settings)
        with naming(str(self.settings.structure)):
            check_structure(atoms, self.settings)
        self.structures, self.free, self.format = [atoms], free_atoms(atoms), FrameFormat(atoms)

    def _fixed(self) -> Sequence[str]:
        return _FIXED if self.folder.checkpoint.exists() else ()

    def _check_resume(self) -> None:
        checkpoint = self.folder.read_checkpoint()
        super()._check_resume()
        if checkpoint is not None and checkpoint.step > self.settings.steps:
            raise InputError(
                f"{self.folder.path} has already run {checkpoint.step} steps, and steps is the "
                "run's total"
            )

    def _executor(self) -> ExecutorSettings | None:
        workers = self.settings.workers
        return ExecutorSettings(workers=workers) if workers > 1 else None

    def _prepare(self) -> None:
        settings, folder = self.settings, self.folder
        if settings.reference is None:
            assert settings.model is not None
            has_learned = folder.settings.exists() and folder.model.exists()
            model = load_model(folder.model if has_learned else settings.model)
            model = for_run(model, settings.long_range, learns=False)
            model.check_structure(self.atoms)
            options = settings.model_dump(include={"backend", "device", "dtype"})
            self.calculator = ModelCalculator(model, **options)
            return
        self.loop = self._new_loop(settings.steps, settings.highest_temperature)
        if settings.is_npt:
            self.loop.reference.source.caller.check_stress("NPT needs")
        self.loop.check([Frame(self.atoms, origin=str(settings.structure))])
        self.calculator = HandOffCalculator(self.loop)

    def _open(self) -> None:
        super()._open()
        atoms, self._earlier_calls = self.atoms, self.reference_calls
        atoms.calc = self.calculator
        self.dynamics = Dynamics(atoms, self.settings, self.settings.seed)
        if (checkpoint := self.state) is not None:
            atoms.set_cell(checkpoint.cell, apply_constraint=False)
            atoms.set_positions(checkpoint.positions, apply_constraint=False)
            atoms.set_momenta(checkpoint.momenta, apply_constraint=False)
            self.dynamics.random.bit_generator.state = checkpoint.random
            # The forces that were used, though the model may have learned since.
            self.calculator.restore(atoms, dict(checkpoint.results))

    def _work(self) -> str:
        steps = self.dynamics.steps(self._next_step, self.state.integrator if self.state else {})
        while self._next_step <= self.settings.steps:
            self.limits.check_time()
            if isinstance(self.calculator, HandOffCalculator):
                self.calculator.step = self._next_step
            record = self._log(next(steps))
            if record.purpose is not None or time.monotonic() - self.saved > _CHECKPOINT_SECONDS:
                self.save()
            self.show(record)
            if record.step < self.settings.steps:
                self._check_handoffs(record)
        return ""

    def _check_geometry(self) -> None:
        self.dynamics.check_geometry()

    def _log(self, step: int) -> StepRecord:
        """If the step can be trusted, it becomes the state to resume from."""
        atoms, results = self.atoms, self.calculator.results
        record, alarm = self._record(step), self._alarm()
        is_written = alarm or step % self.settings.interval == 0
        frame = self.format.text(atoms, results, record) if is_written else None
        self.logs.append(record, frame)
        if alarm and frame:
            write_text(self.folder.stopped, frame)
            raise Stop(f"{alarm}. The structure is in {self.folder.stopped.name}")
        label = self.loop.reference.source.index.entry(record.label_row) if self.loop else None
        self.tally.add(record, label, self.calculator.is_calibrated)
        self.state = Checkpoint(
            step,
            atoms.get_positions(),
            atoms.get_momenta(),
            atoms.cell.array.copy(),
            {name: results[name] for name in KEPT_RESULTS if name in results},
            self.dynamics.variables(),
            self.dynamics.random.bit_generator.state,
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
            self.reference_calls if self.loop else self._earlier_calls,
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
