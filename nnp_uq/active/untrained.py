"""The model with which a run from nothing begins."""

from collections.abc import Sequence

from nnp_uq.active.settings import LearningSettings
from nnp_uq.backends.evaluator import Evaluator
from nnp_uq.backends.programs import BackendName
from nnp_uq.data.frames import Frame, elements_of
from nnp_uq.data.level import Level
from nnp_uq.model.architecture import PRESETS
from nnp_uq.model.coulomb import LongRange
from nnp_uq.model.estimators import CountedEvidence
from nnp_uq.model.model import Model
from nnp_uq.model.offsets import Offsets
from nnp_uq.training.long_range import with_coulomb
from nnp_uq.training.preparation import with_fitted_offsets
from nnp_uq.training.scoring import for_elements
from nnp_uq.training.trainer import new_correction, new_potential


def untrained_model(
    frames: Sequence[Frame],
    settings: LearningSettings,
    level: Level,
    long_range: LongRange,
    seed: int,
    start: Model | None,
    is_taught: bool,
    backend: BackendName,
    device: str,
) -> Model:
    """`start` is a taught model's base. Of any other, only the networks' weights are taken."""
    elements, base = elements_of(frames), start if is_taught else None
    if start is not None and base is None:
        members = start.members
    else:
        members = [new_potential(PRESETS[settings.preset], frames, seed)]
        if base is not None:
            residuals = Evaluator(base, backend, device).residuals(frames)
            members = [new_correction(base.members[0], residuals, seed)]
        assert isinstance(members[0].estimator, CountedEvidence)
        members[0].estimator.guess_head()
    members = [for_elements(member, elements) for member in members]
    model = Model(members, elements, Offsets(), level=level, base=base, long_range=long_range)
    model = with_coulomb(model, frames)
    return with_fitted_offsets(model, frames, start is not base, backend, device)
