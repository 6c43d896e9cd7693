"""A free energy along a coordinate: the model's umbrella sampling, with a correction."""

import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from ase import Atoms, units
from pydantic import Field

from nnp_uq.active.checks import CheckPlan
from nnp_uq.active.loop import Loop
from nnp_uq.active.policy import Policy
from nnp_uq.calculators.hand_off import HandOffCalculator
from nnp_uq.calculators.network import ModelCalculator
from nnp_uq.data.restraints import Coordinate, Restraint
from nnp_uq.dynamics.integrators import Dynamics
from nnp_uq.dynamics.settings import DynamicsSettings, fitting_timestep
from nnp_uq.errors import BlowUp, InputError
from nnp_uq.executors.child import Failure
from nnp_uq.executors.executor import Task as Work
from nnp_uq.files import PathLike, write_csv
from nnp_uq.model.model import Model
from nnp_uq.training.split import spread
from nnp_uq.uncertainty.tolerance import DEFAULT_TOLERANCE
from nnp_uq.workflows.tasks.free_energy import Window, joined
from nnp_uq.workflows.tasks.relax import check_movable
from nnp_uq.workflows.tasks.task import Structure, Task, TaskSettings, TaskSummary

log = logging.getLogger(__name__)

_LEARNING, _SAMPLING = range(2)  # stages
_LEARNING_STEPS, _DRAGGED = 800, 0.3  # in each window; the share in which its centre moves there
_INTERVAL, _DISCARDED = 5, 0.1  # steps between samples; the share of them that settles
_FRICTION = 0.02  # 1/fs
_WIDTH = 0.4  # of a window's thermal spread, in spacings
_SPACINGS = {False: 0.12, True: 12.0}  # the usual, in Å and in degrees
_UNFAMILIAR = 0.05  # share of a window's samples


class ProfileSettings(TaskSettings):
    coordinate: str = Field(
        description="'distance I J', 'difference I J K L', 'angle I J K' or 'dihedral I J K L'."
    )
    range: tuple[float, float] = Field(description="In Å or degrees.")
    temperature: float = Field(gt=0, description="In K.")
    windows: int | None = Field(None, ge=2, le=1000, description="Default: one in 0.12 Å or 12°.")
    stiffness: float | None = Field(None, gt=0, description="In eV/Å² or eV/rad².")
    steps: int = Field(20_000, ge=200, description="Of each window's sampling.")
    timestep: float | None = Field(None, gt=0, le=50, description="In fs, or by the lightest atom.")
    checks: int = Field(10, ge=3, description="Labels that correct each window.")
    tolerance: float = Field(DEFAULT_TOLERANCE, gt=0, description="In eV/Å, while it learns.")
    max_calls: int = Field(2000, ge=0)


@dataclass(frozen=True)
class ProfileSummary(TaskSummary):
    barrier: float | None = None  # from the lowest point to the highest
    barrier_error: float | None = None
    coordinate: list[float] = field(default_factory=list)
    free_energy: list[float] = field(default_factory=list)
    error: list[float] = field(default_factory=list)  # one standard error
    uncorrected: list[float] = field(default_factory=list)  # the model's own


def profile(structure: Structure, output: PathLike, **settings: Any) -> ProfileSummary:
    """Run, or resume, it in the folder `output`. `ProfileSettings` lists the keywords."""
    return Profile([structure], output, settings).execute()


class Profile(Task[ProfileSettings, ProfileSummary]):
    name, settings_class, summary_class = "profile", ProfileSettings, ProfileSummary
    fixed = (
        "coordinate",
        "range",
        "temperature",
        "windows",
        "stiffness",
        "timestep",
        "steps",
        "checks",
    )

    def check(self) -> None:
        check_movable(self.structures[0])
        _restraints(self.settings, self.structures[0])

    def new_loop(self, policy: Policy | None = None, kelvin: float | None = None) -> Loop:
        policy = Policy(None, self.settings.tolerance, CheckPlan(0.0))
        return super().new_loop(policy, self.settings.temperature)

    def compute(self) -> dict[str, Any]:
        settings, (start,) = self.settings, self.structures
        restraints = _restraints(settings, start)
        dynamics = DynamicsSettings(
            steps=settings.steps,
            temperature=settings.temperature,
            timestep=settings.timestep or fitting_timestep(start),
            friction=_FRICTION,
        )
        starts = _learned(self, restraints, dynamics)
        samples = _sampled(self, restraints, dynamics, starts)
        chosen = [_restored(start, positions) for each in samples for positions in each["frames"]]
        labels = iter(self.label_all(chosen, "window", _SAMPLING))
        windows = [
            Window(
                restraint,
                own["values"],
                np.array([next(labels).frame.energy - e for e in own["energies"]]),
            )
            for restraint, own in zip(restraints, samples, strict=True)
        ]
        result = joined(windows, settings.temperature, self.limits.check_time)
        result["warnings"] += [
            f"{own['unfamiliar']:.0%} of the window at {restraint.centre:g} was unfamiliar "
            "to the model"
            for restraint, own in zip(restraints, samples, strict=True)
            if own["unfamiliar"] > _UNFAMILIAR
        ]
        for warning in result["warnings"]:
            log.warning("%s", warning)
        rows = zip(result["coordinate"], result["free_energy"], result["error"], strict=True)
        lines = ([f"{value:.6g}" for value in row] for row in rows)
        write_csv(
            self.folder.path / "profile.csv", [("coordinate", "free_energy", "error"), *lines]
        )
        # The model that sampled has learned every other label.
        index = self.loop.reference.source.index
        self.label_rows.update({*range(1, index.rows + 1)} - index.withdrawn)
        return result

    @staticmethod
    def in_words(summary: Mapping[str, Any]) -> list[str]:
        energies = summary["free_energy"]
        is_cut = max(energies) in (energies[0], energies[-1])
        return [
            f"The free energy rises by {summary['barrier']:.3f} ± "
            f"{summary['barrier_error']:.3f} eV, from its lowest point to its highest.",
            *["The highest is at an end of the range, so a barrier may be higher still."] * is_cut,
            "The error holds both the sampling and the reference's correction. "
            "All is in profile.csv.",
        ]


TASK = Profile


def _restraints(settings: ProfileSettings, atoms: Atoms) -> list[Restraint]:
    coordinate, (low, high) = Coordinate.parse(settings.coordinate), sorted(settings.range)
    coordinate.check(atoms, low, high)
    if low == high:
        raise InputError("the range needs two different ends")
    count = (
        settings.windows or max(math.ceil((high - low) / _SPACINGS[coordinate.is_angular]), 2) + 1
    )
    centres, spacing = np.linspace(low, high, count, retstep=True)
    spread = _WIDTH * spacing * coordinate.unit
    stiffness = settings.stiffness or units.kB * settings.temperature / spread**2
    return [Restraint(coordinate, centre, stiffness) for centre in centres.tolist()]


def _restored(like: Atoms, positions: np.ndarray) -> Atoms:
    atoms = like.copy()
    atoms.positions = positions
    return atoms


def _learned(task: Profile, restraints: list[Restraint], dynamics: DynamicsSettings) -> list[Atoms]:
    """Go through the windows with the hand-off, outward from the start. Each one's last frame."""
    (start,), coordinate = task.structures, restraints[0].coordinate
    value = coordinate.of(start)[0]
    nearest = int(np.argmin([abs(coordinate.gap(value, each.centre)) for each in restraints]))
    ends: dict[int, Atoms] = {}

    def learn(index: int, atoms: Atoms) -> dict[str, Any]:
        atoms, restraint = atoms.copy(), restraints[index]
        atoms.calc = HandOffCalculator(task.loop)
        moving = Restraint(coordinate, restraint.centre, restraint.stiffness)
        gap, steps = (
            coordinate.gap(coordinate.of(atoms)[0], restraint.centre),
            min(_LEARNING_STEPS, dynamics.steps),
        )

        def drag(step: int) -> None:
            task.limits.check_time()
            moving.centre = restraint.centre + gap * max(1 - step / (_DRAGGED * steps), 0)

        drag(0)
        _run(atoms, moving, dynamics, steps, (task.settings.seed, _LEARNING, index), drag)
        return {"positions": atoms.positions}

    for index in (*range(nearest, len(restraints)), *range(nearest - 1, -1, -1)):
        before = ends.get(index - 1 if index > nearest else index + 1, start)
        kept = task.kept(f"learned-{index}", partial(learn, index, before))
        ends[index] = _restored(start, kept["positions"])
    return [ends[index] for index in range(len(restraints))]


def _sampled(
    task: Profile,
    restraints: list[Restraint],
    dynamics: DynamicsSettings,
    starts: list[Atoms],
) -> list[dict[str, Any]]:
    """With one model, which learns nothing more until all are done."""
    settings, reference = task.settings, task.loop.reference
    missing = [index for index in range(len(starts)) if not task.has_kept(f"sampled-{index}")]
    if missing:
        task.loop.start(starts[0])
        common = (
            reference.evaluator.model.stripped(),
            settings,
            dynamics,
            reference.policy.threshold,
        )

        def work(index: int) -> Work:
            task.limits.check_time()
            left = task.limits.seconds_left
            sample = partial(_sample, *common, index, starts[index], restraints[index])
            return Work(sample, left if math.isfinite(left) else None)

        for place, result in reference.source.caller.executor.run(map(work, missing), len(missing)):
            if isinstance(result, Failure):
                task.limits.check_time()  # A window that outlasts it is abandoned.
                centre = restraints[missing[place]].centre
                raise BlowUp(f"the window at {centre:g} failed: {result.cause}")
            task.kept(f"sampled-{missing[place]}", result.copy)
    return [task.kept(f"sampled-{index}", dict) for index in range(len(starts))]


def _sample(
    model: Model,
    settings: ProfileSettings,
    dynamics: DynamicsSettings,
    threshold: float,
    index: int,
    atoms: Atoms,
    restraint: Restraint,
) -> dict[str, Any]:
    atoms.calc = calculator = ModelCalculator(
        model, backend=settings.backend, device=settings.device
    )
    sampled = range(round(_DISCARDED * dynamics.steps), dynamics.steps + 1, _INTERVAL)
    checked, values, uncertainties, frames, energies = (
        set(spread(sampled[::-1], settings.checks)),
        [],
        [],
        [],
        [],
    )

    def note(step: int) -> None:
        if step in sampled:
            values.append(restraint.coordinate.of(atoms)[0])
            uncertainties.append(calculator.results["epistemic"].max())
        if step in checked:
            frames.append(atoms.get_positions())
            energies.append(calculator.results["energy"])

    _run(atoms, restraint, dynamics, dynamics.steps, (settings.seed, _SAMPLING, index), note)
    arrays = {
        "values": np.array(values),
        "frames": np.array(frames),
        "energies": np.array(energies),
    }
    return arrays | {"unfamiliar": float(np.mean(np.array(uncertainties) > 2 * threshold))}


def _run(
    atoms: Atoms,
    restraint: Restraint,
    settings: DynamicsSettings,
    steps: int,
    seed: tuple[int, ...],
    after: Callable[[int], None],
) -> None:
    atoms.constraints = [*atoms.constraints, restraint]
    for step in Dynamics(atoms, settings.model_copy(update={"steps": steps}), seed).steps():
        after(step)
