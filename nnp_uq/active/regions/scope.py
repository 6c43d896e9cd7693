"""The scope of a box that is too large for the reference. No region's force is ever used."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import cycle, islice

import numpy as np
from ase import Atoms
from ase.calculators.calculator import BaseCalculator

from nnp_uq.active.checks import drawn_atom, lot
from nnp_uq.active.first_labels import MAX_RATTLES, rattled
from nnp_uq.active.policy import Decision
from nnp_uq.active.regions.choosing import Search, ranked_regions
from nnp_uq.active.regions.cutter import Cutter, RegionSettings
from nnp_uq.active.regions.matter import Matter
from nnp_uq.active.regions.trust import uncertainty_of_box
from nnp_uq.active.scope import Asked, HandOff, Scope, Whole
from nnp_uq.active.source import Source
from nnp_uq.backends.evaluator import Evaluator
from nnp_uq.backends.prediction import Prediction
from nnp_uq.data.constraints import free_atoms
from nnp_uq.data.frames import Frame, naming
from nnp_uq.data.records import Forecast, Half, Purpose, Query
from nnp_uq.data.rows import fingerprint
from nnp_uq.errors import InputError, ReferenceFailed, RegionFailed
from nnp_uq.reference.programs.assembly import Assembly

log = logging.getLogger(__name__)


def scope_for(settings: RegionSettings) -> Scope:
    return Whole() if (cutter := settings.cutter()) is None else Regions(cutter)


class Regions:
    is_whole = False
    teachers_share = 0.8  # Labels lower the uncertainty of a box's bulk only slowly.

    def __init__(self, cutter: Cutter) -> None:
        self._cutter, self._has_warned = cutter, False

    def of(self, atoms: Atoms) -> Scope:
        return self if self._cutter.is_needed_for(atoms) else Whole()

    def for_teacher(self) -> Scope:
        return _Doubled(self._cutter)

    def label_size(self, atoms: Atoms) -> int:
        return self._cutter.most

    def shown(self, frame: Frame, method: BaseCalculator) -> list[Frame]:
        needs_cell = any(program.needs_cell for program in Assembly.of(method).summands())
        with naming(frame.origin):
            samples = self._cutter.samples(frame.atoms, needs_cell)
        return [Frame(part, origin=frame.origin) for part, _ in samples]

    def uncertainty(
        self, epistemic: np.ndarray, atoms: Atoms, learned: Sequence[Query] = ()
    ) -> float:
        free, is_learned = free_atoms(atoms), np.zeros(len(atoms), bool)
        for region in (each.region for each in learned if each.region and not each.is_shaken):
            is_learned[region.box_atoms[region.core]] = True
        return uncertainty_of_box(epistemic[free], is_learned[free]) if free.any() else 0.0

    def rattled(self, atoms: Atoms, seed: int) -> Iterator[Query]:
        cuts = self._cutter.around(atoms, _centres(atoms, seed), None)
        for attempt, (part, region) in enumerate(islice(cuts, MAX_RATTLES)):
            yield Query(rattled(part, seed, attempt), "rattled", region=region)

    def explored(self, frames: Sequence[Atoms], count: int, seed: int) -> list[Query]:
        if not frames:
            return []
        places = np.linspace(0, len(frames) - 1, count).round().astype(int)
        centres = _centres(frames[0], seed)
        cuts = (next(self._cutter.around(frames[place], centres, None)) for place in places)
        return [Query(part, "explored", region=region) for part, region in cuts]

    def hand_off(self, atoms: Atoms, step: int) -> HandOff:
        search = Search(self._cutter, atoms)

        def queries(
            decision: Decision, prediction: Prediction | None, evaluator: Evaluator
        ) -> Asked:
            if decision.purpose == "spot":
                assert prediction is not None
                own_lot = lot(fingerprint(atoms))
                centre, favour = drawn_atom(prediction.epistemic, free_atoms(atoms), own_lot)
                ((part, region),) = self._cutter.around(atoms, iter([centre]), evaluator)
                drawn = decision._replace(chance=favour * (decision.chance or 0))
                return Asked([drawn.query(part, step, region)])
            model = evaluator.model
            is_new = ~np.isin(atoms.numbers, model.elements)
            epistemic = prediction.epistemic if prediction else np.where(is_new, np.inf, 0)
            limit = decision.threshold * model.calibration.is_established
            cuts, passed = search.next(epistemic, limit, evaluator, decision.wait or 0)
            return Asked(
                [
                    decision._replace(purpose=why).query(part, step, own)
                    for (part, own), why in cuts
                ],
                [decision.query(part, step, region) for part, region in passed],
            )

        return queries

    def picks(self, evaluator: Evaluator, pool: Sequence[Frame], count: int) -> list[Atoms]:
        regions = ranked_regions(self._cutter, evaluator, pool, count)
        return [atoms for atoms, _, _ in islice(regions, count)]

    def audited(self, saved: Query, atom: int, evaluator: Evaluator | None) -> Query:
        assert evaluator is not None
        ((part, region),) = self._cutter.around(saved.atoms, iter([atom]), evaluator)
        return _with_forecast(replace(saved, atoms=part, region=region), saved, evaluator)

    def paired(self, check: Query, box: Query, evaluator: Evaluator, source: Source) -> Query:
        assert check.region is not None
        whole, centre = check.region.box_atoms, int(check.region.box_atoms[0])
        try:
            ((part, region),) = self._cutter.scaled(0.5).around(
                box.atoms, iter([centre]), evaluator
            )
            purpose: Purpose = "audit" if check.purpose == "audit" else "half"
            half = _with_forecast(Query(part, purpose, check.step, region=region), box, evaluator)
            truth = source.label_one(half).frame.forces
        except (InputError, ReferenceFailed, RegionFailed) as error:
            if not (self._has_warned or source.caller.is_out_of_time):
                log.warning("A region of half the size cannot be checked: %s", error)
                self._has_warned = True
            return check
        is_shared = (whole[:, None] == region.box_atoms) & check.judged[:, None] & half.judged
        own, theirs = np.nonzero(is_shared)
        assert half.forecast is not None and half.forecast.forces is not None
        errors, doublings = (half.forecast.forces - truth)[theirs], 1.0
        if not part.pbc.any():  # The network meets a vacuum where, in the box, it sees on.
            reach = evaluator.model.shape.reach
            distances = np.linalg.norm(Matter(box.atoms).around(centre, reach).positions, axis=1)
            doublings = max(math.log2(np.sum(distances < reach) / len(whole)), 1)
        found = Half(own, errors, self._cutter.most, doublings)
        return replace(check, half=found) if len(own) else check


class _Doubled(Regions):
    """The base has to learn how the box acts from afar. The correction sees half as far."""

    def of(self, atoms: Atoms) -> Scope:
        # Made anew, since the kind of region is only chosen once the reference has been checked.
        doubled = self._cutter.scaled(2)
        return Regions(doubled if doubled.is_needed_for(atoms) else self._cutter).of(atoms)


def _centres(atoms: Atoms, seed: int) -> Iterator[int]:
    """Random atoms, going round the elements."""
    random = np.random.default_rng(seed)
    for number in cycle(np.unique(atoms.numbers)):
        yield int(random.choice(np.flatnonzero(atoms.numbers == number)))


def _with_forecast(query: Query, box: Query, evaluator: Evaluator) -> Query:
    """Where the box's forces are on record: those, changed as the model says that the cut does."""
    forecast, used = evaluator.predict_known(query.atoms).forecast, box.forecast
    if used is not None and query.region is not None:
        own, now = query.region.box_atoms, evaluator.predict_known(box.atoms).forces
        forces = forecast.forces + (used.forces - now)[own]
        forecast = Forecast(used.epistemic[own], used.aleatoric[own], forecast.energy, forces)
    return replace(query, forecast=forecast)
