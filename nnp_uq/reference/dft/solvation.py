"""A molecule in one of PySCF's continuum solvents."""

import difflib
from functools import cache
from typing import Any, Literal

from ase.data import atomic_numbers

SolventModel = Literal["smd", "pcm", "cpcm"]
_PCM_METHODS = {"pcm": "IEF-PCM", "cpcm": "C-PCM"}


def solvent_name(name: str) -> str:
    """PySCF's own spelling, so that `H2O` and `water` are one level of theory."""
    from pyscf import gto
    from pyscf.solvent import smd

    try:
        if known := smd.SMD(gto.Mole(), name).solvent:
            return str(known)
    except RuntimeError:
        pass
    close = difflib.get_close_matches(name.lower(), smd.solvent_db, n=1)
    raise ValueError(
        f"PySCF knows no solvent {name!r}"
        + (f" (did you mean {close[0]!r}?)" if close else "")
        + ": its names are the keys of pyscf.solvent.smd.solvent_db"
    )


def solvated(method: Any, solvent: str, model: SolventModel) -> Any:
    """Density fitting must come first, or PySCF's gradient leaves the solvent out."""
    from pyscf.solvent import pcm

    if model == "smd":
        return method.SMD(_smd_class()(method.mol, solvent))
    continuum = pcm.PCM(method.mol, solvent)
    continuum.method = _PCM_METHODS[model]
    return method.PCM(continuum)


@cache
def _smd_class() -> Any:
    from pyscf.solvent import smd

    class SMD(smd.SMD):
        """PySCF takes an atom's element from its charge, which a core potential lowers. Oxygen
        under ccECP would get the surface tension of carbon."""

        def _surface_term(self) -> Any:
            other = self.copy()
            other.mol = self.mol.copy()
            other.mol.atom_charges = lambda: [atomic_numbers[each] for each in self.mol.elements]
            return smd.get_cds_legacy(other)

        def get_cds(self) -> float:
            return float(self._surface_term()[0])

        def grad(self, dm: Any, verbose: Any = None) -> Any:
            return super().grad(dm) - smd.get_cds_legacy(self)[1] + self._surface_term()[1]

    return SMD
