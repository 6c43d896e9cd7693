"""Holding a model of a crystal against the reference, and teaching it until the two agree."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.calculator import Calculator

from nnp_uq.active.breadth import Breadth
from nnp_uq.active.consolidation import Emphasis
from nnp_uq.calculators.network import ModelCalculator
from nnp_uq.crystals.search import Search, is_lost, with_results
from nnp_uq.crystals.study import Study
from nnp_uq.crystals.survey import Survey, builders_of
from nnp_uq.crystals.symmetry import Crystal, bare, strained
from nnp_uq.data.records import Label, Query
from nnp_uq.data.rows import fingerprint
from nnp_uq.errors import ReferenceFailed
from nnp_uq.workflows.crystal.modelled import Modelled, Outcome
from nnp_uq.workflows.limits import Stop
from nnp_uq.workflows.tasks.task import Task

log = logging.getLogger(__name__)

_LATTICE_STEPS, _SAME_STRAIN, _SAME_PLACE = 10, 1e-4, 1e-3  # the last in Å
# The model has moved a structure if it gains this many eV, and so many more for each atom; or if
# a primitive cell's stress changes by this many eV/Å³.
_SAME_ENERGY, _SAME_ENERGY_PER_ATOM, _SAME_STRESS = 0.002, 1e-4, 3e-5
_UNDERFITTED = 0.2  # A model that misses this share of the numbers lacks resolution, not labels.
_MOST_STRUCTURES = 24  # of the largest size: what the reference gives for one study
# Where the two differ, the study's small cells and one large one are labelled again, disturbed by
# this much. Force constants of long range show in no small cell.
_SMALL, _RATTLE, _STRAIN = 16, 0.04, 0.01


class Validation:
    """Each stage is kept in the task's folder, so that a resume asks for the same structures."""

    def __init__(self, task: Task[Any, Any], crystal: Crystal, survey: Survey) -> None:
        self._task, self._start, self._survey = task, crystal, survey
        self._loop, self._settings = task.loop, task.settings
        self._ours: Outcome | None = None  # of the model as it is now

    @property
    def modelled(self) -> Modelled:
        assert self._loop.reference.model is not None
        return Modelled(self._loop.reference.model, self._settings.backend, self._settings.device)

    def broaden(self, breadth: Breadth) -> None:
        done = 0
        while done < breadth.count:
            cells = self._task.kept(f"varied-{done}", partial(self._varied, breadth, done))["cells"]
            self._task.kept(f"varied-{done}-learned", partial(self._learn_varied, cells, done))
            done += len(cells)

    def _varied(self, breadth: Breadth, done: int) -> dict[str, Any]:
        if self._loop.teacher is not None:  # It explores, which takes several atoms.
            self._loop.start(self._start.primitive * (1 + (len(self._start.primitive) < 3)))
        if not (cells := breadth.batch(done, (self._settings.seed, done))):
            raise Stop("the reference takes none of the varied cells")
        return {"cells": cells}

    def _learn_varied(self, cells: Sequence[Atoms], done: int) -> dict[str, Any]:
        """Others would serve as well, so a failure is passed over."""
        log.info("Labelling and learning varied cells %d to %d", done + 1, done + len(cells))
        reference = self._loop.reference
        new = sum(reference.source.find(atoms) is None for atoms in cells)
        self._task.limits.check_budget(self._task.reference_calls + new)
        queries = [reference.with_forecast(Query(atoms, "varied")) for atoms in cells]
        causes = [r.cause for _, r in reference.source.label(queries) if not isinstance(r, Label)]
        self._task.limits.check_time()
        if 2 * len(causes) > len(cells):
            raise ReferenceFailed(f"{len(causes)} of {len(cells)} varied cells failed: {causes[0]}")
        if causes:
            log.warning("Skipping %d varied cells: %s", len(causes), causes[0])
        self._loop.learn()
        return {}

    def reference_lattice(self) -> Crystal:
        """Newton's method, with the reference's forces and stress and the model's curvature."""
        atoms = self._start.primitive
        for step in range(_LATTICE_STEPS):
            (label,) = self._labelled([atoms], 0)
            moved = self._task.kept(f"lattice-{step}", partial(self._newton_step, label))["atoms"]
            strain = np.linalg.solve(atoms.cell, moved.cell) - np.eye(3)
            moves = moved.positions - strained(atoms, strain).positions
            if np.abs(strain).max() < _SAME_STRAIN and np.abs(moves).max() < _SAME_PLACE:
                return self._start.moved_to(atoms)
            atoms = moved
        raise Stop(
            f"the reference's stress does not settle in {_LATTICE_STEPS} steps: converge its "
            "k-points and cutoff further, in a new folder"
        )

    def _newton_step(self, label: Atoms) -> dict[str, Any]:
        modelled = self.modelled
        search = Search(_Corrected(modelled.calculator, label), {}, modelled.is_trusted)
        return {"atoms": bare(search.symmetric_minimum(label, cell=True))}

    def agreed(self, crystal: Crystal) -> tuple[Outcome, Outcome, list[str]]:
        """The reference's, the model's, and the structures that the model has moved since."""
        moved, is_fine = dict[str, Atoms](), False
        for number in range(1, self._settings.rounds + 1):
            theirs = self._of_reference(crystal, moved, number)
            if self._settings.learn:
                self._task.kept(f"round-{number}-learned", partial(self._learn, theirs, is_fine))
            verdict = self._task.kept(f"round-{number}-judged", partial(self._judged, theirs))
            is_open = len(verdict["differing"]) or verdict["moved"]
            if not (is_open and self._settings.learn) or number == self._settings.rounds:
                break
            moved |= verdict["moved"]
            # A given model knows more than the labels that it carries, and must keep its weights.
            numbers = sum(len(each.values) for each in theirs.findings.values())
            is_fine |= (
                not self._settings.model and len(verdict["differing"]) > _UNDERFITTED * numbers
            )
            self._labelled(verdict["neighbours"], number)
        # The charges that split the reference's LO from TO are those of the model as it is now.
        theirs = self._of_reference(crystal, moved, number)
        ours = self._ours or self.modelled.outcome(crystal, self._survey.given(theirs.findings))
        return theirs, ours, [*verdict["moved"]]

    def _of_reference(self, crystal: Crystal, moved: Mapping[str, Atoms], number: int) -> Outcome:
        """At the first model's geometries, but for those that a later one has `moved`."""
        modelled, outcome, structures = self.modelled, Outcome(crystal, [], {}, {}), {**moved}
        self._task.label_rows = set()
        parts = self._survey.in_order(crystal, modelled.born(crystal), outcome.findings)
        for part, studies in enumerate(parts):
            built = self._task.kept(f"structures-{part}", partial(_built, modelled, studies))
            structures = built | structures
            studies = [each for each in studies if self._is_affordable(each, structures)]
            names = [*builders_of(studies)]
            labelled = self._labelled([structures[name] for name in names], number)
            outcome.add(studies, dict(zip(names, labelled, strict=True)))
        return outcome

    def _is_affordable(self, study: Study, structures: Mapping[str, Atoms]) -> bool:
        sizes, most = [len(structures[name]) for name in study.structures], self._settings.max_atoms
        return max(sizes) <= most and sum(sizes) <= _MOST_STRUCTURES * most

    def _labelled(self, structures: Sequence[Atoms], number: int) -> list[Atoms]:
        new = [len(each) for each in structures if self._loop.reference.source.find(each) is None]
        if len(new) > 1:
            log.info("Labelling %d structures of up to %d atoms", len(new), max(new))
        labels = self._task.label_all([*map(bare, structures)], "property", number)
        pairs = zip(structures, labels, strict=True)
        return [with_results(atoms, label.frame.results()) for atoms, label in pairs]

    def _learn(self, theirs: Outcome, is_fine: bool) -> dict[str, Any]:
        log.info("Training on all %d labels", self._loop.reference.source.index.rows)
        names, self._ours = {*map(fingerprint, theirs.results.values())}, None
        self._loop.consolidate(Emphasis(names, is_fine), self._task.limits.check_time)
        return {}

    def _judged(self, theirs: Outcome) -> dict[str, Any]:
        modelled, differing, again = self.modelled, [], dict[str, Atoms]()
        self._ours = ours = modelled.outcome(theirs.crystal, self._survey.given(theirs.findings))
        search = modelled.search(builders_of(theirs.studies))
        moved = {k: search[k] for k, old in theirs.results.items() if _has_moved(search, k, old)}
        for study in theirs.studies:
            differing += (names := theirs.differences(study.name, ours))
            own = {name: theirs.results[name] for name in study.structures if names}
            large = [name for name, atoms in own.items() if len(atoms) > _SMALL]
            again |= {name: atoms for name, atoms in own.items() if name not in large[1:]}
        random = np.random.default_rng([self._settings.seed, self._task.reference_calls])
        parts = [f"differs on {', '.join(differing)}"] * bool(differing)
        parts += [f"has moved {', '.join(moved)}"] * bool(moved)
        log.info("The model %s", " and ".join(parts) or "agrees with the reference")
        neighbours = [_disturbed(atoms, random) for atoms in again.values()]
        return {"differing": differing, "moved": moved, "neighbours": neighbours}


def _built(modelled: Modelled, studies: Sequence[Study]) -> dict[str, Any]:
    search = modelled.search(builders := builders_of(studies))
    return {name: search[name] for name in builders}


def _disturbed(atoms: Atoms, random: np.random.Generator) -> Atoms:
    strain = random.normal(0, _STRAIN, (3, 3))
    (atoms := strained(atoms, (strain + strain.T) / 2)).rattle(_RATTLE, rng=random)
    return atoms


def _has_moved(search: Search, name: str, old: Atoms) -> bool:
    if is_lost(new := search[name]) or is_lost(old) or len(old) != len(new):
        return not is_lost(new)
    before, after = search.evaluated(old), search.evaluated(new)
    gain = abs(before.get_potential_energy() - after.get_potential_energy())
    stress = np.abs(before.get_stress() - after.get_stress()).max() * name.startswith("strain")
    return gain > _SAME_ENERGY + _SAME_ENERGY_PER_ATOM * len(old) or stress > _SAME_STRESS


class _Corrected(Calculator):
    """The model, with the reference's forces and stress at one structure."""

    implemented_properties = ["energy", "forces", "stress"]  # noqa: RUF012

    def __init__(self, model: ModelCalculator, label: Atoms) -> None:
        super().__init__()
        names, self._model = self.implemented_properties, model
        self._gaps = {k: label.calc.results[k] - model.get_property(k, label) for k in names}

    def calculate(self, atoms: Any = None, *arguments: Any) -> None:
        super().calculate(atoms)
        self.results = {
            k: gap + self._model.get_property(k, atoms) for k, gap in self._gaps.items()
        }
