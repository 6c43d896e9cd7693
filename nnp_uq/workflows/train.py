"""Training, with a teacher that first explores beyond the data."""

import hashlib
import logging
import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms, units

from nnp_uq.backends.evaluator import Evaluator
from nnp_uq.data.frames import Frame, elements_of
from nnp_uq.data.labels import read_frames
from nnp_uq.data.structures import starting_point, without_momenta
from nnp_uq.data.writing import to_extxyz
from nnp_uq.errors import InputError
from nnp_uq.files import PathLike, as_paths, check_output, write_text
from nnp_uq.model.file import load_model
from nnp_uq.reference.naming import Reference
from nnp_uq.training import fit
from nnp_uq.training.descent import Progress
from nnp_uq.training.settings import TrainSettings
from nnp_uq.training.split import spread
from nnp_uq.workflows.label import label
from nnp_uq.workflows.rounds.campaign import learn

log = logging.getLogger(__name__)

# The teacher labels about this many atoms of the data's own structures, and of those it explores.
_GIVEN_ATOMS, _EXPLORED_ATOMS = 3000, 13_500
_ROUNDS, _STARTS, _STEPS, _STRAIN = 3, 5, 1500, 0.03
_HOTTER = (2.0, 3.0)  # than the data
_KELVIN = (300.0, 1000.0)  # between which the data's temperature is taken to lie
_NUDGE = 0.003  # Å
# Of the budget. The data have what is left, and the last share at least.
_EXPLORING_SHARE, _BASE_SHARE, _LEAST_SHARE = 0.35, 0.45, 0.15
_SHAPING = {"seed", "preset", "architecture", "long_range", "backend", "device"}


def train(
    data: PathLike | Sequence[PathLike],
    output: PathLike,
    *,
    overwrite: bool = False,
    progress: Callable[[Progress], None] | None = None,
    **settings: Any,
) -> fit.TrainingReport:
    """Train, calibrate and save a model. `TrainSettings` lists the keywords.

    Called again after an interruption, it goes on from its checkpoint.
    """
    started, chosen = time.monotonic(), TrainSettings.parse(settings)
    if not any(map(_is_method, chosen.teacher)):
        return fit.train(data, output, overwrite=overwrite, progress=progress, **settings)
    if len(chosen.teacher) > 1:
        raise InputError("the teacher is one method, one model, or files of labels")
    fit.check_teachable(chosen)
    check_output(output, overwrite, *as_paths(data))
    frames = [each for each in read_frames(as_paths(data), chosen) if not each.is_isolated_atom]
    base = _base(frames, Path(output), chosen, progress)
    own: dict[str, Any] = {"teacher": base, "teaching": chosen.teaching or "auto"}
    own |= _budget(chosen, _LEAST_SHARE)
    if "minutes" in own:
        left = chosen.seconds - (time.monotonic() - started)
        own["minutes"] = max(own["minutes"], left / 60)
    report = fit.train(data, output, overwrite=overwrite, progress=progress, **settings | own)
    base.unlink()
    return report


def _is_method(teacher: Path) -> bool:
    return teacher.suffix.lower() in (".yaml", ".yml") or not (teacher.exists() or teacher.suffix)


def _budget(settings: TrainSettings, share: float) -> dict[str, Any]:
    steps = {"steps": math.ceil(share * settings.steps)} if settings.steps else {}
    return steps | (
        {"minutes": share * settings.seconds / 60} if settings.seconds < math.inf else {}
    )


def _base(
    frames: Sequence[Frame],
    output: Path,
    settings: TrainSettings,
    progress: Callable[[Progress], None] | None,
) -> Path:
    """A model of the teacher. Each stage leaves a file, and is not repeated."""
    if not frames:
        raise InputError("the data hold isolated atoms only")
    name, size = str(settings.teacher[0]), np.mean([*map(len, frames)])
    method, given = Reference.named(name), _sample(frames, math.ceil(_GIVEN_ATOMS / size))
    text = "".join(to_extxyz(atoms, {}) for atoms in given)
    shaping = settings.model_dump(include=_SHAPING, exclude_unset=True)
    job = f"{method} {settings.shape} {settings.seed} {settings.long_range} {text}"
    folder = output.with_name(
        f"{output.stem}-teacher-{hashlib.sha256(job.encode()).hexdigest()[:8]}"
    )
    method.build()
    folder.mkdir(parents=True, exist_ok=True)
    stores, first, base = [folder / "data.db"], folder / "first.nnp", folder / "base.nnp"
    if not first.exists():
        log.info("The teacher labels %d of the data's structures, into %s", len(given), folder)
        write_text(folder / "data.xyz", text)
        failed = label(folder / "data.xyz", stores[0], name, workers=1).failed
        if 2 * len(failed) > len(given):
            raise InputError(f"the teacher fails on most of the data: {failed[min(failed)]}")
        fit.train(stores, first, steps=min(_STEPS, settings.steps or _STEPS), **shaping)
    if not base.exists():
        stores += _explored(given, first, method, math.ceil(_EXPLORED_ATOMS / size), settings)
        log.info("The network learns the teacher's labels")
        fit.train(stores, base, progress=progress, **shaping, **_budget(settings, _BASE_SHARE))
    return base


def _sample(frames: Sequence[Frame], count: int) -> list[Atoms]:
    """With every element."""
    chosen = spread(frames, count)
    for element in sorted(set(elements_of(frames)) - set(elements_of(chosen))):
        chosen.append(next(each for each in frames if element in each.atoms.numbers))
    return [without_momenta(starting_point(each.atoms)) for each in chosen]


def _explored(
    given: Sequence[Atoms], first: Path, method: Reference, count: int, settings: TrainSettings
) -> list[Path]:
    """The store of a campaign of `learn`, with the teacher as its reference."""
    random, starts = np.random.default_rng(settings.seed), first.with_name("starts.xyz")
    evaluator = Evaluator(load_model(first), *settings.one_pass)
    known = [atoms for atoms in given if evaluator.model.knows(atoms.numbers)]
    kelvin = round(
        float(np.clip(temperature_of(spread(known, 50), evaluator, random), *_KELVIN)), -1
    )
    if not starts.exists():
        strained = (_strained(atoms, random) for atoms in spread(given, _STARTS))
        write_text(starts, "".join(to_extxyz(atoms, {}) for atoms in strained))
    temperatures = [factor * kelvin for factor in _HOTTER]
    log.info("The teacher explores at %s K", " and ".join(f"{each:g}" for each in temperatures))
    learn(
        campaign := first.with_name("rounds"),
        structures=starts,
        reference=method,
        model=first,
        temperatures=temperatures,
        walkers=1,
        workers=1,
        steps=min(_STEPS, settings.steps or _STEPS),
        rounds=_ROUNDS,
        batch=math.ceil(count / _ROUNDS),
        tolerance=1e-6,  # Every round is taken.
        minutes=_budget(settings, _EXPLORING_SHARE).get("minutes"),
        learning={"steps": 100},  # Its model only has to explore.
        **settings.model_dump(include={"seed", "backend", "device"}),
    )
    return [campaign / "labels.db"]


def temperature_of(
    structures: Sequence[Atoms], evaluator: Evaluator, random: np.random.Generator
) -> float:
    """The median configurational one: squared forces over the energy's curvature."""
    found = []
    for atoms in structures:
        moved, signs = atoms.copy(), random.choice([-1.0, 1.0], (len(atoms), 3))
        moved.positions += _NUDGE * signs
        forces, after = (evaluator.predict(each).forces for each in (atoms, moved))
        curvature = np.vdot(forces - after, signs) / _NUDGE
        found.append(np.vdot(forces, forces) / max(curvature, 1e-9) / units.kB)
    return float(np.median(found))


def _strained(atoms: Atoms, random: np.random.Generator) -> Atoms:
    if (atoms := atoms.copy()).pbc.all():
        strain = random.normal(0, _STRAIN, (3, 3))
        atoms.set_cell(atoms.cell @ (np.eye(3) + (strain + strain.T) / 2), scale_atoms=True)
    return atoms
