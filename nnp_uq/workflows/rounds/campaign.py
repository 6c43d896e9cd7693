"""Taking a campaign's rounds, and keeping its folder such that it can be killed at any moment."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from typing import NamedTuple

from ase import Atoms

from nnp_uq.active.loop import Loop
from nnp_uq.active.vetting import Absurd
from nnp_uq.data.frames import Frame
from nnp_uq.data.records import Label, Purpose, Query, Region
from nnp_uq.data.store import fingerprint
from nnp_uq.data.writing import to_extxyz
from nnp_uq.errors import ReferenceFailed
from nnp_uq.executors.child import Failure
from nnp_uq.files import write_text
from nnp_uq.runs.folder import RunFolder
from nnp_uq.runs.summary import Status
from nnp_uq.workflows.limits import Stop, deadline
from nnp_uq.workflows.rounds.exploration import explore, first_plan, plan_from, walkers_of
from nnp_uq.workflows.rounds.record import CampaignSummary, Plan, Record, Round
from nnp_uq.workflows.rounds.settings import LearnSettings

log = logging.getLogger(__name__)


class Progress(NamedTuple):
    round: int
    stage: str  # walking, labelling, training or finished
    done: int
    total: int
    result: Round | None = None  # once it is finished


class Campaign:
    def __init__(
        self,
        settings: LearnSettings,
        folder: RunFolder,
        structures: Sequence[Frame],
        loop: Loop,
        progress: Callable[[Progress], None],
        started: float,
    ) -> None:
        self.settings, self.folder, self.structures = settings, folder, structures
        self.loop, self.progress, self.started = loop, progress, started
        loop.caller.deadline = deadline(started, settings.minutes)
        self.record = Record.read(folder.rounds)
        self.seconds: dict[str, float] = dict.fromkeys(
            ("total", "walking", "reference", "training"), 0.0
        )
        self.seconds |= folder.read_summary().get("seconds", {})

    def run(self) -> CampaignSummary:
        last_round, end = 0.0, self.loop.caller.deadline
        first = self.record.stage
        try:
            self._save("running", "")
            while self.record.plan is not None or not (reason := self._reason_to_end()):
                if last_round and time.monotonic() + last_round > end:
                    raise Stop(f"a round takes {last_round:.0f} s, more than is left", "paused")
                begun = time.monotonic()
                self._take_round()
                last_round = time.monotonic() - begun
        except Stop as stop:
            is_stuck = not self.loop.calls and self.record.stage == first
            if stop.status == "paused" and is_stuck:  # A job would requeue itself for ever.
                return self._save("stopped", f"{stop}, and nothing was done: allow more time")
            return self._save(stop.status, str(stop))
        except KeyboardInterrupt:
            self._save("interrupted", "repeat the command to resume")
            raise
        except Exception as error:
            self._save("failed", str(error))
            raise
        return self._save("finished", reason)

    @property
    def _is_converged(self) -> bool:
        return self.record.meets(self.settings.tolerance, self.settings.conditions)

    @property
    def _calls_left(self) -> int | None:
        budget = self.settings.max_calls
        return None if budget is None else max(budget - self.loop.ledger.calls.total(), 0)

    def _unknown(self) -> list[Atoms]:
        return [frame.atoms for frame in self.structures if not self.loop.knows(frame.atoms)]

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
        with self._timing("reference"):
            self.loop.verify()
            if self.loop.teacher is not None:
                self.loop.start(self.structures[0].atoms)
        if record.plan is None:
            record.plan = self._plan()
            self._save("running", "")
        plan = record.plan
        with self._timing("reference"):
            labels = self._label(plan)
        self.progress(Progress(plan.number, "training", 0, 1))
        with self._timing("training"):
            self.loop.learn()
        failed = sum(atoms.info["round"] == plan.number for atoms in record.failures)
        record.rounds.append(Round.of(plan, labels, failed, self.loop.ledger.calls.total()))
        record.plan = None
        self._save("running", "")
        self.progress(Progress(plan.number, "finished", 1, 1, record.rounds[-1]))

    def _plan(self) -> Plan:
        record, settings = self.record, self.settings
        number = 0 if (unknown := self._unknown()) else record.next_number
        # If this round was tried before, it came to nothing, and the fault may have been mended.
        record.failures = [each for each in record.failures if each.info["round"] != number]
        if unknown:
            return first_plan(unknown, settings, self.loop.cutter)
        evaluator = self.loop.evaluator
        walkers = walkers_of(self.structures, settings, number, record.ends)
        with self._timing("walking"):
            progress = partial(self._show, number, "walking")
            walks = explore(walkers, evaluator, self.loop.caller.executor, settings, progress)
            tried = {*self.loop.ledger.geometries, *map(fingerprint, record.failures)}
            plan = plan_from(walks, self.loop, number, settings, tried)
        if not plan.structures:
            causes = "; ".join(plan.stops) or "they do not move"
            raise Stop(f"the walkers found nothing new to label: {causes}")
        record.ends |= {name: walk.end for name, walk in walks.items() if walk.end is not None}
        return plan

    def _label(self, plan: Plan) -> list[Label]:
        record, known = self.record, self.loop.ledger.geometries
        failed = set(map(fingerprint, record.failures))
        stored = [atoms for atoms in plan.structures if fingerprint(atoms) in known]
        new = [atoms for atoms in plan.structures if fingerprint(atoms) not in known | failed]
        structures = [*stored, *new[: self._calls_left]]
        queries = [self._query(atoms, plan.number) for atoms in structures]
        labels, absurd, is_cut_short = [], None, False
        for done, (index, result) in enumerate(self.loop.label(queries), start=1):
            if not isinstance(result, Failure):
                labels.append(result)
            elif self.loop.caller.is_out_of_time:
                is_cut_short = True
            else:
                log.warning("A label of round %d failed: %s", plan.number, result.cause)
                record.failures.append(atoms := structures[index].copy())
                atoms.info.update(round=plan.number, cause=result.cause)
                absurd = result if isinstance(result, Absurd) else absurd
                self._save("running", "")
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
        purpose: Purpose = "selected" if number else "start"
        return self.loop.query(atoms, purpose, Region.read_from(atoms), round=number)

    def _show(self, number: int, stage: str, done: int, total: int) -> None:
        self.progress(Progress(number, stage, done, total))

    @contextmanager
    def _timing(self, part: str) -> Iterator[None]:
        started = time.monotonic()
        try:
            yield
        finally:
            self.seconds[part] += time.monotonic() - started

    def _save(self, status: Status, reason: str) -> CampaignSummary:
        record, folder = self.record, self.folder
        record.write(folder.rounds)
        if record.failures:
            write_text(folder.failed, "".join(to_extxyz(atoms, {}) for atoms in record.failures))
        else:
            folder.failed.unlink(missing_ok=True)
        seconds = self.seconds | {"total": self.seconds["total"] + time.monotonic() - self.started}
        summary = CampaignSummary(
            status,
            reason,
            self._is_converged,
            self.settings.tolerance,
            self.loop.ledger.calls.total(),
            {name: round(value, 3) for name, value in seconds.items()},
            list(record.rounds),
            dict(self.loop.ledger.calls),
            folder.teacher_calls(),
        )
        folder.write_summary(asdict(summary))
        return summary
