"""The checks that a run on regions could have drawn, and how often they hold the truth."""

import json
from dataclasses import asdict, replace
from types import SimpleNamespace

import numpy as np

from nnp_uq.active.checks import CHECKS_OF_REGIONS, needs_half
from nnp_uq.active.policy import Decision
from nnp_uq.data.records import Miss, Query
from nnp_uq.reference.asking import ask
from nnp_uq.reference.naming import Reference
from nnp_uq.runs.tally import Audit, Check, Tally
from nnp_uq.uncertainty.tolerance import DEFAULT_TOLERANCE
from nnp_uq.workflows.md import MDRun

PER_STRETCH, DRAWS = 6, 400


class PooledRun(MDRun):
    """Beside its own checks it makes six times as many, of which the run hears nothing."""

    def __init__(self, folder, settings):
        super().__init__(folder, settings, self._check)
        self._period = self.settings.steps // (PER_STRETCH * CHECKS_OF_REGIONS)
        method = Reference.parse(self.settings.reference.model_dump()).build()
        self._source = SimpleNamespace(
            label_one=lambda query: ask(method, query.atoms),
            caller=SimpleNamespace(is_out_of_time=False),
        )

    def _check(self, record):
        if self.settings.spot_checks == 0 or record.step % self._period != self._period // 2:
            return
        fidelity, atoms = self.loop.reference, self.atoms.copy()
        queries_for = fidelity.scope.hand_off(atoms, record.step)
        asked = queries_for(Decision("spot", 0, 1), fidelity.predict(atoms), fidelity.evaluator)
        query = fidelity.with_forecast(asked.queries[0])
        query = fidelity.scope.paired(query, Query(atoms), fidelity.evaluator, self._source)
        miss = Miss.of(query, self._source.label_one(query).frame)
        check = replace(Check.of(miss, len(query.atoms), record.step), chance=query.chance)
        with (self.folder.path / "pool.jsonl").open("a") as file:
            print(json.dumps(asdict(check)), file=file)


def coverage(folder, truth):
    lines = (folder / "pool.jsonl").read_text().splitlines()
    pool = list({each.row: each for each in (Check.parse(json.loads(t)) for t in lines)}.values())
    stretches = np.array_split(np.arange(len(pool)), CHECKS_OF_REGIONS)
    random, held = np.random.default_rng(0), 0
    for _ in range(DRAWS):
        checks = []
        for check in (pool[random.choice(each)] for each in stretches):
            is_paired = needs_half(len(checks), sum(each.cut is not None for each in checks))
            checks.append(check if is_paired else replace(check, cut=None))
        stated = Tally(checks=checks, per_atom=True).accuracy(DEFAULT_TOLERANCE, Audit(), ())
        low, high = stated.force_rmse_interval
        held += low <= truth <= high
    return held / DRAWS
