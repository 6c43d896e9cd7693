"""Functionals by the names that chemists use, each with the corrections that belong to it."""

import logging
import re
from functools import cache

from nnp_uq.errors import InputError

log = logging.getLogger(__name__)

# PySCF takes these spellings for a part of the method: exchange alone, or no corrections.
_WHOLE_NAMES = {
    "lda": "lda,vwn",
    "b973c": "b97-3c",
    "r2scan3c": "r2scan-3c",
    "wb97x3c": "wb97x-3c",
}
# libxc has the density functional of these, without the dispersion that it was fitted with.
_FITTED_WITH_DISPERSION = re.compile(r"_(D|D3|3C|DL|DLDF|CF22D|COACH)$")
_COMPOSITE_BASES = {"b97-3c": "def2-mtzvp", "r2scan-3c": "def2-mtzvpp", "wb97x-3c": "grimme vdzp"}


def plain_name(name: str) -> str:
    """PySCF ignores case, dashes and spaces in a name."""
    return re.sub(r"[-_ ]", "", name.lower())


def whole_name(xc: str) -> str:
    return _WHOLE_NAMES.get(plain_name(xc), xc)


def check_functional(xc: str, dispersion: str | None, basis: str | dict[str, str]) -> None:
    from pyscf.dft import libxc
    from pyscf.scf.dispersion import parse_dft

    try:
        name, _, implied = parse_dft(xc)
        _, components = libxc.parse_xc(name)
    except NotImplementedError:
        raise InputError(f"PySCF lacks the corrections that belong to {xc!r}") from None
    except (KeyError, ValueError):
        raise InputError(f"PySCF knows no functional {xc!r}") from None
    if not name.strip(" ,"):
        raise InputError("the functional is missing")
    if correction := dispersion or implied:
        _check_dispersion(xc, correction)
    elif any(number in _fitted_with_dispersion() for number, _ in components):
        raise InputError(
            f"{xc} was fitted with a dispersion correction, which PySCF would leave out: give "
            "a dispersion, or choose a whole method such as wb97x-d3bj, wb97x-v or b97-3c"
        )
    if (own := _COMPOSITE_BASES.get(xc.lower())) and plain_name(str(basis)) != plain_name(own):
        log.warning("The corrections of %s were fitted for the basis %s, not %s", xc, own, basis)


@cache
def _fitted_with_dispersion() -> set[int]:
    from pyscf.dft import libxc

    known = libxc.available_libxc_functionals()
    return {int(number) for name, number in known.items() if _FITTED_WITH_DISPERSION.search(name)}


def _check_dispersion(xc: str, correction: str) -> None:
    """On one atom, since only the library knows for which functionals it has parameters."""
    from pyscf import dft, gto
    from pyscf.scf.dispersion import DISP_VERSIONS

    if not re.fullmatch(f"({'|'.join(DISP_VERSIONS)})(2b|atm)?(:[^:]+)?", correction):
        choices = ", ".join(DISP_VERSIONS)
        raise InputError(f"unknown dispersion {correction!r}: choose from {choices}")
    try:
        dft.RKS(gto.M(atom="He", verbose=0), xc=xc).get_dispersion(correction)
    except RuntimeError as error:
        raise InputError(f"dispersion {correction} cannot be used with {xc}: {error}") from None
