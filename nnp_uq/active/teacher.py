"""A cheap method beside the reference. A base learns it, in a loop and a store of its own."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np
from ase import Atoms

from nnp_uq.active.first_labels import walk
from nnp_uq.active.policy import Policy
from nnp_uq.data.frames import Frame
from nnp_uq.data.records import Label, Query
from nnp_uq.errors import InputError, ReferenceFailed, RegionFailed

if TYPE_CHECKING:
    from nnp_uq.active.loop import Loop
    from nnp_uq.model.model import Model

log = logging.getLogger(__name__)

# Before the reference is asked, the base's uncertainty goes under this share of the threshold.
# Labels lower that of a box's bulk only slowly.
_SHARE, _SHARE_IN_BOX = 0.5, 0.8
# A teacher is of use if its forces miss the reference's by less than this share of their size.
_USEFUL = 0.7
_ROOM_TEMPERATURE = 300.0
# A short exploration has to reach what a long run will, and its forces need only be plausible.
_HOTTER, _ROUGH_TOLERANCE = 1.6, 0.6


class Teacher:
    def __init__(self, loop: "Loop", kelvin: float | None) -> None:
        self.loop, self._kelvin = loop, kelvin
        self._has_failed = False

    @property
    def base(self) -> "Model | None":
        return self.loop.model

    def consult(
        self, atoms: Atoms, number: int, epistemic: np.ndarray, policy: Policy, is_doubted: bool
    ) -> None:
        """Label and learn, if the base's `epistemic` is too high, or is much of a doubt."""
        own, doubt = self.loop.policy, self.loop.doubt(epistemic, atoms)
        assert own is not None
        own.follow(policy)
        share = _SHARE_IN_BOX if self.loop.is_box(atoms) else _SHARE
        ceiling = share * policy.threshold if is_doubted else math.inf
        if own.decide(number, doubt, 1.0, ceiling).purpose is not None:
            with self._forgiven():
                self.loop.step(atoms, number, ceiling=ceiling)

    def cover(self, queries: Sequence[Query]) -> None:
        """Have the base learn these, so that it errs there by the teacher's error alone."""
        with self._forgiven():
            self.loop.start(queries[0].atoms)
            own = [self.loop.query(each.atoms, "given", region=each.region) for each in queries]
            results = [result for _, result in self.loop.label(own)]
            self.loop.learn()
            for result in results:
                if not isinstance(result, Label):
                    raise ReferenceFailed(result.cause)

    def why_useless(self, probes: Sequence[Label]) -> str | None:
        """By the reference's forces on a rattled structure, or by their change between two.

        Near a minimum the forces themselves say little: each method's lies elsewhere.
        """
        queries = [Query(each.query.atoms, "rattled", region=each.query.region) for each in probes]
        try:
            self.loop.check([Frame(query.atoms, origin="") for query in queries])
            self.loop.open()
            own = [self.loop.label_one(query) for query in queries]
        except (InputError, ReferenceFailed) as error:
            return str(error)
        truth, guess = (
            np.diff(np.array([each.frame.forces for each in labels]), len(labels) - 1, axis=0)
            for labels in (probes, own)
        )
        share = np.linalg.norm(truth - guess) / (np.linalg.norm(truth) + 1e-12)
        if share < _USEFUL:
            return None
        return f"its forces miss the reference's by {share:.0%} of their size"

    def explore(self, start: Atoms, count: int, seed: int) -> list[Atoms]:
        """The most unlike structures of a short run on the base, which learns as it goes."""
        from nnp_uq.active.ranking import ranked

        def forces_on(atoms: Atoms) -> np.ndarray:
            _, prediction, label, _ = self.loop.step(atoms, 0)
            return np.asarray((label.frame if label else prediction).forces)

        frames: list[Frame] = []
        kelvin = self._kelvin or start.get_temperature() or _ROOM_TEMPERATURE
        assert self.loop.policy is not None
        self.loop.policy.aim_at(_ROUGH_TOLERANCE)  # until it is next consulted
        with self._forgiven():
            for atoms in walk(start, _HOTTER * kelvin, seed, forces_on):
                frames.append(Frame(atoms))
        if not frames:
            return []
        picks = islice(ranked(self.loop.evaluator, frames), count)
        return [frames[index].atoms for index, _ in picks]

    @contextmanager
    def _forgiven(self) -> Iterator[None]:
        try:
            yield
        except (InputError, ReferenceFailed, RegionFailed) as error:
            if not self._has_failed:
                log.warning("Where the teacher fails, the reference alone is asked: %s", error)
            self._has_failed = True
