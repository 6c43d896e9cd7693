"""What chemistry says of the elements, before any label does."""

from collections.abc import Sequence

import numpy as np
from ase.data import chemical_symbols
from ase.symbols import symbols2numbers

# Their bonds are covalent. A metal's atom or ion stands by itself.
NON_METALS = symbols2numbers("HBCNOFSiPSClGeAsSeBrTeI")
NOBLE_GASES = symbols2numbers("HeNeArKrXeRn")

# Pauling's, by periods. The noble gases, and the elements from Np on, have stand-ins.
_PAULING = """
2.20 3.0
0.98 1.57 2.04 2.55 3.04 3.44 3.98 3.0
0.93 1.31 1.61 1.90 2.19 2.58 3.16 3.0
0.82 1.00 1.36 1.54 1.63 1.66 1.55 1.83 1.88 1.91 1.90 1.65 1.81 2.01 2.18 2.55 2.96 3.0
0.82 0.95 1.22 1.33 1.60 2.16 1.90 2.20 2.28 2.20 1.93 1.69 1.78 1.96 2.05 2.10 2.66 2.6
0.79 0.89 1.10 1.12 1.13 1.14 1.13 1.17 1.20 1.20 1.10 1.22 1.23 1.24 1.25 1.10 1.27
1.30 1.50 2.36 1.90 2.20 2.20 2.28 2.54 2.00 1.62 2.33 2.02 2.00 2.20 2.2
0.70 0.90 1.10 1.30 1.50 1.38
"""
ELECTRONEGATIVITIES = np.full(len(chemical_symbols), 1.3)
ELECTRONEGATIVITIES[1:93] = _PAULING.split()

# Of the ions that have one. The others have 0.
_IONS = {-3: "N", -2: "OSSe", -1: "FClBrI", 1: "LiNaKRbCsAg", 2: "BeMgCaSrBaZnCd"}
_IONS |= {3: "AlGaInScYLaGd", 4: "TiZrHfCeTh", 5: "NbTa"}
USUAL_CHARGES = np.zeros(len(chemical_symbols), int)
for _charge, _symbols in _IONS.items():
    USUAL_CHARGES[symbols2numbers(_symbols)] = _charge


def has_metal(elements: Sequence[int]) -> bool:
    return not set(elements) <= {*NON_METALS, *NOBLE_GASES}


def can_be_polar(elements: Sequence[int]) -> bool:
    """Not so an element, a mixture of noble gases, or an alloy, whose electrons screen charges."""
    anions = {*NON_METALS, *symbols2numbers("Sb")}
    return len(set(elements) - set(NOBLE_GASES)) > 1 and not anions.isdisjoint(elements)
