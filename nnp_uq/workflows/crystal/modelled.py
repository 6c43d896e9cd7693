"""A crystal's properties by a model alone, and the searches that it makes for the reference."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from ase import Atoms

from nnp_uq.backends.programs import BackendName
from nnp_uq.calculators.network import ModelCalculator
from nnp_uq.crystals.phonons import born_charges
from nnp_uq.crystals.search import Builder, Search, is_lost
from nnp_uq.crystals.study import Findings, Study
from nnp_uq.crystals.survey import Survey, builders_of, findings_of
from nnp_uq.crystals.symmetry import Crystal
from nnp_uq.model.model import Model
from nnp_uq.workflows.limits import Stop


class Outcome(NamedTuple):
    """What one method has found."""

    crystal: Crystal
    studies: list[Study]
    results: dict[str, Atoms]
    findings: dict[str, Findings]

    def add(self, studies: list[Study], results: Mapping[str, Atoms]) -> None:
        self.studies.extend(studies)
        self.results.update(results)
        found = {name: atoms for name, atoms in self.results.items() if not is_lost(atoms)}
        self.findings.update(findings_of(studies, found))

    def differences(self, study: str, other: "Outcome") -> list[str]:
        if study not in self.findings:
            return []
        return self.findings[study].differences(other.findings.get(study, Findings({})))


class Modelled:
    def __init__(self, model: Model, backend: BackendName, device: str) -> None:
        self.calculator = ModelCalculator(model, backend=backend, device=device)

    def search(self, builders: Mapping[str, Builder]) -> Search:
        return Search(self.calculator, builders, self.is_trusted)

    def is_trusted(self) -> bool:
        return self.calculator.results["epistemic"].max() <= self.calculator.model.uncertainty_limit

    def is_familiar(self, atoms: Atoms) -> bool:
        return bool(np.isfinite(self.calculator.get_property("energy_uncertainty", atoms)))

    def born(self, crystal: Crystal) -> np.ndarray | None:
        has_charges = self.calculator.model.has_charges
        return born_charges(crystal.primitive, self.calculator) if has_charges else None

    def outcome(self, start: Crystal, survey: Survey) -> Outcome:
        """At the model's own lattice."""
        if is_lost(relaxed := self.search({}).symmetric_minimum(start.primitive, cell=True)):
            raise Stop(
                "the model finds no lattice for this crystal, which is far from its training "
                "set: start from a reference alone, in a new folder"
            )
        outcome = Outcome(start.moved_to(relaxed), [], {}, {})
        for studies in survey.in_order(
            outcome.crystal, self.born(outcome.crystal), outcome.findings
        ):
            search = self.search(builders := builders_of(studies))
            new = [name for name in builders if name not in outcome.results]
            outcome.add(studies, {name: search.evaluated(search[name]) for name in new})
        return outcome
