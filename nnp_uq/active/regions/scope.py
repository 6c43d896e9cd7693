"""The scope of a box that is too large for the reference. No region's force is ever used."""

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
from nnp_uq.active.regions.trust import uncertainty_of_box
from nnp_uq.active.scope import HandOff, Scope, Whole
from nnp_uq.backends.evaluator import Evaluator
from nnp_uq.backends.prediction import Prediction
from nnp_uq.data.constraints import free_atoms
from nnp_uq.data.frames import Frame, naming
from nnp_uq.data.records import Forecast, Query
from nnp_uq.data.rows import fingerprint
from nnp_uq.reference.programs.assembly import Assembly


def scope_for(settings: RegionSettings) -> Scope:
    return Whole() if (cutter := settings.cutter()) is None else Regions(cutter)


class Regions:
    is_whole = False
    teachers_share = 0.8  # Labels lower the uncertainty of a box's bulk only slowly.

    def __init__(self, cutter: Cutter) -> None:
        self._cutter = cutter

    def of(self, atoms: Atoms) -> Scope:
        return self if self._cutter.is_needed_for(atoms) else Whole()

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
        """The regions' centres go round the elements."""
        random, turns = np.random.default_rng(seed), cycle(np.unique(atoms.numbers))
        centres = (int(random.choice(np.flatnonzero(atoms.numbers == z))) for z in turns)
        cuts = self._cutter.around(atoms, centres, None)
        for attempt, (part, region) in enumerate(islice(cuts, MAX_RATTLES)):
            yield Query(rattled(part, seed, attempt), "rattled", region=region)

    def hand_off(self, atoms: Atoms, step: int) -> HandOff:
        search = Search(self._cutter, atoms)

        def queries(
            decision: Decision, prediction: Prediction | None, evaluator: Evaluator
        ) -> list[Query]:
            if decision.purpose == "spot":
                assert prediction is not None
                own_lot = lot(fingerprint(atoms))
                centre, favour = drawn_atom(prediction.epistemic, free_atoms(atoms), own_lot)
                ((part, region),) = self._cutter.around(atoms, iter([centre]), evaluator)
                drawn = decision._replace(chance=favour * (decision.chance or 0))
                return [drawn.query(part, step, region)]
            model = evaluator.model
            is_new = ~np.isin(atoms.numbers, model.elements)
            epistemic = prediction.epistemic if prediction else np.where(is_new, np.inf, 0)
            limit = decision.threshold * model.calibration.is_established
            cuts = search.next(epistemic, limit, evaluator, decision.wait or 0)
            return [
                decision._replace(purpose=purpose).query(part, step, region)
                for (part, region), purpose in cuts
            ]

        return queries

    def picks(self, evaluator: Evaluator, pool: Sequence[Frame], count: int) -> list[Atoms]:
        regions = ranked_regions(self._cutter, evaluator, pool, count)
        return [atoms for atoms, _, _ in islice(regions, count)]

    def audited(self, saved: Query, atom: int, evaluator: Evaluator | None) -> Query:
        """The forces are those that the box had. Only the energy is the region's own."""
        ((part, region),) = self._cutter.around(saved.atoms, iter([atom]), None)
        used, own = saved.forecast, region.box_atoms
        assert evaluator is not None and used is not None and used.forces is not None
        energy = evaluator.predict_known(part).energy
        forecast = Forecast(used.epistemic[own], used.aleatoric[own], energy, used.forces[own])
        return replace(saved, atoms=part, forecast=forecast, region=region)
