"""The mathematics of uncertainty, for any torch model: nothing here knows of atoms."""

from typing import TYPE_CHECKING

from nnp_uq.lazy import on_first_use

if TYPE_CHECKING:
    from nnp_uq.uncertainty.evidence import Leverage
    from nnp_uq.uncertainty.nig import NIG, EvidentialLinear
    from nnp_uq.uncertainty.sngp import RandomFourierFeatures, bound_spectral_norm

__all__ = ["NIG", "EvidentialLinear", "Leverage", "RandomFourierFeatures", "bound_spectral_norm"]

_HOMES = {
    "NIG": "uncertainty.nig",
    "EvidentialLinear": "uncertainty.nig",
    "Leverage": "uncertainty.evidence",
    "RandomFourierFeatures": "uncertainty.sngp",
    "bound_spectral_norm": "uncertainty.sngp",
}
__getattr__ = on_first_use(__name__, _HOMES)
