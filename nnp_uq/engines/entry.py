"""The lines of LAMMPS input that call a function of this package."""

import re
import site
import sys
from collections.abc import Sequence

from ase.data import atomic_numbers

from nnp_uq.backends.compiling import PACKAGE
from nnp_uq.errors import InputError

_TEMPLATE = '''\
python nnp_uq_start input 1 SELF format p here """
def nnp_uq_start(handle):
    import importlib.util, os, pathlib, sys
    version = '%d.%d' % sys.version_info[:2]
    # Which Python LAMMPS takes for its own depends on the PATH.
    prefix = pathlib.Path('/proc/self/exe').resolve().parents[1]
    sys.path.append(str(prefix / 'lib' / ('python' + version) / 'site-packages'))
    if version == '{version}' and pathlib.Path({package}).is_dir():
        sys.path[:0], sys.executable = {paths}, {executable}
    elif not importlib.util.find_spec('nnp_uq'):
        sys.exit('ERROR: nnp-uq is not installed in the Python of LAMMPS, which is ' + version)
    # Torch must call its own linear algebra. With that of LAMMPS it crashes.
    flags = sys.getdlopenflags()
    sys.setdlopenflags(flags | os.RTLD_DEEPBIND)
    import torch
    sys.setdlopenflags(flags)
    from nnp_uq.engines.{module} import {function}
    {function}(handle, {arguments})
"""
python nnp_uq_start invoke
'''


def calling(module: str, function: str, *arguments: str | Sequence[str]) -> str:
    """LAMMPS borrows this installation if it can, and otherwise needs one of its own."""
    return _TEMPLATE.format(
        version="{}.{}".format(*sys.version_info),
        package=_literal(str(PACKAGE)),
        paths=_literal([*site.getsitepackages(), str(PACKAGE.parent)]),
        executable=_literal(sys.executable),
        module=module,
        function=function,
        arguments=", ".join(map(_literal, arguments)),
    )


def element_names(elements: str | Sequence[str]) -> tuple[str, ...]:
    """Of atom types 1, 2 and so on, as typed with spaces or commas."""
    names = re.findall(r"[^\s,]+", elements if isinstance(elements, str) else " ".join(elements))
    if not names:
        raise InputError("name the element of each LAMMPS atom type, in order: --elements Si O")
    for name in names:
        if not atomic_numbers.get(name.capitalize()):
            raise InputError(f"{name!r} is no element")
    return tuple(name.capitalize() for name in names)


def _literal(value: str | Sequence[str]) -> str:
    """In Python, with no character that means something to LAMMPS."""
    if not isinstance(value, str):
        return f"[{', '.join(map(_literal, value))}]"
    escaped = re.sub(r"[^A-Za-z0-9_./ -]", lambda match: f"\\U{ord(match[0]):08x}", value)
    return f"'{escaped}'"
