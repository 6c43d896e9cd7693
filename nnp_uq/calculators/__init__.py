"""ASE calculators: the network, PySCF, and the hand-off between a network and a reference.

They are imported on first use, so that a worker which only labels does not load torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nnp_uq.calculators.adaptive import AdaptiveCalculator
    from nnp_uq.calculators.network import NNPCalculator
    from nnp_uq.reference.dft.calculator import PySCFCalculator
    from nnp_uq.reference.gpaw.calculator import GPAWCalculator
    from nnp_uq.reference.levels import name_level

__all__ = ["AdaptiveCalculator", "GPAWCalculator", "NNPCalculator", "PySCFCalculator", "name_level"]

_HOMES = {
    "AdaptiveCalculator": "calculators.adaptive",
    "NNPCalculator": "calculators.network",
    "PySCFCalculator": "reference.dft.calculator",
    "GPAWCalculator": "reference.gpaw.calculator",
    "name_level": "reference.levels",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"nnp_uq.{_HOMES[name]}"), name)
