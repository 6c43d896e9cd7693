"""Molecular dynamics that watches its uncertainty, or hands off to a reference and learns."""

import logging
import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

from ase import Atoms

from nnp_uq.calculators import AdaptiveCalculator, NNPCalculator
from nnp_uq.data.frames import naming
from nnp_uq.data.pairs import find_pairs
from nnp_uq.data.structures import read_structures, starting_point
from nnp_uq.errors import InputError
from nnp_uq.files import PathLike
from nnp_uq.model.file import load_model
from nnp_uq.workflows.dynamics import check_structure
from nnp_uq.workflows.md_loop import Loop
from nnp_uq.workflows.resume import check_resume, identify_inputs
from nnp_uq.workflows.run_folder import Logs, RunFolder, StepRecord
from nnp_uq.workflows.run_settings import MDSettings
from nnp_uq.workflows.summary import Summary

log = logging.getLogger(__name__)


def run_md(
    output: PathLike, *, progress: Callable[[StepRecord], None] | None = None, **settings: Any
) -> Summary:
    """Run, or resume, the run in the folder `output`. `MDSettings` lists the keywords."""
    started, folder = time.monotonic(), RunFolder(output)
    resolved = MDSettings.parse(settings).resolved(folder.read_settings("md") or {})
    atoms = _start_structure(resolved)
    calculator = _calculator(resolved, folder, atoms)
    inputs = identify_inputs([atoms], resolved.model, resolved.start_from)
    with folder.claimed():
        checkpoint = check_resume(folder, resolved, inputs)
        folder.write_settings(resolved, inputs, "md")
        folder.adopt(resolved.model)
        with closing(Logs(folder, checkpoint)) as logs:
            return Loop(resolved, folder, logs, atoms, calculator, checkpoint, started).run(
                progress
            )


def _start_structure(settings: MDSettings) -> Atoms:
    structures = read_structures(settings.structure)
    if len(structures) > 1:
        log.warning("%s has %d frames: starting from the last", settings.structure, len(structures))
    atoms = starting_point(structures[-1])
    with naming(str(settings.structure)):
        find_pairs(atoms, cutoff=1.0)
        check_structure(atoms, settings)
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
    reference = settings.reference.with_state(settings.charge, settings.spin).build()
    if settings.is_npt and "stress" not in getattr(reference, "implemented_properties", ()):
        raise InputError(f"NPT needs stress, which {settings.reference.calculator} does not give")
    shared = {"tolerance", "threshold", "spot_checks", "learn", "replay", "start_from", "learning"}
    options |= settings.model_dump(include={*shared, "seed"})
    adaptive = AdaptiveCalculator(
        settings.model, reference, labels=folder.labels, output=folder.model, **options
    )
    adaptive._check(atoms)
    return adaptive
