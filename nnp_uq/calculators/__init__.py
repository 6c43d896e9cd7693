"""ASE calculators: the network, PySCF, and the hand-off between a network and a reference."""

from nnp_uq.calculators.adaptive import AdaptiveCalculator
from nnp_uq.calculators.network import NNPCalculator
from nnp_uq.calculators.pyscf import PySCFCalculator

__all__ = ["AdaptiveCalculator", "NNPCalculator", "PySCFCalculator"]
