"""A learned term of a model: networks, with all that their energies and uncertainties need."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from nnp_uq.data.pairs import Pairs
from nnp_uq.model.architecture import Architecture
from nnp_uq.model.offsets import Offsets
from nnp_uq.model.potential import Potential
from nnp_uq.model.reported import Reported
from nnp_uq.model.spacing import Spacing, like
from nnp_uq.uncertainty.calibration import Calibration

# Members agree exactly wherever symmetry cancels a force, and ν must stay finite there.
_LEAST_VARIANCE = 1e-10
# Updates calibrate on unfamiliar frames. A familiar atom's error still stays near the misfit.
_MOST_EVIDENCE = 2.0


@dataclass(frozen=True, eq=False)
class NetworkTerm:
    members: Sequence[Potential]  # more than one make an ensemble
    offsets: Offsets
    calibration: Calibration
    spacing: Spacing | None
    is_updated: bool  # on the fly

    @property
    def shape(self) -> Architecture:
        return self.members[0].network.shape

    def reported(self, pairs: Pairs, laws: Sequence[Any], forces: Sequence[Any]) -> Reported:
        """From each member's (ν, α, β) and forces. This is the one place where that is done."""
        nu, alpha, beta = laws[0] if len(laws) == 1 else _of_ensemble(laws, forces)
        variance = beta / (alpha - 1)
        if self.spacing is not None:
            nu = nu / self.spacing.novelty(pairs, self.shape.cutoff)
        uncalibrated = (variance / nu) ** 0.5
        nu = nu / like(nu, self.calibration.scales[pairs.numbers]) ** 2
        if self.is_updated:
            nu = nu.clip(max=_MOST_EVIDENCE)
        return Reported(nu, alpha, beta, (variance / nu) ** 0.5, variance**0.5, uncalibrated)


def _of_ensemble(laws: Sequence[Any], forces: Sequence[Any]) -> tuple[Any, Any, Any]:
    """Its epistemic variance is that of the members' forces."""
    members = len(laws)
    variance = sum(b / (a - 1) for _, a, b in laws) / members
    alpha, mean = sum(a for _, a, _ in laws) / members, sum(forces) / members
    spread = sum(((own - mean) ** 2).mean(-1) for own in forces) / (members - 1)
    return variance / (spread + _LEAST_VARIANCE), alpha, variance * (alpha - 1)
