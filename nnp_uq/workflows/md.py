"""Molecular dynamics that watches its uncertainty, or hands off to a reference and learns."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any

from ase import Atoms

from nnp_uq.active.assembly import Recipe
from nnp_uq.active.checks import CheckPlan
from nnp_uq.active.policy import Policy
from nnp_uq.calculators.hand_off import HandOffCalculator
from nnp_uq.calculators.network import ModelCalculator
from nnp_uq.data.frames import Frame, naming
from nnp_uq.data.pairs import find_pairs
from nnp_uq.data.restraints import Restraint
from nnp_uq.data.state import State, declare
from nnp_uq.data.structures import read_structures, starting_point
from nnp_uq.executors.settings import ExecutorSettings
from nnp_uq.files import PathLike
from nnp_uq.model.file import load_model
from nnp_uq.runs.checkpoint import Logs
from nnp_uq.runs.conclusion import Conclusion
from nnp_uq.runs.folder import RunFolder
from nnp_uq.runs.steps import StepRecord
from nnp_uq.runs.summary import Summary
from nnp_uq.workflows.dynamics import check_structure
from nnp_uq.workflows.md_steps import Run
from nnp_uq.workflows.resume import check_resume, identify_inputs
from nnp_uq.workflows.run_settings import MDSettings

log = logging.getLogger(__name__)


def run_md(
    output: PathLike, *, progress: Callable[[StepRecord], None] | None = None, **settings: Any
) -> Summary:
    """Run, or resume, the run in the folder `output`. `MDSettings` lists the keywords."""
    started, folder = time.monotonic(), RunFolder(output)
    chosen = MDSettings.parse(settings).resolved(earlier := folder.read_settings("md") or {})
    atoms = _start_structure(chosen)
    chosen = chosen.with_thermostat(bool(atoms.pbc.any()), earlier)
    with naming(str(chosen.structure)):
        check_structure(atoms, chosen)
    inputs = identify_inputs([atoms], chosen.model, chosen.start_from)
    check_resume(folder, chosen, inputs)  # Before the folder's model or labels can be blamed.
    calculator = (
        _hand_off(chosen, folder, atoms) if chosen.reference else _alone(chosen, folder, atoms)
    )
    with folder.claimed(), ExitStack() as stack:
        checkpoint = check_resume(folder, chosen, inputs)
        folder.write_settings("md", chosen.model_dump(mode="json") | {"inputs": inputs})
        folder.adopt(chosen.model)
        if isinstance(calculator, HandOffCalculator):
            stack.callback(calculator.loop.close)
            if chosen.workers > 1:
                calculator.loop.caller.run_on(ExecutorSettings(workers=chosen.workers))
        logs = stack.enter_context(closing(Logs(folder.trajectory, folder.steps, checkpoint)))
        summary = Run(chosen, folder, logs, atoms, calculator, checkpoint, started).run(progress)
    if (conclusion := Conclusion.of(summary, folder)).is_alarming:
        log.warning("%s", conclusion.familiarity)
    return summary


def _start_structure(settings: MDSettings) -> Atoms:
    structures = read_structures(settings.structure, settings)
    if len(structures) > 1:
        log.warning("%s has %d frames: starting from the last", settings.structure, len(structures))
    atoms = starting_point(structures[-1])
    with naming(str(settings.structure)):
        declare(atoms, State(settings.charge, settings.spin))
        find_pairs(atoms, cutoff=1.0)
        atoms.constraints += [Restraint.parse(text, atoms) for text in settings.restraints or ()]
    return atoms


def _alone(settings: MDSettings, folder: RunFolder, atoms: Atoms) -> ModelCalculator:
    assert settings.model is not None
    has_learned = folder.settings.exists() and folder.model.exists()
    model = load_model(folder.model if has_learned else settings.model)
    model.check_structure(atoms)
    return ModelCalculator(model, **settings.model_dump(include={"backend", "device", "dtype"}))


def _hand_off(settings: MDSettings, folder: RunFolder, atoms: Atoms) -> HandOffCalculator:
    """Checked against the structure, with nothing written yet."""
    checks = CheckPlan(settings.spot_checks, settings.steps, settings.seed)
    recipe = Recipe.of(settings, folder.labels, folder.model, kelvin=settings.highest_temperature)
    loop = recipe.loop(Policy(settings.threshold, settings.tolerance, checks))
    if settings.is_npt:
        loop.caller.check_stress("NPT needs")
    loop.check([Frame(atoms, origin=str(settings.structure))])
    return HandOffCalculator(loop)
