"""A crystal's properties by the reference and by a model, which learns until the two agree."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from pydantic import Field, model_validator

from nnp_uq.active.breadth import Breadth
from nnp_uq.crystals.survey import GROUPS, Group, Survey
from nnp_uq.crystals.symmetry import Crystal
from nnp_uq.data.frames import Frame, naming
from nnp_uq.errors import InputError
from nnp_uq.files import PathLike
from nnp_uq.model.file import load_model
from nnp_uq.workflows.crystal.modelled import Modelled, Outcome
from nnp_uq.workflows.crystal.table import Table, cells, headline
from nnp_uq.workflows.crystal.validation import Validation
from nnp_uq.workflows.tasks.task import Structure, Task, TaskSettings, TaskSummary


class PropertiesSettings(TaskSettings):
    only: tuple[Group, ...] = Field(
        GROUPS, min_length=1, description=f"Of {', '.join(GROUPS)}; repeat it for more."
    )
    supercell_atoms: int = Field(64, ge=2, description="Of the cell for phonons and defects.")
    max_atoms: int = Field(128, ge=1, description="The reference is shown no larger structure.")
    temperature: float = Field(300.0, gt=0, description="Of the thermal properties, in K.")
    rounds: int = Field(6, ge=1, description="The most of comparing and learning.")
    varied_cells: int | None = Field(None, ge=1)  # that a model from nothing starts with
    max_calls: int = Field(1000, ge=0)

    @model_validator(mode="after")
    def _has_a_method(self) -> Self:
        self.check_methods("labels", learns=self.learn)
        return self


@dataclass(frozen=True)
class PropertiesSummary(TaskSummary):
    # By name: `value`, `unit`, `model`, the value's `source`, and a `structure` with its `atoms`.
    properties: dict[str, dict[str, Any]] = field(default_factory=dict)
    space_group: str | None = None
    stable: bool | None = None  # None unless both elasticity and phonons were computed
    differing: list[str] = field(default_factory=list)  # where the model is not the reference
    unfamiliar: list[str] = field(default_factory=list)  # structures of the model's own numbers
    labelled_atoms: int | None = None


def properties(structure: Structure, output: PathLike, **settings: Any) -> PropertiesSummary:
    """Compute them, or go on, in the folder `output`. `PropertiesSettings` lists the keywords."""
    return Properties([structure], output, settings).execute()


class Properties(Task[PropertiesSettings, PropertiesSummary]):
    name, settings_class, summary_class = "properties", PropertiesSettings, PropertiesSummary
    fixed = ("only", "supercell_atoms", "max_atoms", "varied_cells", "temperature", "learn")
    needs_reference = has_closing_fit = False

    def check(self) -> None:
        (frame,), settings = self.frames, self.settings
        with naming(frame.origin):
            self._crystal = crystal = Crystal.of(frame.atoms)
        if settings.reference and len(crystal.primitive) > settings.max_atoms:
            raise InputError(
                f"the primitive cell has {len(crystal.primitive)} atoms: raise max_atoms to that"
            )
        self.frames = [Frame(crystal.primitive, origin=frame.origin)]
        matrix = crystal.supercell_matrix(settings.supercell_atoms)
        self._survey = Survey(settings.only, matrix, settings.temperature)

    def _prepare(self) -> None:
        settings, self._breadth = self.settings, None
        if settings.reference is None:
            assert settings.model is not None
            self._alone = load_model(settings.model)
            self._alone.check_structure(self._crystal.primitive)
            return
        super()._prepare()
        self.loop.reference.source.caller.check_stress("a crystal's properties need")
        if settings.model is None or not load_model(settings.model).knows(
            self.structures[0].numbers
        ):
            self._breadth = Breadth(self.loop, self.frames, settings.varied_cells)

    def _work(self) -> str:
        if self.settings.reference is not None:
            return super()._work()
        self._result = self.compute()
        return ""

    def compute(self) -> dict[str, Any]:
        settings, moved = self.settings, list[str]()
        if settings.reference is None:
            modelled = Modelled(self._alone, settings.backend, settings.device)
            ours = modelled.outcome(self._crystal, self._survey)
            theirs = Outcome(ours.crystal, [], {}, {})
        else:
            validation = Validation(self, self._crystal, self._survey)
            if self._breadth is not None:
                validation.broaden(self._breadth)
            theirs, ours, moved = validation.agreed(validation.reference_lattice())
            modelled = validation.modelled
        (table := Table(theirs, ours, modelled, self._survey.matrix)).write(self.folder.path)
        atoms = sum(each.atoms for each in self.folder.entries() if each.purpose != "borrowed")
        return table.summary(moved) | {"labelled_atoms": atoms}

    @staticmethod
    def in_words(summary: Mapping[str, Any]) -> list[str]:
        rows = [cells(name, row) for name, row in summary["properties"].items()]
        lines = [
            "{:24}{:>11}{:>11}  {}".format(*e) for e in [("", "reference", "model", ""), *rows]
        ]
        warnings = [f"{each}." for each in summary["warnings"]]
        return [headline(summary), *lines, *warnings, "The table is in properties.csv."]


TASK = Properties
