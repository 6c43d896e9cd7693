"""Which regions of a box are worth a label, and when labels have stopped helping."""

from collections.abc import Generator, Iterator, Sequence
from itertools import islice

import numpy as np
from ase import Atoms

from nnp_uq.active.ranking import ranked
from nnp_uq.active.regions.cutter import Cut, Cutter
from nnp_uq.active.regions.shaking import shaken
from nnp_uq.active.regions.trust import STRAYING, labelling_limit
from nnp_uq.backends.evaluator import Evaluator
from nnp_uq.data.constraints import free_atoms
from nnp_uq.data.frames import Frame
from nnp_uq.data.records import Purpose
from nnp_uq.errors import RegionFailed

_CANDIDATES, _BATCH = 5, 3  # regions that are cut at a time, and that are labelled of them
# After the first, a region must still be this far past the threshold once those before are learned.
_URGENT = 2.0
# Within so many rounds, the uncertainty that is past the threshold must fall to this share.
# They outnumber the trials that calibrate it: one surprise raises it for as long as that counts.
_ROUNDS, _PROGRESS = 25, 0.9
# With less than this share of an atom's variance in its own cluster, the rest comes from beyond.
_TEACHABLE = 0.5
_CROWDED = 10  # steps since the last hand-off


def uncertain_regions(
    cutter: Cutter, box: Atoms, epistemic: np.ndarray, evaluator: Evaluator | None
) -> Iterator[Cut]:
    """Around the most uncertain atom that is in no earlier region's core, and so on."""
    left = np.where(free_atoms(box), np.nan_to_num(epistemic, nan=np.inf), 0)

    def centres() -> Iterator[int]:
        while left.any():
            yield int(left.argmax())

    for atoms, region in cutter.around(box, centres(), evaluator):
        left[region.box_atoms[region.core]] = 0
        yield atoms, region


def ranked_regions(
    cutter: Cutter, evaluator: Evaluator, frames: Sequence[Frame], count: int
) -> Generator[tuple[Atoms, int, float]]:
    """Of a pool, best first: each with its frame's index, and the uncertainty left to it."""
    cutter.samples(frames[0].atoms)
    uncertainties = [each.epistemic for each in evaluator.predict_frames(frames)]
    order = np.argsort([-each.max() for each in uncertainties], kind="stable")[: 3 * count].tolist()
    cuts = [
        (index, *cut)
        for index in order
        for cut in islice(
            uncertain_regions(cutter, frames[index].atoms, uncertainties[index], evaluator),
            -(-3 * count // len(order)),
        )
    ]
    for place, left in _ranked(evaluator, [cut[1:] for cut in cuts]):
        index, atoms, region = cuts[place]
        yield region.written_on(atoms), index, left


def _ranked(evaluator: Evaluator, cuts: Sequence[Cut]) -> Iterator[tuple[int, float]]:
    """By the uncertainty that their cores have by themselves: only that can a label lower."""
    masks = [region.core & free_atoms(atoms) for atoms, region in cuts]
    return ranked(evaluator, [Frame(atoms) for atoms, _ in cuts], masks)


class Search:
    """For the regions that settle one step."""

    def __init__(self, cutter: Cutter, box: Atoms) -> None:
        self._cutter, self._box, self._tries = cutter, box, np.zeros(len(box), int)
        self._lowest, self._idle_rounds = np.full(len(box), np.inf), 0  # uncertainties so far
        self._is_passed = np.zeros(len(box), bool)

    def next(
        self, epistemic: np.ndarray, threshold: float, evaluator: Evaluator, wait: int
    ) -> tuple[list[tuple[Cut, Purpose]], list[Cut]]:
        """Those to label, and those to pass. `wait` counts the steps since the last hand-off."""
        free = free_atoms(self._box)
        limit = labelling_limit(epistemic[free], threshold)
        excessive = np.where((epistemic <= limit) | ~free, 0, epistemic)
        may_pass = (epistemic <= STRAYING * threshold) & (limit == threshold)
        excessive[self._is_passed & may_pass] = 0
        self._check_progress(np.where(free, epistemic, 0), limit)
        # Another atom of its kind teaches more than the same one again.
        regions = uncertain_regions(
            self._cutter, self._box, excessive / (1 + self._tries), evaluator
        )
        cuts = list(islice(regions, _CANDIDATES))
        if passed := [
            (atoms, region)
            for atoms, region in cuts
            if may_pass[centre := region.box_atoms[0]]
            and not atoms.pbc.any()
            and evaluator.predict_known(atoms).epistemic[0] ** 2
            < _TEACHABLE * epistemic[centre] ** 2
        ]:
            for _, region in passed:
                self._is_passed[region.box_atoms[region.core]] = True
            return [], passed
        if len(cuts) > 1 and evaluator.model.knows(self._box.numbers):
            picks = list(islice(_ranked(evaluator, cuts), _BATCH))
            urgent = [index for index, left in picks[1:] if left > _URGENT * limit]
            cuts = [cuts[index] for index in (picks[0][0], *urgent)]
        chosen: list[tuple[Cut, Purpose]] = []
        for atoms, region in cuts[:_BATCH]:
            tries = int(self._tries[centre := int(region.box_atoms[0])])
            if not tries:
                chosen.append(((atoms, region), "handoff"))
            if tries or (wait < _CROWDED and atoms.pbc.any() and not self._tries.any()):
                chosen.append(((shaken(atoms, [centre, tries, wait]), region), "rattled"))
            self._tries[centre] += 1
        return chosen, []

    def _check_progress(self, epistemic: np.ndarray, limit: float) -> None:
        """The limit moves with each label's score, so both rounds are held to the latest."""
        excess, least = (np.clip(each - limit, 0, None) for each in (epistemic, self._lowest))
        if excess.sum() < _PROGRESS * least.sum():
            self._lowest, self._idle_rounds = epistemic, 0
            return
        self._idle_rounds += 1
        if self._idle_rounds < _ROUNDS:
            return
        worst = [i for i in np.argsort(-excess)[:5] if excess[i]]
        atoms = ", ".join(f"{index} ({self._box.symbols[index]})" for index in worst)
        raise RegionFailed(
            f"labels do not lower the uncertainty of atoms {atoms}: after {self._tries.sum()} "
            f"regions it is up to {epistemic.max():.3g} eV/Å, and must fall to "
            f"{limit:.3g}. Regions of {self._cutter.most} atoms do not hold what is strange "
            "there: resume with more region_atoms, or a larger tolerance"
        )
