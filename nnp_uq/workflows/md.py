"""Molecular dynamics that watches its uncertainty, or hands off to a reference and learns."""

import logging
import shutil
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np
from ase import Atoms

from nnp_uq.calculators import AdaptiveCalculator, NNPCalculator
from nnp_uq.data.frames import naming
from nnp_uq.data.graph import find_pairs
from nnp_uq.data.store import LabelStore
from nnp_uq.data.structures import read_structures
from nnp_uq.data.writing import to_extxyz
from nnp_uq.errors import InputError
from nnp_uq.files import PathLike, replacing, write_text
from nnp_uq.model.file import load_model
from nnp_uq.workflows.dynamics import integrator, start_momenta
from nnp_uq.workflows.resume import check_resume, identify_inputs
from nnp_uq.workflows.run_folder import Checkpoint, Logs, RunFolder, StepRecord
from nnp_uq.workflows.run_settings import MDSettings

log = logging.getLogger(__name__)

_CHECKPOINT_SECONDS = 10.0


@dataclass(frozen=True)
class Summary:
    status: Literal["running", "finished", "stopped", "interrupted", "failed"]
    reason: str
    steps: int
    handoffs: int  # steps that used the reference's forces
    reference_calls: int  # labels in the store, those of the start from nothing included
    seconds: dict[str, float]  # total, reference and training, over all invocations


class _Stop(Exception):
    """The model alone cannot be trusted with the next step."""


def run_md(
    output: PathLike, *, progress: Callable[[StepRecord], None] | None = None, **settings: Any
) -> Summary:
    """Run, or resume, the run in the folder `output`. `MDSettings` lists the keywords."""
    resolved = MDSettings.parse(settings).resolved()
    folder = RunFolder(output)
    atoms = _start_structure(resolved)
    calculator = _calculator(resolved, folder, atoms)
    inputs = identify_inputs(resolved, atoms)
    with folder.claimed():
        checkpoint = check_resume(folder, resolved, inputs)
        folder.write_settings(resolved, inputs)
        if resolved.model is not None and not folder.model.exists():
            with replacing(folder.model) as scratch:
                shutil.copyfile(resolved.model, scratch)
        with closing(Logs(folder, checkpoint)) as logs:
            return _Run(resolved, folder, logs, atoms, calculator, checkpoint).run(progress)


def _start_structure(settings: MDSettings) -> Atoms:
    structures = read_structures(settings.structure)
    if len(structures) > 1:
        log.warning("%s has %d frames: starting from the last", settings.structure, len(structures))
    atoms = structures[-1].copy()
    # Labels and predictions of the first geometry would go stale in every frame written.
    atoms.info = {name: atoms.info[name] for name in ("charge", "spin") if name in atoms.info}
    kept = (
        "numbers",
        "positions",
        "momenta",
        "masses",
        "tags",
        "initial_magmoms",
        "initial_charges",
    )
    atoms.arrays = {name: values for name, values in atoms.arrays.items() if name in kept}
    with naming(str(settings.structure)):
        find_pairs(atoms, cutoff=1.0)
    return atoms


def _calculator(
    settings: MDSettings, folder: RunFolder, atoms: Atoms
) -> NNPCalculator | AdaptiveCalculator:
    """Checked against the structure, with nothing written yet."""
    options: dict[str, Any] = settings.model_dump(include={"backend", "device", "dtype"})
    if settings.reference is None:
        assert settings.model is not None
        model = load_model(settings.model)
        if folder.settings.exists() and folder.model.exists():
            model = load_model(folder.model)  # It may have learned since.
        model.check_elements(atoms.numbers)
        model.check_state(settings.charge, settings.spin)
        return NNPCalculator(model, **options)
    assert settings.threshold is not None
    adaptive = AdaptiveCalculator(
        settings.model,
        reference=settings.reference.with_state(settings.charge, settings.spin).build(),
        threshold=settings.threshold,
        labels=folder.labels,
        output=folder.model,
        learn=settings.learn,
        replay=settings.replay,
        learning=settings.learning.model_dump(),
        seed=settings.seed,
        **options,
    )
    adaptive.check(atoms)
    return adaptive


class _Run:
    def __init__(
        self,
        settings: MDSettings,
        folder: RunFolder,
        logs: Logs,
        atoms: Atoms,
        calculator: NNPCalculator | AdaptiveCalculator,
        checkpoint: Checkpoint | None,
    ) -> None:
        self.settings, self.folder, self.logs = settings, folder, logs
        self.atoms, self.calculator, self.state = atoms, calculator, checkpoint
        self.adaptive = calculator if isinstance(calculator, AdaptiveCalculator) else None
        self.random = np.random.default_rng(settings.seed)
        self.earlier_seconds = folder.read_summary().get("seconds", {})
        self.earlier_calls = len(LabelStore(folder.labels)) if folder.labels.exists() else 0
        self.started = self.saved = time.monotonic()
        atoms.calc = calculator
        if checkpoint is None:
            start_momenta(atoms, settings, self.random)
        else:
            atoms.set_positions(checkpoint.positions, apply_constraint=False)
            atoms.set_momenta(checkpoint.momenta, apply_constraint=False)
            self.random.bit_generator.state = checkpoint.random

    def run(self, progress: Callable[[StepRecord], None] | None) -> Summary:
        dynamics = integrator(self.atoms, self.settings, self.random)
        self.folder.stopped.unlink(missing_ok=True)
        try:
            while self.state is None or self.state.step < self.settings.steps:
                if self.state is None:
                    forces = self.atoms.get_forces(md=True)
                else:
                    forces = dynamics.step(self.state.forces)
                record = self._record(forces)
                if record.source == "reference" or self._checkpoint_is_due():
                    self._save("running", "")
                if progress is not None:
                    progress(record)
        except _Stop as stop:
            return self._save("stopped", str(stop))
        except KeyboardInterrupt:
            self._save("interrupted", "repeat the command to resume")
            raise
        except Exception as error:
            write_text(self.folder.stopped, to_extxyz(self.atoms, {}))
            self._save("failed", str(error))
            log.info("The structure is in %s; the run can be resumed", self.folder.stopped)
            raise
        return self._save("finished", "")

    def _record(self, forces: np.ndarray) -> StepRecord:
        """Log the step just taken and, if it can be trusted, make it the state to resume from."""
        atoms, results, settings = self.atoms, self.calculator.results, self.settings
        step = 0 if self.state is None else self.state.step + 1
        record = StepRecord(
            step=step,
            time_fs=step * settings.timestep,
            temperature=atoms.get_temperature(),
            potential_energy=results["energy"],
            total_energy=results["energy"] + atoms.get_kinetic_energy(),
            max_epistemic=float(results["epistemic"].max()),
            threshold=settings.threshold,
            source=results.get("source", "nnp"),
            reference_calls=self._reference_calls(),
        )
        if not np.isfinite(forces).all():
            raise InputError(f"step {step}: the forces are not finite; is the time step too long?")
        doubt = self._doubt(record)
        frame = self._frame(record) if doubt or step % settings.interval == 0 else None
        self.logs.append(record, frame)
        if doubt and frame:
            write_text(self.folder.stopped, frame)
            raise _Stop(f"step {step}: {doubt}")
        self.state = Checkpoint(
            step,
            atoms.get_positions(),
            atoms.get_momenta(),
            forces,
            self.random.bit_generator.state,
            (self.state.handoffs if self.state else 0) + (record.source == "reference"),
            self.logs.sizes,
        )
        return record

    def _doubt(self, record: StepRecord) -> str | None:
        if self.adaptive is not None or record.threshold is None:
            return None
        results = self.calculator.results
        if not np.isfinite(results["force_error_bound"]).all():
            return "the model is not calibrated, so no threshold can vouch for it"
        if record.max_epistemic <= record.threshold:
            return None
        atom = int(results["epistemic"].argmax())
        return (
            f"atom {atom} ({self.atoms.symbols[atom]}) has an uncertainty of "
            f"{record.max_epistemic:.3g} eV/Å, past the threshold of {record.threshold:g}"
        )

    def _frame(self, record: StepRecord) -> str:
        atoms = self.atoms.copy()
        atoms.info.update(step=record.step, time_fs=record.time_fs, source=record.source)
        for name in ("epistemic", "aleatoric"):
            atoms.arrays[name] = self.calculator.results[name]
        return to_extxyz(atoms, self.calculator.results)

    def _reference_calls(self) -> int:
        return self.earlier_calls + (self.adaptive.reference_calls if self.adaptive else 0)

    def _checkpoint_is_due(self) -> bool:
        return time.monotonic() - self.saved > _CHECKPOINT_SECONDS

    def _save(self, status: Any, reason: str) -> Summary:
        self.logs.sync()
        if self.state is not None:
            self.folder.write_checkpoint(self.state)
        self.saved = time.monotonic()
        seconds = {"total": self.saved - self.started, "reference": 0.0, "training": 0.0}
        seconds |= self.adaptive.seconds if self.adaptive else {}
        summary = Summary(
            status,
            reason,
            steps=self.state.step if self.state else 0,
            handoffs=self.state.handoffs if self.state else 0,
            reference_calls=self._reference_calls(),
            seconds={k: round(v + self.earlier_seconds.get(k, 0), 3) for k, v in seconds.items()},
        )
        self.folder.write_summary(asdict(summary))
        return summary
