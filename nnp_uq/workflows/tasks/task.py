"""What the tasks share: a run that gives its result first, and then learns its labels."""

import logging
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from ase import Atoms
from ase.calculators.calculator import compare_atoms
from ase.io import jsonio
from pydantic import Field

from nnp_uq.active.loop import Loop
from nnp_uq.active.policy import Policy
from nnp_uq.data.frames import Frame, naming
from nnp_uq.data.pairs import find_pairs
from nnp_uq.data.records import Label, Purpose, Query
from nnp_uq.data.state import State, declare, declared_state
from nnp_uq.data.store import LabelStore
from nnp_uq.data.structures import read_structures, starting_point, without_momenta
from nnp_uq.errors import InputError, NNPError
from nnp_uq.executors.settings import ExecutorSettings
from nnp_uq.files import PathLike, write_text
from nnp_uq.runs.folder import RunFolder
from nnp_uq.runs.script import description_of
from nnp_uq.runs.summary import Status
from nnp_uq.workflows.limits import Stop
from nnp_uq.workflows.run import Run
from nnp_uq.workflows.run_settings import RunSettings
from nnp_uq.workflows.tasks.saving import save_structures

log = logging.getLogger(__name__)

Structure = PathLike | Atoms
# The closing fit takes this many seconds, or this share of the reference's if that is more.
_FIT_SECONDS, _FIT_SHARE = 10.0, 0.1
_SAVING_SECONDS = 1.5  # of those, for its last evidence and its file
_ROUNDING = 1e-7  # Å


class TaskSettings(RunSettings, ExecutorSettings):
    """A task's own settings are flags too, if they have a description."""

    max_calls: int = Field(500, ge=0)
    learn: bool = True  # whether the labels are learned at the end
    labels: Path | None = None  # another run or store, whose labels cost no call


@dataclass(frozen=True)
class TaskSummary:
    """A result's fields are None, or empty, until the task is finished."""

    status: Status
    reason: str
    reference_calls: int
    calls: dict[str, int]  # by purpose
    teacher_calls: int
    seconds: dict[str, float]
    warnings: list[str] = field(default_factory=list)
    label_rows: list[int] = field(default_factory=list)  # that the result rests on


Chosen = TypeVar("Chosen", bound=TaskSettings)
Result = TypeVar("Result", bound=TaskSummary)


class Task(Run[Chosen, Result]):
    """`progress`, a keyword beside the settings, is given the result before the closing fit."""

    name: ClassVar[str]
    arguments: ClassVar[Sequence[str]] = ("structure",)
    fixed: ClassVar[Sequence[str]] = ()  # its own settings that a resume cannot change
    needs_reference: ClassVar[bool] = True
    has_closing_fit: ClassVar[bool] = True
    settings_class: type[Chosen]
    summary_class: type[Result]
    loop: Loop

    def __init__(
        self, structures: Sequence[Structure], output: PathLike, keywords: Mapping[str, Any]
    ) -> None:
        keywords = dict(keywords)
        self._announce = keywords.pop("progress", None) or (lambda summary: None)
        methods: dict[str, Any] = {name: keywords.get(name) for name in ("reference", "teacher")}
        self._calculators = {name: v for name, v in methods.items() if hasattr(v, "get_forces")}
        described = {name: description_of(v) for name, v in self._calculators.items()}
        super().__init__(self.name, self.settings_class, output, keywords | described)
        if methods["reference"] is None and self.needs_reference:
            raise InputError("give a reference")
        files = (each for each in structures if not isinstance(each, Atoms))
        self._files = [str(Path(each).absolute()) for each in files]
        self.frames = [self._read(each) for each in structures]
        self.structures = [frame.atoms for frame in self.frames]
        self.label_rows: set[int] = set()
        self._result: dict[str, Any] = {}
        self.check()

    @abstractmethod
    def check(self) -> None:
        """Refuse structures or settings that it cannot take."""

    @abstractmethod
    def compute(self) -> dict[str, Any]:
        """The summary's own fields. Begun again, it goes on from what is stored."""

    @staticmethod
    @abstractmethod
    def in_words(summary: Mapping[str, Any]) -> list[str]:
        """For the terminal and the report. The first sentence is the result."""

    def new_loop(self, policy: Policy | None = None, kelvin: float | None = None) -> Loop:
        return self.recipe(kelvin=kelvin, **self._calculators).loop(policy)

    def label_all(self, structures: Sequence[Atoms], purpose: Purpose, stage: int) -> list[Label]:
        """Side by side, for the result to rest on."""
        reference = self.loop.reference
        if new := sum(reference.source.find(atoms) is None for atoms in structures):
            self.limits.check_budget(self.reference_calls + new)
        queries = [reference.with_forecast(Query(e, purpose, round=stage)) for e in structures]
        labels = reference.source.label_all(queries)
        self.label_rows.update(label.row for label in labels)
        return labels

    def save_structures(self, name: str, frames: Sequence[Atoms]) -> list[str]:
        """The result rests on the labels of these. It gives warnings of what the file lacks."""
        labels = map(self.loop.reference.source.find, frames)
        self.label_rows.update(label.row for label in labels if label)
        return save_structures(self.folder.path / name, frames)

    def has_kept(self, name: str) -> bool:
        return self._stage_file(name).exists()

    def kept(self, name: str, compute: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """Arrays that are computed once, and that a resume finds again."""
        if not (path := self._stage_file(name)).exists():
            values = compute()
            path.parent.mkdir(exist_ok=True)
            write_text(path, jsonio.encode(values))
        try:
            return jsonio.decode(path.read_text(encoding="utf-8"))
        except ValueError as error:
            raise InputError(
                f"{path} is damaged: delete it, to do that stage again ({error})"
            ) from None

    def _stage_file(self, name: str) -> Path:
        return self.folder.path / "stages" / f"{name}.json"

    def _read(self, structure: Structure) -> Frame:
        if isinstance(structure, Atoms):
            given, origin = structure, "the structure"
        else:
            given, origin = read_structures(structure, self.settings)[-1], str(structure)
        frame = Frame(without_momenta(starting_point(given)), origin=origin)
        with naming(origin):
            asked = State(self.settings.charge, self.settings.spin)
            declare(frame.atoms, asked.otherwise(declared_state(given)))
            find_pairs(frame.atoms, cutoff=1.0)
        return frame

    def _fixed(self) -> Sequence[str]:
        return *super()._fixed(), *self.fixed

    def _recorded(self) -> dict[str, Any]:
        return super()._recorded() | {"structures": self._files}

    def _prepare(self) -> None:
        self.loop, self._lender = self.new_loop(), None
        self.loop.check(self.frames)
        if (other := self.settings.labels) is not None:
            self._lender = LabelStore(folder.labels if (folder := RunFolder.of(other)) else other)
            self.loop.reference.source.check_lender(self._lender)

    def _progress(self) -> object:
        return len(list(self.folder.path.glob("stages/*.json")))

    def _work(self) -> str:
        self.loop.reference.source.open()
        if self._lender is not None:
            self.loop.reference.source.borrow(self._lender)
        self._start_from_borrowed()
        self.loop.reference.verify()
        self._result = self.compute() | {"label_rows": sorted(self.label_rows)}
        return ""

    def _start_from_borrowed(self) -> None:
        """A structure's file has rounded it, so that it would not find its label."""
        if (index := self.loop.reference.source.index).calls.total() == index.rows:
            return
        borrowed = [e.frame.atoms for e in index.store.labels() if e.query.purpose == "borrowed"]
        for atoms, other in product(self.structures, borrowed):
            if not compare_atoms(atoms, other, _ROUNDING, {"initial_magmoms", "initial_charges"}):
                atoms.positions, atoms.cell = other.positions, other.cell.copy()

    def _finish(self, reason: str) -> Result:
        """Nothing that happens in the closing fit touches the result."""
        self._announce(summary := self.save("finished"))
        if not (self.settings.learn and self.has_closing_fit):
            return summary
        seconds = max(_FIT_SECONDS, _FIT_SHARE * summary.seconds["reference"])
        for source in self.loop.sources:  # A teacher may have labels to add.
            source.before_call = self.limits.check_time
        try:
            if (seconds := min(seconds, self.limits.seconds_left) - _SAVING_SECONDS) > 0:
                self.loop.learn(seconds)
        except (NNPError, Stop) as error:
            log.warning("The result stands, but model.nnp has not learned its labels: %s", error)
        return self.save("finished")

    def _summary(self, status: Status, reason: str, seconds: dict[str, float]) -> Result:
        counts = self.reference_calls, dict(self.calls), self.folder.teacher_calls()
        return self.summary_class(status, reason, *counts, seconds, **self._result)
