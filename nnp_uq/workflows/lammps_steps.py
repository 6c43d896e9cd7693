"""The steps of a LAMMPS script. LAMMPS works out their forces, and the loop has the last word."""

import copy
import hashlib
import os
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms, units
from ase.geometry import find_mic
from ase.stress import full_3x3_to_voigt_6_stress, voigt_6_to_full_3x3_stress

from nnp_uq.active.loop import Loop
from nnp_uq.backends.prediction import Prediction
from nnp_uq.calculators.hand_off import HandOffCalculator
from nnp_uq.data.state import State, declare
from nnp_uq.engines import messages, process
from nnp_uq.engines.messages import Amendment, Halted, Plan, Reply, Step
from nnp_uq.errors import InputError
from nnp_uq.model.file import save_model
from nnp_uq.model.model import Model
from nnp_uq.runs.checkpoint import Checkpoint, Logs
from nnp_uq.runs.folder import RunFolder
from nnp_uq.runs.steps import StepRecord
from nnp_uq.runs.trajectory import FrameFormat
from nnp_uq.workflows.kept_run import KEPT_RESULTS, KeptRun, Progress
from nnp_uq.workflows.limits import Stop, check_moves
from nnp_uq.workflows.run_settings import LammpsSettings

_SAME_PLACE = 1e-9  # Å


class LammpsRun(KeptRun):
    """Its checkpoints are those steps at which LAMMPS has written a restart file."""

    loop: Loop

    def __init__(
        self,
        settings: LammpsSettings,
        folder: RunFolder,
        logs: Logs,
        loop: Loop,
        checkpoint: Checkpoint | None,
        started: float,
        cutoff: float,
    ) -> None:
        super().__init__(settings, folder, logs, loop, checkpoint, started)
        self.settings, self.calculator, self._cutoff = settings, HandOffCalculator(loop), cutoff
        self.atoms, self.tally = Atoms(), copy.deepcopy(self.tally)
        self._files = folder.path.absolute() / "lammps"
        self._last, self._restarted = checkpoint, started  # the latest step, and restart file
        self._lent: Model | None = None  # what LAMMPS computes with
        self._has_moved = False  # by dynamics, since the latest step
        self._stop: Stop | None = None  # for which LAMMPS is halting

    def _take_steps(self, progress: Progress) -> None:
        place = self.state.integrator["place"] if self.state else None
        if self.state is not None and not place:
            return  # The script has ended.
        self._files.mkdir(exist_ok=True)
        settings, place = self.settings, self._reopened(place) if place else None
        with process.started(
            settings.lmp, settings.script.parent, self._files / "screen"
        ) as lammps:
            lammps.hear()
            lammps.tell(Plan(str(settings.script), settings.elements, self._cutoff, place))
            while True:
                if isinstance(message := lammps.hear(), Step):
                    lammps.tell(self._reply(message, progress))
                    continue
                self._keep(message)
                lammps.tell(self._stop is None)
                if not message.place:
                    return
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

    def _reply(self, step: Step, progress: Progress) -> Reply:
        atoms, last = self._atoms(step), self._last
        said = self._prediction(step, atoms)
        if last is not None and not step.elapsed and _is_at(atoms, last):
            # Each run begins by asking for the forces that the last one ended with.
            self.loop.start(atoms)
            results = (
                said or self.loop.predict(atoms) or Prediction.of_ignorance(len(atoms))
            ).results()
            results |= last.results
        else:
            progress(record := self._take(atoms, said, step.elapsed))
            results = self.calculator.results
            self._check_limits(record, can_halt=bool(step.elapsed))
        is_as_said = said is not None and results["forces"] is said.forces
        is_due = time.monotonic() - self._restarted >= 60 * self.settings.restart_minutes
        restart = self._files / f"{self._next_step}.restart" if is_due or self._stop else None
        return Reply(
            None if is_as_said else _amendment(step, results),
            self._new_model(),
            str(restart) if restart and step.elapsed else None,
        )

    def _check_limits(self, record: StepRecord, can_halt: bool) -> None:
        """A run ends at its next restart file. A minimisation cannot halt for one."""
        try:
            self.limits.check_handoffs(record.purpose not in (None, "spot"))
            self.limits.check_time()
        except Stop as stop:
            if self._stop is not None and not can_halt:
                raise
            self._stop = stop

    def _take(self, atoms: Atoms, said: Prediction | None, elapsed: float) -> StepRecord:
        self.atoms, number, last = atoms, self._next_step, self._last
        self._has_moved = bool(elapsed and last and len(last.positions) == len(atoms))
        time_fs = elapsed + (last.integrator["time_fs"] if last else 0.0)
        self.loop.foreseen = (atoms, self._lent, said) if self._lent and said else None
        self.calculator.step = number
        self.calculator.take_step(atoms, None)
        results = self.calculator.results
        record = StepRecord.of(
            number,
            results,
            np.full(len(atoms), True),
            self._reference_calls,
            time_fs=time_fs,
            temperature=atoms.get_temperature(),
            volume=atoms.cell.volume if atoms.pbc.all() else None,
        )
        frame = None
        if number % self.settings.interval == 0:
            frame = FrameFormat(atoms).text(atoms, results, record)
        self.logs.append(record, frame)
        self.tally.add(record, self.loop.ledger.entry(record.label_row))
        kept = {name: results[name] for name in KEPT_RESULTS if name in results}
        geometry = atoms.positions, atoms.get_momenta(), atoms.cell.array
        own = {"time_fs": time_fs, "kinds": _kinds(atoms)}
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

    def _keep(self, halted: Halted) -> None:
        if self._last is None:
            raise InputError("the script ended without asking for a force")
        place = halted.place and halted.place | {"restart": Path(halted.place["restart"]).name}
        if place:
            with (self._files / place["restart"]).open("rb") as written:
                os.fsync(written.fileno())
        integrator = {**self._last.integrator, "place": place}
        self.state = replace(self._last, integrator=integrator, tally=copy.deepcopy(self.tally))
        self._save("running", "")
        for path in self._files.glob("*.restart"):
            if path.name != place.get("restart"):
                path.unlink()
        self._restarted = time.monotonic()

    def _new_model(self) -> str | None:
        if (model := self.loop.model) is None or model is self._lent:
            return None
        save_model(model.stripped(), path := self._files / "model.nnp")
        self._lent = model
        return str(path)

    def _atoms(self, step: Step) -> Atoms:
        table = step.table
        atoms = Atoms(
            table[:, messages.NUMBER].astype(int),
            table[:, messages.POSITION],
            masses=table[:, messages.MASS],
            velocities=table[:, messages.VELOCITY] / (1000 * units.fs),
            cell=step.cell,
            pbc=step.pbc,
        )
        declare(atoms, State(self.settings.charge, self.settings.spin))
        return atoms

    def _prediction(self, step: Step, atoms: Atoms) -> Prediction | None:
        """As much of one as the loop and the records use."""
        if self._lent is None:
            return None
        energies, epistemic, aleatoric, taught = step.table[:, messages.ENERGY :].T
        factor = self._lent.calibration.bound_factor(self.loop.evaluator.coverage)
        has_stress = atoms.pbc.any()
        return replace(
            Prediction.of_ignorance(len(atoms)),
            energy=float(energies.sum()),
            energies=energies,
            forces=step.table[:, messages.FORCE],
            stress=full_3x3_to_voigt_6_stress(step.virial) / atoms.cell.volume
            if has_stress
            else None,
            stresses=np.zeros((len(atoms), 6)) if has_stress else None,
            epistemic=epistemic,
            aleatoric=aleatoric,
            force_error_bound=factor * epistemic,
            beneath=taught,
        )


def _kinds(atoms: Atoms) -> str:
    return hashlib.sha256(atoms.numbers.tobytes() + atoms.pbc.tobytes()).hexdigest()


def _is_at(atoms: Atoms, last: Checkpoint) -> bool:
    """But for the rounding of wrapping them into the box."""
    pairs = (atoms.positions, last.positions), (atoms.cell.array, last.cell)
    is_alike = _kinds(atoms) == last.integrator["kinds"]
    return is_alike and all(np.abs(a - b).max() < _SAME_PLACE for a, b in pairs)


def _amendment(step: Step, results: dict[str, Any]) -> Amendment:
    shares, virial = results["energies"], None
    if "stress" in results:
        volume = abs(np.linalg.det(step.cell))
        virial = voigt_6_to_full_3x3_stress(results["stress"]) * volume - step.virial
    elif step.pbc.any():  # The model's stress stands, where the reference gives none.
        virial = np.zeros((3, 3))
    energies = shares + (results["energy"] - shares.sum()) / len(shares)
    return Amendment(results["forces"], energies, results["epistemic"], virial)
