"""Two things for which LAMMPS's library has no function, and its C++ classes have a method."""

import ctypes
from ctypes import POINTER, PYFUNCTYPE, c_char_p, c_double, c_int, c_size_t, c_void_p
from typing import Any

import numpy as np

from nnp_uq.errors import InputError

_LAMMPS_ORDER = ([0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2])  # xx, yy, zz, xy, xz, yz
VIRIAL_ATOM = 4  # the bit of `vflag` that asks for each atom's virial
_FORCE, _MODIFY = 9, 10  # their places among the pointers that the class LAMMPS begins with
_STRING = "RKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"  # const std::string &


class _String(ctypes.Structure):
    _fields_ = (("text", c_char_p), ("size", c_size_t), ("spare", c_size_t * 2))


class _Vector(ctypes.Structure):
    _fields_ = (("begin", c_void_p), ("end", c_void_p), ("limit", c_void_p))


class Internals:
    def __init__(self, lmp: Any) -> None:
        self._lmp = lmp
        finds = PYFUNCTYPE(_Vector, c_void_p, POINTER(_String))
        matches = PYFUNCTYPE(c_void_p, c_void_p, POINTER(_String), c_int, c_int)
        tallies = PYFUNCTYPE(None, c_void_p, *[c_int] * 4, *[c_double] * 6)
        try:
            self._by_style = {
                "fix": finds((f"_ZNK9LAMMPS_NS6Modify16get_fix_by_styleE{_STRING}", lmp.lib)),
                "compute": finds(
                    (f"_ZNK9LAMMPS_NS6Modify20get_compute_by_styleE{_STRING}", lmp.lib)
                ),
            }
            self._pair_match = matches((f"_ZN9LAMMPS_NS5Force10pair_matchE{_STRING}ii", lmp.lib))
            self._tally = tallies(("_ZN9LAMMPS_NS4Pair14v_tally_tensorEiiiidddddd", lmp.lib))
            self._force = self._member(_FORCE, "_ZTVN9LAMMPS_NS5ForceE")
            self._modify = self._member(_MODIFY, "_ZTVN9LAMMPS_NS6ModifyE")
        except (AttributeError, ValueError):
            raise InputError(
                "the potential does not fit this build of LAMMPS: use conda-forge's of 22 Jul 2025"
            ) from None

    def has_style(self, command: str) -> bool:
        """Whether the script has defined such a thing as `fix gcmc` or `compute heat/flux`."""
        kind, style = command.split()
        found = self._by_style[kind](self._modify, _string(f"^{style}"))
        self._lmp.lib.lammps_free(c_void_p(found.begin))
        return found.begin != found.end

    def add_virials(self, vflag: int, virials: np.ndarray) -> None:
        """The own atoms' shares of stress × volume. ML-IAP takes them with its own edges only."""
        if not (vflag and len(virials)):
            return
        if not vflag & VIRIAL_ATOM:
            virials = virials.sum(0, keepdims=True)
        pair = self._pair_match(self._force, _string("^hybrid"), 0, 0)
        rows = (virials + virials.mT)[:, *_LAMMPS_ORDER] / -2
        for atom, row in enumerate(rows.tolist()):
            self._tally(pair, atom, atom, len(rows), True, *row)  # Half goes to each of the two.

    def _member(self, place: int, virtual_table: str) -> int:
        """An object begins with the address of its class's table, two words in."""
        address = ctypes.cast(self._lmp.lmp, POINTER(c_void_p))[place]
        table = (c_void_p * 2).in_dll(self._lmp.lib, virtual_table)
        if c_void_p.from_address(address).value != ctypes.addressof(table) + ctypes.sizeof(table):
            raise ValueError(virtual_table)
        return address


def _string(text: str) -> _String:
    return _String(text.encode(), len(text))
