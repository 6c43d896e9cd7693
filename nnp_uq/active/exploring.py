"""A teacher's exploration, which gives the base all that a run will meet before the run begins."""

from collections.abc import Sequence
from itertools import chain, islice

from ase import Atoms

from nnp_uq.active.teacher import Teacher
from nnp_uq.active.trial_run import Forces, trial_run
from nnp_uq.active.update import TRIALS_KEPT
from nnp_uq.data.structures import without_momenta

_ROOM_TEMPERATURE = 300.0
# A short exploration has to reach what a long run will, and its forces need only be plausible.
_ROUGH_TOLERANCE = 1.5
# The steps after each of which the base learns a batch, and the factor on the run's temperature.
_WARM, _HOT = ((1200, 1.25), (2400, 1.25)), (6000, 1.6)
_INTERVAL = 12
_BATCH_ATOMS = 1500
# A box holds many regions, and needs fewer steps in proportion: but this share, to warm up.
_LEAST_SHARE = 0.1


def explored(teacher: Teacher, start: Atoms, forces: Forces) -> list[Atoms]:
    """Frames of a warm run on the base, which learns many of them and of a hotter one.

    The hotter may melt or fall apart, which is no concern of the reference's.
    """
    kelvin = teacher.kelvin or start.get_temperature() or _ROOM_TEMPERATURE
    assert teacher.learner.settings is not None
    size = teacher.scope.of(start).label_size(start)
    share = max(size / len(start), _LEAST_SHARE)
    most = min(_BATCH_ATOMS // size, teacher.learner.settings.replay_frames // 4)
    atoms, stretches = without_momenta(start), list[list[Atoms]]()
    teacher.policy.aim_at(_ROUGH_TOLERANCE)  # until it is next consulted
    with teacher.forgiven():
        for length, factor in (*_WARM, _HOT):
            stretches.append(frames := [])
            run = trial_run(atoms, factor * kelvin, [teacher.learner.seed, length], forces)
            for atoms in islice(run, _INTERVAL, round(share * length) + 1, _INTERVAL):
                frames.append(without_momenta(atoms))
            _teach(teacher, frames[::2], most)
        # A batch is scored before it is learned. These say how good the base has become by it.
        _teach(teacher, [*chain(*stretches)][1::2], TRIALS_KEPT)
    return [*chain(*stretches[: len(_WARM)])]


def _teach(teacher: Teacher, frames: Sequence[Atoms], count: int) -> None:
    if frames:
        scope, seed = teacher.scope.of(frames[0]), teacher.learner.seed + teacher.source.index.rows
        teacher.cover(scope.explored(frames, max(count, 1), seed), "explored")
