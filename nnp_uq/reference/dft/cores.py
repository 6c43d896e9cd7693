"""Core potentials. PySCF applies none unless asked, and puts all electrons into any basis."""

import re
import warnings
from functools import cache
from typing import Any

from scipy.linalg import eigh

from nnp_uq.errors import InputError
from nnp_uq.reference.dft.functionals import plain_name
from nnp_uq.reference.dft.settings import PySCFSettings

# Families of valence bases whose potentials PySCF keeps under another name.
_KEPT_ELSEWHERE = {
    r"(ccecp(?:he|reg|28|36)?)(?:aug)?ccpv.z": r"\1",
    r"bfdv.z": "bfd",
    r"def2mtzvpp?": "def2tzvp",
    r"(?:aug)?ccp(?:wc)?v(.)zpp": r"ccpv\1zpp",
    r"qavgvszps": "ecpqvszp",
}
# Of a bare nucleus's 1s energy. STO-3G reaches 0.98 from lithium on, most valence bases under 0.4.
_LEAST_CORE_SHARE = 0.9


def core_potentials(settings: PySCFSettings, symbols: list[str]) -> str | dict[str, str]:
    if settings.ecp != "auto":
        return settings.ecp or {}
    found = {symbol: _made_for(_basis_of(settings, symbol), symbol) for symbol in set(symbols)}
    return {symbol: name for symbol, name in found.items() if name}


def check_cores(settings: PySCFSettings, molecule: Any) -> None:
    """Refuse an atom that has all its electrons, and no functions for the innermost."""
    for symbol, index in {symbol: i for i, symbol in enumerate(molecule.elements)}.items():
        basis = _basis_of(settings, symbol)
        has_core = molecule.atom_charge(index) > 2 and not molecule.atom_nelec_core(index)
        if has_core and _core_share(basis, symbol) < _LEAST_CORE_SHARE:
            raise InputError(
                f"{basis} cannot hold the core electrons of {symbol}: it was made for a core "
                "potential or a relativistic Hamiltonian. Give that potential as ecp, or choose "
                "another basis"
            )


def _basis_of(settings: PySCFSettings, symbol: str) -> str:
    basis = settings.basis
    if isinstance(basis, str):
        return basis
    return {key.title(): name for key, name in basis.items()}.get(symbol, basis.get("default", ""))


@cache
def _made_for(basis: str, symbol: str) -> str | None:
    from pyscf.gto.basis import load_ecp

    if "gth" in basis.lower():
        raise InputError(f"{basis} is a basis for periodic cells, and this is a molecule")
    family = plain_name(basis).removeprefix("unc").partition("@")[0]  # Uncontracted, or cut short.
    others = [m.expand(to) for of, to in _KEPT_ELSEWHERE.items() if (m := re.fullmatch(of, family))]
    for name in (basis, family, *others):
        try:
            with warnings.catch_warnings(action="ignore"):  # PySCF suggests a download.
                if load_ecp(name, symbol):
                    return name
        except (RuntimeError, OSError, TypeError):  # There is none of this name.
            continue
    return None


@cache
def _core_share(basis: str, symbol: str) -> float:
    from pyscf import gto

    atom = gto.M(atom=[(symbol, (0, 0, 0))], basis=basis, spin=None, verbose=0)
    sizes, functions = eigh(atom.intor("int1e_ovlp"))
    distinct = sizes > 1e-9
    orthonormal = functions[:, distinct] / sizes[distinct] ** 0.5
    hamiltonian = orthonormal.T @ (atom.intor("int1e_kin") + atom.intor("int1e_nuc")) @ orthonormal
    return float(eigh(hamiltonian, eigvals_only=True)[0] / (-0.5 * atom.atom_charge(0) ** 2))
