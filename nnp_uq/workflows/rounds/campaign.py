"""Active learning in rounds: explore, choose, label side by side, and learn."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from ase import Atoms

from nnp_uq.active.breadth import Breadth
from nnp_uq.active.consolidation import Emphasis
from nnp_uq.active.loop import Loop
from nnp_uq.active.vetting import Absurd
from nnp_uq.data.frames import Frame, naming
from nnp_uq.data.records import Label, Purpose, Query, Region
from nnp_uq.data.state import State, declare
from nnp_uq.data.store import fingerprint
from nnp_uq.data.structures import read_unlabelled, starting_point, without_momenta
from nnp_uq.data.writing import to_extxyz
from nnp_uq.errors import ReferenceFailed
from nnp_uq.executors.child import Failure
from nnp_uq.files import PathLike, write_text
from nnp_uq.runs.summary import Status
from nnp_uq.workflows.limits import Stop
from nnp_uq.workflows.rounds.exploration import explore, first_plan, plan_from, walkers_of
from nnp_uq.workflows.rounds.record import CampaignSummary, Plan, Record, Round
from nnp_uq.workflows.rounds.settings import LearnSettings
from nnp_uq.workflows.run import Run

log = logging.getLogger(__name__)


class Progress(NamedTuple):
    round: int
    stage: str  # walking, labelling, training or finished
    done: int
    total: int
    result: Round | None = None  # once it is finished


def learn(
    output: PathLike, *, progress: Callable[[Progress], None] | None = None, **settings: Any
) -> CampaignSummary:
    """Run, or resume, the campaign in the folder `output`. `LearnSettings` lists the keywords."""
    return Campaign(output, settings, progress or (lambda _: None)).execute()


class Campaign(Run[LearnSettings, CampaignSummary]):
    loop: Loop
    breadth: Breadth | None = None

    def __init__(
        self, output: PathLike, keywords: Mapping[str, Any], progress: Callable[[Progress], None]
    ) -> None:
        super().__init__("learn", LearnSettings, output, keywords)
        settings, self.progress, self._walking = self.settings, progress, 0.0
        self.frames = [  # Each walker has its own temperature.
            Frame(without_momenta(starting_point(frame.atoms)), origin=frame.origin)
            for path in settings.structures
            for frame in read_unlabelled(path, settings)
        ]
        for frame in self.frames:
            with naming(frame.origin):
                declare(frame.atoms, State(settings.charge, settings.spin))
        self.structures = [frame.atoms for frame in self.frames]

    def _prepare(self) -> None:
        walkers_of(self.frames, self.settings, 0, {})
        self.loop = self.recipe(kelvin=max(self.settings.temperatures)).loop()
        self.reference, self.source = self.loop.reference, self.loop.reference.source
        if self.settings.pressures:
            self.source.caller.check_stress("pressures need")
        self.loop.check(self.frames)
        if self.settings.broad:
            self.breadth = Breadth(self.loop, self.frames, self.settings.varied_cells)

    def _open(self) -> None:
        self.record = Record.read(self.folder.rounds)

    def _progress(self) -> object:
        return self.record.stage

    def _before_reference_call(self) -> None:
        """Each round's batch is cut to the budget instead."""

    def _work(self) -> str:
        self.source.open()
        self.save()
        last_round = 0.0
        while self.record.plan is not None or not (reason := self._reason_to_end()):
            if last_round and last_round > self.limits.seconds_left:
                raise Stop(f"a round takes {last_round:.0f} s, more than is left", "paused")
            begun = time.monotonic()
            self._take_round()
            last_round = time.monotonic() - begun
        if self.breadth and self.record.consolidated < (rows := self.source.index.rows):
            self.progress(Progress(self.record.next_number - 1, "training", 0, 1))
            self.loop.consolidate(Emphasis(), self.limits.check_time)
            self.record.consolidated = rows
        return reason

    @property
    def _is_converged(self) -> bool:
        is_broad = self.breadth is None or self._varied >= self.breadth.count
        return is_broad and self.record.meets(self.settings.tolerance, self.settings.conditions)

    @property
    def _varied(self) -> int:
        """The cells that were asked for."""
        return self.calls["varied"] + sum("varied" in each.info for each in self.record.failures)

    @property
    def _calls_left(self) -> int | None:
        budget = self.settings.max_calls
        return None if budget is None else max(budget - self.reference_calls, 0)

    def _unknown(self) -> list[Atoms]:
        return [atoms for atoms in self.structures if not self.reference.knows(atoms)]

    def _reason_to_end(self) -> str:
        if self._is_converged:
            return "the last rounds' labels were all within the tolerance before they were learned"
        if self._calls_left == 0:
            return f"the budget of {self.settings.max_calls} reference calls is spent"
        if self.record.next_number > self.settings.rounds and not self._unknown():
            return f"the budget of {self.settings.rounds} rounds is spent"
        return ""

    def _take_round(self) -> None:
        record = self.record
        self.reference.verify()
        if self.loop.teacher is not None:
            self.loop.start(self.structures[0])
        if record.plan is None:
            record.plan = self._plan()
            if self.breadth is not None:
                seed = self.settings.seed, record.plan.number, self._varied
                record.plan.structures += self.breadth.batch(self._varied, seed)
            self.save()
        plan = record.plan
        labels = self._label(plan)
        self.progress(Progress(plan.number, "training", 0, 1))
        self.loop.learn()
        failures = [atoms for atoms in record.failures if "varied" not in atoms.info]
        failed = sum(atoms.info["round"] == plan.number for atoms in failures)
        record.rounds.append(Round.of(plan, labels, failed, self.reference_calls))
        record.plan = None
        self.save()
        self.progress(Progress(plan.number, "finished", 1, 1, record.rounds[-1]))

    def _plan(self) -> Plan:
        record, settings = self.record, self.settings
        number = 0 if (unknown := self._unknown()) else record.next_number
        # If this round was tried before, it came to nothing, and the fault may have been mended.
        record.failures = [each for each in record.failures if each.info["round"] != number]
        if unknown:
            return first_plan(unknown, settings, self.reference.scope)
        walkers, begun = walkers_of(self.frames, settings, number, record.ends), time.monotonic()
        progress, executor = partial(self._show, number, "walking"), self.source.caller.executor
        walks = explore(walkers, self.reference.evaluator, executor, settings, progress)
        self._walking += time.monotonic() - begun
        tried = {*self.source.index.geometries, *map(fingerprint, record.failures)}
        plan = plan_from(walks, self.loop, number, settings, tried)
        if not plan.structures:
            causes = "; ".join(plan.stops) or "they do not move"
            raise Stop(f"the walkers found nothing new to label: {causes}")
        record.ends |= {name: walk.end for name, walk in walks.items() if walk.end is not None}
        return plan

    def _label(self, plan: Plan) -> list[Label]:
        record, known = self.record, self.source.index.geometries
        failed = set(map(fingerprint, record.failures))
        stored = [atoms for atoms in plan.structures if fingerprint(atoms) in known]
        new = [atoms for atoms in plan.structures if fingerprint(atoms) not in known | failed]
        structures = [*stored, *new[: self._calls_left]]
        queries = [self._query(atoms, plan.number) for atoms in structures]
        labels, absurd, is_cut_short = [], None, False
        for done, (index, result) in enumerate(self.source.label(queries), start=1):
            if not isinstance(result, Failure):
                labels.append(result)
            elif self.source.caller.is_out_of_time:
                is_cut_short = True
            else:
                log.warning("A label of round %d failed: %s", plan.number, result.cause)
                record.failures.append(atoms := structures[index].copy())
                atoms.info.update(round=plan.number, cause=result.cause)
                if isinstance(result, Absurd) and "varied" not in atoms.info:
                    absurd = result
                self.save()
            self._show(plan.number, "labelling", done, len(structures))
        if absurd is not None:
            raise ReferenceFailed(absurd.cause)
        if is_cut_short:
            raise Stop("the time is up", "paused")
        own = [atoms for atoms in record.failures if atoms.info["round"] == plan.number]
        is_repeated = any(each.number == plan.number for each in record.rounds)
        if own and len(labels) == (len(stored) if is_repeated else 0):
            record.plan = None
            cause = Counter(atoms.info["cause"] for atoms in own).most_common(1)[0][0]
            raise ReferenceFailed(f"all {len(own)} labels of round {plan.number} failed: {cause}")
        return labels

    def _query(self, atoms: Atoms, number: int) -> Query:
        purpose: Purpose = "varied" if "varied" in atoms.info else "selected" if number else "start"
        return self.reference.with_forecast(
            Query(atoms, purpose, round=number, region=Region.read_from(atoms))
        )

    def _show(self, number: int, stage: str, done: int, total: int) -> None:
        self.progress(Progress(number, stage, done, total))

    def _seconds(self) -> dict[str, float]:
        return super()._seconds() | {"walking": self._walking}

    def _keep(self) -> None:
        record, folder = self.record, self.folder
        record.write(folder.rounds)
        if record.failures:
            write_text(folder.failed, "".join(to_extxyz(atoms, {}) for atoms in record.failures))
        else:
            folder.failed.unlink(missing_ok=True)

    def _summary(self, status: Status, reason: str, seconds: dict[str, float]) -> CampaignSummary:
        return CampaignSummary(
            status,
            reason,
            self._is_converged,
            self.settings.tolerance,
            self.reference_calls,
            seconds,
            list(self.record.rounds),
            dict(self.calls),
            self.folder.teacher_calls(),
        )
