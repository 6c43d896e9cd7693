"""ASE calculators: the network, PySCF, and the hand-off between a network and a reference.

They are imported on first use, so that a worker which only labels does not load torch.
"""

from typing import TYPE_CHECKING

from nnp_uq.lazy import on_first_use

if TYPE_CHECKING:
    from nnp_uq.calculators.adaptive import AdaptiveCalculator
    from nnp_uq.calculators.network import NNPCalculator
    from nnp_uq.reference.dft.calculator import PySCFCalculator
    from nnp_uq.reference.gpaw.calculator import GPAWCalculator
    from nnp_uq.reference.levels import name_level, reads_spin_as

__all__ = [
    "AdaptiveCalculator",
    "GPAWCalculator",
    "NNPCalculator",
    "PySCFCalculator",
    "name_level",
    "reads_spin_as",
]

_HOMES = {
    "AdaptiveCalculator": "calculators.adaptive",
    "NNPCalculator": "calculators.network",
    "PySCFCalculator": "reference.dft.calculator",
    "GPAWCalculator": "reference.gpaw.calculator",
    "name_level": "reference.levels",
    "reads_spin_as": "reference.levels",
}
__getattr__ = on_first_use(__name__, _HOMES)
