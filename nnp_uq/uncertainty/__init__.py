"""The mathematics of uncertainty, for any torch model: nothing here knows of atoms."""

from nnp_uq.uncertainty.evidence import Leverage
from nnp_uq.uncertainty.nig import NIG, EvidentialLinear
from nnp_uq.uncertainty.sngp import RandomFourierFeatures, bound_spectral_norm

__all__ = ["NIG", "EvidentialLinear", "Leverage", "RandomFourierFeatures", "bound_spectral_norm"]
