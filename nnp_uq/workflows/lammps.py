"""The steps of a LAMMPS script. LAMMPS works out their forces, and the loop has the last word."""

import copy
import hashlib
import os
import shlex
import shutil
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.geometry import find_mic

from nnp_uq.active.loop import Loop
from nnp_uq.backends.compiling import build
from nnp_uq.backends.kernels import NATIVE
from nnp_uq.backends.prediction import Prediction
from nnp_uq.calculators.hand_off import HandOffCalculator
from nnp_uq.data.state import State
from nnp_uq.dynamics.stability import check_moves
from nnp_uq.engines import process
from nnp_uq.engines.messages import Halted, Plan, Reply, Step
from nnp_uq.engines.potential import check_runs_in_lammps
from nnp_uq.engines.translation import amendment_of, atoms_of, prediction_of
from nnp_uq.errors import InputError
from nnp_uq.executors.settings import ExecutorSettings
from nnp_uq.files import PathLike
from nnp_uq.model.architecture import PRESETS
from nnp_uq.model.file import load_model, save_model
from nnp_uq.model.model import Model
from nnp_uq.runs.checkpoint import Checkpoint
from nnp_uq.runs.steps import StepRecord
from nnp_uq.runs.summary import Summary
from nnp_uq.runs.trajectory import FrameFormat
from nnp_uq.workflows.limits import Stop
from nnp_uq.workflows.resume import check_same_run
from nnp_uq.workflows.run_settings import LammpsSettings
from nnp_uq.workflows.stepped import KEPT_RESULTS, Progress, SteppedRun

_SAME_PLACE = 1e-9  # Å
_FIXED = ("elements", "interval", "seed", "charge", "spin")


def run_lammps(output: PathLike, *, progress: Progress | None = None, **settings: Any) -> Summary:
    """Run, or resume, the run in the folder `output`. `LammpsSettings` lists the keywords."""
    return LammpsRun(output, settings, progress).execute()


class LammpsRun(SteppedRun[LammpsSettings]):
    """Its checkpoints are those steps at which LAMMPS has written a restart file."""

    loop: Loop

    def __init__(
        self, output: PathLike, keywords: Mapping[str, Any], progress: Progress | None
    ) -> None:
        super().__init__("lammps", LammpsSettings, output, keywords, progress)
        if not self.settings.script.is_file():
            raise InputError(f"{self.settings.script}: no such script")
        if not shutil.which(program := shlex.split(self.settings.lmp)[0]):
            raise InputError(f"{program} is not on the PATH: install LAMMPS, or name it with --lmp")
        self.atoms, self._files = Atoms(), self.folder.path.absolute() / "lammps"
        self._lent: Model | None = None  # what LAMMPS computes with
        self._has_moved = False  # by dynamics, since the latest step
        self._stop: Stop | None = None  # for which LAMMPS is halting

    def _inputs(self) -> dict[str, Any]:
        script = hashlib.sha256(self.settings.script.read_bytes()).hexdigest()
        return super()._inputs() | {"script": script}

    def _check_resume(self) -> None:
        """Until there is a checkpoint the script can be mended, and the labels so far are kept."""
        if self.folder.read_checkpoint():
            check_same_run(self.folder, self.settings, self._inputs(), _FIXED)
        else:
            check_same_run(self.folder, self.settings, super()._inputs(), ())

    def _executor(self) -> ExecutorSettings | None:
        settings = self.settings
        return settings if settings.workers or settings.scheduler or settings.cluster else None

    def _prepare(self) -> None:
        settings, own = self.settings, self.folder.model
        shape = PRESETS[settings.learning.preset]
        if first := (own if own.exists() else settings.model or settings.start_from):
            check_runs_in_lammps(model := load_model(first))
            shape = model.shape
        self.loop, self._cutoff = self._new_loop(None), shape.cutoff
        self.calculator = HandOffCalculator(self.loop)
        build(NATIVE)

    def _open(self) -> None:
        super()._open()
        self.tally = copy.deepcopy(self.tally)
        self._last, self._restarted = self.state, self.started  # the latest step, and restart file

    def _work(self) -> str:
        place = self.state.integrator["place"] if self.state else None
        if self.state is not None and not place:
            return ""  # The script has ended.
        self._files.mkdir(exist_ok=True)
        settings, place = self.settings, self._reopened(place) if place else None
        with process.started(
            settings.lmp, settings.script.parent, self._files / "screen"
        ) as lammps:
            lammps.hear()
            lammps.tell(Plan(str(settings.script), settings.elements, self._cutoff, place))
            while True:
                if isinstance(message := lammps.hear(), Step):
                    lammps.tell(self._reply(message))
                    continue
                self._note_restart(message)
                lammps.tell(self._stop is None)
                if not message.place:
                    return ""
                if self._stop is not None:
                    raise self._stop

    def _reopened(self, place: dict[str, Any]) -> dict[str, Any]:
        assert self.state is not None
        if any(each.split()[3:4] == ["plumed"] for each in place["script"]["definitions"]):
            raise InputError(
                "a restart file lacks PLUMED's bias, so this run cannot resume: start another "
                f"from {self.folder.model}, with PLUMED's RESTART"
            )
        if not (restart := self._files / place["restart"]).is_file():
            raise InputError(f"{restart} is missing: put it back, or start again in a new folder")
        process.set_aside(place["outputs"], self.settings.script.parent)
        # Another try from this restart must not set the new files aside too.
        spent: dict[str, Any] = {**self.state.integrator, "place": place | {"outputs": {}}}
        self.state = replace(self.state, integrator=spent)
        self.folder.write_checkpoint(self.state)
        return place | {"restart": str(restart)}

    def _reply(self, step: Step) -> Reply:
        atoms, last = atoms_of(step, State(self.settings.charge, self.settings.spin)), self._last
        said = None
        if self._lent is not None:
            coverage = self.loop.reference.evaluator.coverage
            said = prediction_of(step, atoms, self._lent.calibration.bound_factor(coverage))
        if last is not None and not step.elapsed and _is_at(atoms, last):
            # Each run begins by asking for the forces that the last one ended with.
            self.loop.start(atoms)
            results = (
                said or self.loop.reference.predict(atoms) or Prediction.of_ignorance(len(atoms))
            ).results()
            results |= last.results
        else:
            self.show(record := self._take(atoms, said, step))
            results = self.calculator.results
            self._check_limits(record, can_halt=bool(step.elapsed))
        is_as_said = said is not None and results["forces"] is said.forces
        is_due = time.monotonic() - self._restarted >= 60 * self.settings.restart_minutes
        restart = self._files / f"{self._next_step}.restart" if is_due or self._stop else None
        return Reply(
            None if is_as_said else amendment_of(step, results),
            self._new_model(),
            str(restart) if restart and step.elapsed else None,
            self.loop.reference.charge(atoms),
        )

    def _check_limits(self, record: StepRecord, can_halt: bool) -> None:
        """A run ends at its next restart file. A minimisation cannot halt for one."""
        try:
            self._check_handoffs(record)
            self.limits.check_time()
        except Stop as stop:
            if self._stop is not None and not can_halt:
                raise
            self._stop = stop

    def _take(self, atoms: Atoms, said: Prediction | None, step: Step) -> StepRecord:
        self.atoms, number, last, elapsed = atoms, self._next_step, self._last, step.elapsed
        self._has_moved = bool(elapsed and last and len(last.positions) == len(atoms))
        time_fs = elapsed + (last.integrator["time_fs"] if last else 0.0)
        self.loop.reference.foreseen = (atoms, self._lent, said) if self._lent and said else None
        self.calculator.step = number
        self.calculator.take_step(atoms, None)
        results = self.calculator.results
        record = StepRecord.of(
            number,
            results,
            np.full(len(atoms), True),
            self.reference_calls,
            time_fs=time_fs,
            temperature=atoms.get_temperature(),
            volume=atoms.cell.volume if atoms.pbc.all() else None,
        )
        frame = None
        if number % self.settings.interval == 0:
            frame = FrameFormat(atoms).text(atoms, results, record)
        self.logs.append(record, frame)
        self.tally.add(record, self.loop.reference.source.index.entry(record.label_row))
        kept = {name: results[name] for name in KEPT_RESULTS if name in results}
        geometry = atoms.positions, atoms.get_momenta(), atoms.cell.array
        stage = _stage(last.integrator.get("stage") if last else None, number, step)
        own = {"time_fs": time_fs, "kinds": _kinds(atoms), "stage": stage}
        self._last = Checkpoint(number, *geometry, kept, own, {}, self.tally, self.logs.sizes)
        return record

    @property
    def _next_step(self) -> int:
        return 0 if self._last is None else self._last.step + 1

    def _check_geometry(self) -> None:
        if self._has_moved and self._last is not None:
            # When LAMMPS flips a tilted box, an atom's unwrapped place may jump by a cell vector.
            moves, _ = find_mic(
                self.atoms.positions - self._last.positions, self.atoms.cell, self.atoms.pbc
            )
            check_moves(self.atoms, self.atoms.positions - moves)

    def _note_restart(self, halted: Halted) -> None:
        if self._last is None:
            raise InputError("the script ended without asking for a force")
        place = halted.place and halted.place | {"restart": Path(halted.place["restart"]).name}
        if place:
            with (self._files / place["restart"]).open("rb") as written:
                os.fsync(written.fileno())
        integrator = {**self._last.integrator, "place": place}
        self.state = replace(self._last, integrator=integrator, tally=copy.deepcopy(self.tally))
        self.save()
        for path in self._files.glob("*.restart"):
            if path.name != place.get("restart"):
                path.unlink()
        self._restarted = time.monotonic()

    def _new_model(self) -> str | None:
        if (model := self.loop.reference.model) is None or model is self._lent:
            return None
        save_model(model.stripped(), path := self._files / "model.nnp")
        self._lent = model
        return str(path)


def _stage(earlier: dict[str, Any] | None, number: int, step: Step) -> dict[str, Any] | None:
    """The latest steps of dynamics that all had the same time step and fixes."""
    if not step.elapsed:
        return earlier
    now = {"first": number, "last": number, "fs": step.elapsed, "fixes": [*step.fixes]}
    if earlier and earlier == now | {"first": earlier["first"], "last": number - 1}:
        return earlier | {"last": number}
    return now


def _kinds(atoms: Atoms) -> str:
    return hashlib.sha256(atoms.numbers.tobytes() + atoms.pbc.tobytes()).hexdigest()


def _is_at(atoms: Atoms, last: Checkpoint) -> bool:
    """But for the rounding of wrapping them into the box."""
    pairs = (atoms.positions, last.positions), (atoms.cell.array, last.cell)
    is_alike = _kinds(atoms) == last.integrator["kinds"]
    return is_alike and all(np.abs(a - b).max() < _SAME_PLACE for a, b in pairs)
