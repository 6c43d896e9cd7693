"""The hand-off, for a script: a loop made from keywords, and a record of what it did."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

from ase import Atoms
from ase.calculators.calculator import BaseCalculator

from nnp_uq.active.assembly import Recipe
from nnp_uq.active.checks import CheckPlan
from nnp_uq.active.learner import Options
from nnp_uq.active.policy import Policy
from nnp_uq.active.regions.cutter import RegionSettings
from nnp_uq.active.settings import LearningSettings
from nnp_uq.active.verification import Import
from nnp_uq.backends.programs import BackendName
from nnp_uq.calculators.hand_off import HandOffCalculator
from nnp_uq.data.constraints import free_atoms
from nnp_uq.data.frames import Frame
from nnp_uq.data.records import Purpose
from nnp_uq.errors import InputError
from nnp_uq.files import PathLike, as_paths
from nnp_uq.model.coulomb import LongRange
from nnp_uq.reference.naming import Reference
from nnp_uq.runs.conclusion import Conclusion
from nnp_uq.runs.script import ScriptRecord, description_of
from nnp_uq.runs.steps import StepRecord
from nnp_uq.runs.summary import Summary, summary_of
from nnp_uq.runs.tally import Audit, Tally
from nnp_uq.uncertainty.tolerance import DEFAULT_TOLERANCE, Verdict


class AdaptiveCalculator(HandOffCalculator):
    """Uses the reference for any geometry in which a free atom's `epistemic` is too high.

    That threshold is steered so that at most 1% of the network's steps have a force wrong by more
    than `tolerance`, unless `threshold` fixes it. Each reference result is committed to `labels`
    and, if `learn`, learned; the updated model is saved to `output`, by default beside the labels.
    With `model=None` it starts from nothing. `results["source"]` is "nnp" or "reference".
    `steps`, the number of force calls to expect, spreads the random checks evenly.

    A `teacher` is a cheap method, of which the model learns the reference's difference. With
    `region_atoms` the reference sees regions of at most that size, and the tolerance is per atom.
    """

    def __init__(
        self,
        model: PathLike | None,
        reference: BaseCalculator | str,
        *,
        tolerance: float | None = None,
        threshold: float | None = None,
        spot_checks: float | None = None,
        labels: PathLike = "labels.db",
        output: PathLike | None = None,
        learn: bool = True,
        replay: PathLike | Sequence[PathLike] = (),
        start_from: PathLike | None = None,
        learning: Mapping[str, Any] | None = None,
        seed: int = 0,
        steps: int | None = None,
        device: str = "auto",
        backend: BackendName = "auto",
        dtype: str = "float32",
        coverage: float = 0.9,
        teacher: BaseCalculator | PathLike | None = None,
        region_atoms: int | None = None,
        region_kind: str = "auto",
        ion_charges: Mapping[str, int] | None = None,
        radical_spins: Mapping[str, int] | None = None,
        long_range: LongRange = "auto",
    ) -> None:
        if model is None and not learn:
            raise InputError("without learning, a model is needed")
        if long_range not in get_args(LongRange):
            raise InputError(f"long_range is auto, on or off, not {long_range!r}")
        checks = CheckPlan(spot_checks, steps, seed, bool(region_atoms))
        self._policy = Policy(threshold, tolerance, checks)
        self.labels = Path(labels).absolute()
        self.output = _output_path(model or start_from, self.labels, output)
        self._named = Reference.named(str(reference)) if isinstance(reference, str | Path) else None
        self._learning = LearningSettings.parse(learning or {})
        sizes = {"region_atoms": region_atoms, "region_kind": region_kind}
        states = {"ion_charges": ion_charges or {}, "radical_spins": radical_spins or {}}
        regions = RegionSettings.parse(sizes | states)
        recipe = Recipe(
            _built(reference),
            self.labels,
            self.output,
            model,
            self._learning if learn else None,
            Options(backend, device, dtype, coverage),
            seed,
            [Import.read(path) for path in as_paths(replay)],
            start_from,
            None if teacher is None else _built(teacher),
            regions,
            long_range=long_range,
        )
        super().__init__(recipe.loop(self._policy))
        self._source = self.loop.reference.source
        self._record, self._tally = ScriptRecord(self.labels), Tally(per_atom=bool(region_atoms))
        self._is_recording = False
        self._settings = {
            "seed": int(seed),
            "backend": backend,
            "device": device,
            "long_range": long_range,
        } | regions.model_dump()

    @property
    def threshold(self) -> float:
        """The one in force. Setting it ends the steering."""
        return self._policy.threshold

    @threshold.setter
    def threshold(self, value: float) -> None:
        self._policy.fix(value)
        self._is_recording = False
        self.reset()

    @property
    def tolerance(self) -> float | None:
        return self._policy.tolerance

    @tolerance.setter
    def tolerance(self, value: float) -> None:
        self._policy.aim_at(value)
        self._is_recording = False
        self.reset()

    @property
    def reference(self) -> BaseCalculator:
        return self._source.caller.calculator

    @property
    def reference_calls(self) -> int:
        return self._source.calls

    @property
    def teacher_calls(self) -> int:
        return self.loop.teacher_calls

    def verdict(self) -> Verdict:
        """What this calculator's spot checks say about its tolerance."""
        tolerance, withdrawn = self.tolerance or DEFAULT_TOLERANCE, self._source.index.withdrawn
        return self._tally.verdict(tolerance, Audit(), withdrawn, is_complete=False)

    def summary(self) -> Summary:
        """Of all force calls on this store, as `nnp_uq.run_md` gives it of a run."""
        if not self._record.folder.settings.exists():
            raise InputError("the calculator has not been used yet")
        return summary_of(self._record.folder)

    def conclusion(self) -> str:
        """The same, in the words with which `nnp-uq md` ends."""
        return str(Conclusion.of(self.summary(), self._record.folder))

    def confirm(self, atoms: Atoms) -> None:
        """Take this geometry's results from the reference, as for a minimum that was found."""
        self.take_step(atoms, "confirm")

    def take_step(self, atoms: Atoms, purpose: Purpose | None) -> None:
        if not self._is_recording:
            self._begin_record(atoms)
        self.step, calls = self._record.next_step(), self._source.calls
        super().take_step(atoms, purpose)
        index = self._source.index
        count = index.calls.total() - index.calls["audit"]
        record = StepRecord.of(self.step, self.results, free_atoms(atoms), count)
        self._record.append(record, self.results, atoms, self._source.system)
        self._tally.add(record, index.entry(record.label_row))
        if self._source.calls > calls:
            self._record.add_seconds(self.seconds)

    def _begin_record(self, atoms: Atoms) -> None:
        self.results = {}
        self.loop.check([Frame(atoms, origin="")])  # What is refused leaves nothing behind.
        named = self._named or description_of(self.reference)
        settings = {
            "labels": self.labels.name,
            "output": os.path.relpath(self.output, self.labels.parent),
            "reference": named and named.model_dump(mode="json"),
            "tolerance": self.tolerance,
            "threshold": self.threshold if self.tolerance is None else None,
            "learning": self._learning.model_dump(mode="json"),
        }
        self._record.begin(settings | self._settings, is_new_store=not self.labels.exists())
        self._is_recording = True


def _built(method: BaseCalculator | PathLike) -> BaseCalculator:
    return Reference.named(str(method)).build() if isinstance(method, str | os.PathLike) else method


def _output_path(model: PathLike | None, labels: Path, output: PathLike | None) -> Path:
    path = labels.with_suffix(".nnp") if output is None else Path(output).absolute()
    is_input = model is not None and path.resolve() == Path(model).resolve()
    if is_input and output is None:
        return path.with_stem(path.stem + "-updated")
    if is_input or path.resolve() == labels.resolve():
        raise InputError(
            f"{path} is also an input, which is never overwritten: choose another output"
        )
    return path
