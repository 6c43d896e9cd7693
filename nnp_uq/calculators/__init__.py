"""ASE calculators: the network, PySCF, and the hand-off between a network and a reference.

They are imported on first use, so that a worker which only labels does not load torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nnp_uq.calculators.adaptive import AdaptiveCalculator
    from nnp_uq.calculators.dft.calculator import PySCFCalculator
    from nnp_uq.calculators.network import NNPCalculator

__all__ = ["AdaptiveCalculator", "NNPCalculator", "PySCFCalculator"]

_HOMES = {
    "AdaptiveCalculator": "adaptive",
    "NNPCalculator": "network",
    "PySCFCalculator": "dft.calculator",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
