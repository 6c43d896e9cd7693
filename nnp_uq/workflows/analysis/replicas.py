"""The run's sampling, repeated by models that are trained anew on its labels, resampled."""

import hashlib
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from nnp_uq.active.consolidation import resampled
from nnp_uq.active.settings import LearningSettings
from nnp_uq.data.store import teachers_file
from nnp_uq.data.writing import to_extxyz
from nnp_uq.errors import InputError
from nnp_uq.files import write_text
from nnp_uq.model.file import load_model, save_model
from nnp_uq.runs.folder import RunFolder
from nnp_uq.runs.snapshots import structure_at
from nnp_uq.workflows.analysis.conditions import AnalysisSettings, Conditions
from nnp_uq.workflows.md import MDRun

log = logging.getLogger(__name__)

_SETTLING = 0.1  # of the sampled steps, for a new model to find its own equilibrium
_LEAST_LABELS = 10  # A resample of fewer is so much poorer that it overstates the error tenfold.


class Replicas:
    """Each is a model and a run in a folder of its own, which a later command goes on with."""

    def __init__(
        self,
        folder: RunFolder,
        run: Mapping[str, Any],
        conditions: Conditions,
        settings: AnalysisSettings,
    ) -> None:
        if settings.models < 2:
            raise InputError("a spread takes two models or more")
        if conditions.dynamics is None:
            raise InputError(
                f"other models cannot repeat {folder.path}: that takes a known time step and "
                "thermostat, on all atoms, and nothing else that moves them"
            )
        self._folder, self._settings, self._model = folder, settings, load_model(folder.model)
        self._dynamics = {**conditions.dynamics, "restraints": run.get("restraints")}
        self._learning = LearningSettings.parse(run["learning"])
        self._base = self._model.base
        if not self._model.replay:
            raise InputError(f"{folder.model} was stripped of the labels that models need")
        if len(self._model.replay) < _LEAST_LABELS:
            raise InputError(
                f"{folder.model} has {len(self._model.replay)} labels, and resampling takes "
                f"{_LEAST_LABELS}. An audit can still give the averages their model errors"
            )
        if self._model.history.is_fine_tuned:
            if not (path := teachers_file(folder.model)).exists():
                raise InputError(
                    f"{folder.model} was fine-tuned from a teacher's model, and its own labels are "
                    f"too few for new models: copy that model to {path}"
                )
            self._base = load_model(path)

    def runs(self, steps: range, output: Path) -> Iterator[tuple[RunFolder, range]]:
        """And which of its steps stand for these."""
        settings, hardware = self._settings, (self._settings.backend, self._settings.device)
        name = hashlib.sha256(self._folder.model.read_bytes()).hexdigest()[:8]
        start = to_extxyz(structure_at(self._folder, steps[0]), {})
        dynamics = hashlib.sha256(f"{start}{self._dynamics}{steps}".encode()).hexdigest()[:8]
        first = round(_SETTLING * len(steps)) * steps.step
        own = range(first, first + len(steps) * steps.step, steps.step)
        for number in range(1, settings.models + 1):
            log.info("Model %d of %d", number, settings.models)
            seed = int(np.random.SeedSequence([settings.seed, number]).generate_state(1)[0])
            home = output / "models" / f"{name}-{settings.seed}-{number}"
            if not (model := home / "model.nnp").exists():
                trained = resampled(self._model, self._base, self._learning, seed, hardware)
                save_model(trained, model)
            write_text(home / "start.xyz", start)
            keywords = self._dynamics | {"steps": own[-1], "interval": steps.step, "seed": seed}
            keywords |= {"structure": home / "start.xyz", "model": model}
            keywords |= {"allow_extrapolation": True, "backend": hardware[0], "device": hardware[1]}
            replica = MDRun(home / dynamics, keywords, None)
            if (summary := replica.execute()).status != "finished":
                raise InputError(f"{replica.folder.path} is {summary.status}: {summary.reason}")
            yield replica.folder, own
