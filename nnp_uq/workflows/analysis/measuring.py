"""From a run to its numbers and curves, each with its two errors."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ase import units

from nnp_uq.analysis.averages import Averages
from nnp_uq.analysis.diffusion import Diffusion
from nnp_uq.analysis.observable import Estimate, Observable, Refusal, Sampling, Snapshot
from nnp_uq.analysis.reweighting import LEAST_CHECKS, why_no_shift
from nnp_uq.analysis.spectra import Spectra
from nnp_uq.analysis.structure import Structure
from nnp_uq.errors import BlowUp, InputError
from nnp_uq.runs.conclusion import Conclusion
from nnp_uq.runs.folder import STEPPED, RunFolder
from nnp_uq.runs.snapshots import snapshots, structure_at
from nnp_uq.runs.summary import summary_of
from nnp_uq.workflows.analysis.conditions import AnalysisSettings, Conditions
from nnp_uq.workflows.analysis.model_errors import by_checks, by_models
from nnp_uq.workflows.analysis.record import record_of
from nnp_uq.workflows.analysis.remedies import Remedies, Remedy
from nnp_uq.workflows.analysis.replicas import Replicas
from nnp_uq.workflows.analysis.stretch import stretch_of
from nnp_uq.workflows.checks import Checks

Progress = Callable[[int, int], None]


def measure(
    observables: Sequence[Observable], frames: Iterable[Snapshot]
) -> list[Estimate | Refusal]:
    for each in observables:
        each.begin()
    for index, snapshot in enumerate(frames):
        for each in observables:
            each.add(index, snapshot)
    return [result for each in observables for result in each.results()]


def observables_for(sampling: Sampling) -> list[Observable]:
    kinds: list[Any] = [Averages, Structure, *[Diffusion] * bool(sampling.atoms.pbc.any()), Spectra]
    return [kind(sampling) for kind in kinds]


class Analysis:
    """Making one chooses the steps, and refuses a run that has no average."""

    def __init__(self, folder: RunFolder, output: Path, settings: AnalysisSettings) -> None:
        run, self._folder, self._output = folder.read_settings(*STEPPED) or {}, folder, output
        if (last := folder.read_tally().last_step) < 0:
            raise InputError(f"{folder.path} has taken no step yet")
        self._remedies, self._last = Remedies(folder, run, last, output), last
        self._conditions = conditions = Conditions.of(folder, run, settings, last)
        self._replicas = Replicas(folder, run, conditions, settings) if settings.models else None
        self._stretch = stretch_of(folder, run, conditions, settings.skip, self._remedies)
        self._has_regions, self._notes = bool(run.get("region_atoms")), list[dict[str, str]]()
        steps = self._stretch.steps
        spacing = conditions.timestep and conditions.timestep * steps.step
        held = conditions.friction, conditions.kelvin, conditions.pressure
        self._sampling = Sampling(structure_at(folder, steps[0]), len(steps), spacing, *held)

    def record(self, progress: Progress) -> dict[str, Any]:
        (steps, why, labelled, _), spacing = self._stretch, self._sampling.spacing
        self._observables, self._progress = observables_for(self._sampling), progress
        results = self._measured(self._folder, steps, labelled)
        estimates = [each for each in results if isinstance(each, Estimate)]
        estimates = self._with_model_errors(estimates)
        if any(each.name[0] == "diffusion" for each in estimates):
            self._note(
                "Diffusion is that of this box. In a liquid it grows with the box's width, by a "
                "tenth or more from a few hundred atoms on, which neither error includes"
            )
        refused = {
            " ".join(each.name): {"why": each.why, **self._remedies.of(each)._asdict()}
            for each in results
            if isinstance(each, Refusal)
        }
        return {
            "run_steps": self._last,
            "first_step": steps[0],
            "last_step": steps[-1],
            "skipped_because": why if steps[0] else None,
            "frames": len(steps),
            "picoseconds": spacing and spacing * len(steps) / 1000,
            **record_of(estimates),
            "refused": refused,
            "notes": self._notes,
        }

    def _measured(
        self, folder: RunFolder, steps: range, labelled: Sequence[int] = ()
    ) -> list[Estimate | Refusal]:
        def followed() -> Iterable[Snapshot]:
            for done, snapshot in enumerate(snapshots(folder, steps, labelled), start=1):
                self._progress(done, len(steps))
                yield snapshot

        return measure(self._observables, followed())

    def _with_model_errors(self, estimates: list[Estimate]) -> list[Estimate]:
        if self._stretch.is_references:
            self._note("The reference took all of these steps, so no model adds an error")
            return [
                replace(each, model_error=0 * each.error, model_error_from="reference")
                for each in estimates
            ]
        summary = summary_of(self._folder)
        if Conclusion.of(summary, self._folder).is_alarming:
            self._note("Part of the run was unfamiliar to the model: do not rely on these numbers")
        if summary.verdict and summary.verdict.result == "violated":
            self._note("The run's forces did not keep to its tolerance")
        estimates = self._checked(estimates)
        if self._replicas is not None:
            return self._repeated(estimates, self._replicas)
        if any(each.of_structure is None and not each.details.get("imposed") for each in estimates):
            self._note(
                "Diffusion and spectra have no model error, since no check of single frames can "
                "give one",
                self._remedies.models() if self._conditions.dynamics else Remedy(),
            )
        return estimates

    def _checked(self, estimates: list[Estimate]) -> list[Estimate]:
        steps, kt = self._stretch.steps, units.kB * (self._conditions.kelvin or 0)
        checks = Checks.of(self._folder, steps[0], steps[-1])
        if (cause := why_no_shift(checks.gaps, kt)) is None:
            self._note(f"The reference has checked the averages, on {len(checks.gaps)} frames")
            return [by_checks(each, checks, kt) for each in estimates]
        remedy = Remedy()
        if self._has_regions:
            cause = "its checks are of regions, which say nothing of the box's energy"
        elif kt and len(checks.gaps) < LEAST_CHECKS:
            remedy = self._remedies.audit(
                round(2 * LEAST_CHECKS * self._last / (steps[-1] - steps[0]))
            )
        self._note(f"The reference has not checked this run's averages: {cause}", remedy)
        return estimates

    def _repeated(self, estimates: list[Estimate], replicas: Replicas) -> list[Estimate]:
        others = []
        try:
            for folder, steps in replicas.runs(self._stretch.steps, self._output):
                results = self._measured(folder, steps)
                others.append({each.name: each for each in results if isinstance(each, Estimate)})
        except BlowUp as error:
            self._note(
                f"A model of the resampled labels blew up ({error}). They are too few to rely on, "
                "or to give a model error"
            )
            return estimates
        self._note(
            f"Model errors that are not from checks are the spread of {len(others)} models, "
            "trained anew on resampled labels. The reference has not checked those, and an error "
            "that all models share does not show"
        )
        return [by_models(each, [own.get(each.name) for own in others]) for each in estimates]

    def _note(self, text: str, remedy: Remedy = Remedy()) -> None:  # noqa: B008
        self._notes.append({"text": text, **remedy._asdict()})
