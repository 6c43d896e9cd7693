"""ASE calculators: the network, PySCF, and the hand-off between a network and a reference."""

from nnp_uq.calculators.adaptive import AdaptiveCalculator
from nnp_uq.calculators.dft.calculator import PySCFCalculator
from nnp_uq.calculators.network import NNPCalculator

__all__ = ["AdaptiveCalculator", "NNPCalculator", "PySCFCalculator"]
