"""What the tasks share: settings, a run folder, a loop, limits, and a summary at any end."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

from ase import Atoms
from ase.io import jsonio
from pydantic import Field

from nnp_uq.active.assembly import Recipe
from nnp_uq.active.loop import Loop
from nnp_uq.active.policy import Policy
from nnp_uq.active.update import LearningSettings
from nnp_uq.active.vetting import or_raise
from nnp_uq.backends.programs import BackendName
from nnp_uq.data.frames import Frame, naming
from nnp_uq.data.pairs import find_pairs
from nnp_uq.data.records import Label, Purpose
from nnp_uq.data.rows import fingerprint
from nnp_uq.data.source import ReadSettings
from nnp_uq.data.state import State, declare, declared_state
from nnp_uq.data.structures import read_structures, starting_point
from nnp_uq.errors import InputError, ReferenceFailed
from nnp_uq.executors.settings import ExecutorSettings
from nnp_uq.files import PathLike, write_text
from nnp_uq.reference.naming import NamedReference
from nnp_uq.runs.folder import RunFolder
from nnp_uq.runs.script import description_of
from nnp_uq.runs.summary import Status
from nnp_uq.workflows.limits import Stop, deadline
from nnp_uq.workflows.resume import check_same_run, identify_inputs

Structure = PathLike | Atoms


class TaskSettings(ReadSettings, ExecutorSettings):
    reference: NamedReference | None  # None where it was given as a calculator of another kind
    teacher: NamedReference | None = None
    model: Path | None = None
    start_from: Path | None = None
    replay: tuple[Path, ...] = ()
    charge: int | None = None
    spin: int | None = Field(None, ge=0)
    max_calls: int = Field(500, ge=0)
    minutes: float | None = Field(None, gt=0)  # of each invocation
    learning: LearningSettings = LearningSettings()
    seed: int = Field(0, ge=0)
    backend: BackendName = "auto"
    device: str = "auto"

    def resolved(self) -> Self:
        paths = {name: getattr(self, name) for name in ("model", "start_from")}
        changes = {name: path and path.absolute() for name, path in paths.items()}
        return self.model_copy(update=changes | {"replay": tuple(map(Path.absolute, self.replay))})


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


Chosen = TypeVar("Chosen", bound=TaskSettings)
Result = TypeVar("Result", bound=TaskSummary)


class Task(Generic[Chosen]):
    """Making one reads and checks what was given. Nothing is written until it is `run`."""

    loop: Loop

    def __init__(
        self,
        command: str,
        kind: type[Chosen],
        structures: Sequence[Structure],
        output: PathLike,
        keywords: Mapping[str, Any],
    ) -> None:
        self._command, self._started, self.folder = command, time.monotonic(), RunFolder(output)
        methods: dict[str, Any] = {name: keywords.get(name) for name in ("reference", "teacher")}
        self._calculators = {name: v for name, v in methods.items() if hasattr(v, "get_forces")}
        described = {name: description_of(v) for name, v in self._calculators.items()}
        self.settings = kind.parse({**keywords, **described}).resolved()
        if methods["reference"] is None:
            raise InputError("give a reference")
        self.folder.read_settings(command)
        self._files = [
            str(Path(each).absolute()) for each in structures if not isinstance(each, Atoms)
        ]
        self._frames = [self._read(each) for each in structures]
        self.structures = [frame.atoms for frame in self._frames]

    def _read(self, structure: Structure) -> Frame:
        is_file = not isinstance(structure, Atoms)
        given = (
            structure
            if isinstance(structure, Atoms)
            else read_structures(structure, self.settings)[-1]
        )
        frame = Frame(starting_point(given), origin=str(structure) if is_file else "the structure")
        frame.atoms.arrays.pop("momenta", None)
        with naming(frame.origin):
            asked = State(self.settings.charge, self.settings.spin)
            declare(frame.atoms, asked.otherwise(declared_state(given)))
            find_pairs(frame.atoms, cutoff=1.0)
        return frame

    def run(
        self,
        work: Callable[[Self], dict[str, Any]],
        summary: type[Result],
        fixed: Sequence[str] = (),
        policy: Policy | None = None,
        kelvin: float | None = None,
        needs_stress: bool = False,
    ) -> Result:
        """`work` gives the summary's own fields. Begun again, it goes on from what is stored."""
        settings, folder, fixed = self.settings, self.folder, ("seed", "charge", "spin", *fixed)
        inputs = identify_inputs(self.structures, settings.model, settings.start_from)
        check_same_run(folder, settings, inputs, fixed)
        recipe = Recipe.of(
            settings, folder.labels, folder.model, kelvin=kelvin, **self._calculators
        )
        self.loop = loop = recipe.loop(policy)
        if needs_stress:
            loop.caller.check_stress("a cell's relaxation needs")
        loop.check(self._frames)
        with folder.claimed(), closing(loop):
            self._earlier = folder.read_summary().get("seconds", {})
            recorded = {"structures": self._files, "inputs": inputs}
            folder.write_settings(self._command, settings.model_dump(mode="json") | recorded)
            folder.adopt(settings.model)
            loop.caller.run_on(settings)
            loop.caller.deadline = deadline(self._started, settings.minutes)
            loop.before_call = lambda: self._before_call(summary)
            return self._finished(work, summary)

    def label_all(self, structures: Sequence[Atoms], purpose: Purpose, stage: int) -> list[Label]:
        """Side by side. All are tried before a failure ends the task."""
        ledger = self.loop.ledger
        if new := sum(ledger.find(atoms, fingerprint(atoms)) is None for atoms in structures):
            self.check_budget(new)
        queries = [self.loop.query(atoms, purpose, round=stage) for atoms in structures]
        results = dict(self.loop.label(queries))
        return [or_raise(results[index]) for index in range(len(queries))]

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

    def check_time(self) -> None:
        if self.loop.caller.is_out_of_time:
            raise Stop("the time is up", "paused")

    def check_budget(self, calls: int = 1) -> None:
        self.check_time()
        if self.loop.ledger.calls.total() + calls > self.settings.max_calls:
            raise Stop(f"the budget of {self.settings.max_calls} reference calls is spent")

    def _before_call(self, summary: type[Result]) -> None:
        self.check_budget()
        self._save(summary, "running", "")

    def _finished(self, work: Callable[[Self], dict[str, Any]], summary: type[Result]) -> Result:
        try:
            try:
                self.loop.open()
                self.loop.verify()
                result = work(self)
            except ReferenceFailed:
                self.check_time()  # A call that outlasts it is abandoned.
                raise
            self._save(summary, "finished", "", result)
            self.loop.learn()
        except Stop as stop:
            return self._save(summary, stop.status, str(stop))
        except KeyboardInterrupt:
            self._save(summary, "interrupted", "repeat the command to resume")
            raise
        except Exception as error:
            self._save(summary, "failed", str(error))
            raise
        return self._save(summary, "finished", "", result)

    def _save(
        self, kind: type[Result], status: Status, reason: str, result: Mapping[str, Any] = {}
    ) -> Result:
        loop, calls = self.loop, self.loop.ledger.calls
        own = {"total": time.monotonic() - self._started, **loop.times}
        seconds = {name: round(v + self._earlier.get(name, 0), 3) for name, v in own.items()}
        counts = calls.total(), dict(calls), self.folder.teacher_calls()
        summary = kind(status, reason, *counts, seconds, **result)
        self.folder.write_summary(asdict(summary))
        return summary
