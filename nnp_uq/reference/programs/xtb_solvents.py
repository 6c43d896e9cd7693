"""The solvents for which xtb has parameters."""

from functools import cache
from typing import Any

from ase import Atoms

from nnp_uq.errors import InputError

_SOLVENTS = (
    *("acetone", "acetonitrile", "aniline", "benzaldehyde", "benzene", "chloroform", "cs2"),
    *("dichloromethane", "dioxane", "dmf", "dmso", "ethanol", "ether", "ethylacetate", "furan"),
    *("hexadecane", "hexane", "methanol", "nitromethane", "octanol", "phenol", "thf", "toluene"),
    *("water", "woctanol"),
)
# One spelling for each, or one solvent would be two levels of theory.
_ALSO_CALLED = {
    **{"h2o": "water", "ch2cl2": "dichloromethane", "dcm": "dichloromethane", "furane": "furan"},
    **{"chcl3": "chloroform", "diethylether": "ether", "nhexane": "hexane", "meoh": "methanol"},
    **{"tetrahydrofuran": "thf", "dimethylsulfoxide": "dmso", "dimethylformamide": "dmf"},
    **{"mecn": "acetonitrile", "etoh": "ethanol"},
}


def alpb(solvent: str) -> list[str]:
    """tblite's setting `solvation` for a solvent's name."""
    plain = solvent.lower().replace("-", "").replace(" ", "")
    if (name := _ALSO_CALLED.get(plain, plain)) not in _SOLVENTS:
        raise InputError(f"xtb has no solvent {solvent!r}: choose from {', '.join(_SOLVENTS)}")
    return ["alpb", name]


def check_solvation(method: str, solvation: Any) -> None:
    if not isinstance(solvation, list | tuple):
        raise InputError(f"xtb's solvation is a list such as [alpb, water], not {solvation!r}")
    try:
        _try_solvation(method, *solvation)
    except (RuntimeError, ValueError, TypeError, KeyError, AttributeError) as error:
        raise InputError(f"{method} cannot take the solvation {list(solvation)}: {error}") from None


@cache
def _try_solvation(method: str, *solvation: Any) -> None:
    """On one atom, since tblite reads the setting only when it computes."""
    from tblite.ase import TBLite

    TBLite(method=method, solvation=solvation, verbosity=0).get_potential_energy(Atoms("He"))
