"""A run's frames as plain arrays. ASE's reader would take ten times as long."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
from ase import Atoms

from nnp_uq.analysis.observable import Snapshot
from nnp_uq.data.xyz import parse_xyz_frame
from nnp_uq.errors import InputError
from nnp_uq.runs.folder import RunFolder

_KEYS = re.compile(r'(?:^| )(Lattice|Properties|energy|dipole)=(?:"([^"]*)"|(\S+))')
_WANTED = ("pos", "momenta", "forces", "charges")


def texts_of(folder: RunFolder, steps: range) -> Iterator[tuple[int, str]]:
    return ((step, text) for step, text in folder.saved_frames(steps[-1]) if step in steps)


def structure_at(folder: RunFolder, step: int) -> Atoms:
    for own, text in folder.saved_frames(step):
        if own == step:
            return parse_xyz_frame(text, str(folder.trajectory))
    raise InputError(f"{folder.trajectory} lacks step {step}")


def snapshots(folder: RunFolder, steps: range, labelled: Sequence[int] = ()) -> Iterator[Snapshot]:
    """`labelled` lists, in order, the steps at which the reference was asked."""
    first, count = None, 0
    for step, text in texts_of(folder, steps):
        _, header, *rows = text.splitlines()
        symbols = "".join([row[:2] for row in rows])
        if (first := first or symbols) != symbols:
            raise InputError(f"the atoms change at step {step}: skip to where they stay the same")
        follows = bisect_left(labelled, step - steps.step) < bisect_right(labelled, step)
        try:
            yield _snapshot(header, rows)._replace(follows_label=follows)
        except (ValueError, KeyError) as error:
            raise InputError(f"{folder.trajectory} is damaged at step {step}: {error}") from None
        count += 1
    if count != len(steps):
        raise InputError(f"{folder.trajectory} has {count} of these steps' {len(steps)} frames")


def _snapshot(header: str, rows: list[str]) -> Snapshot:
    # The run's own keys come before any of the user's, whose values can be any text.
    keys = {name: quoted or bare for name, quoted, bare in _KEYS.findall(header)[::-1]}
    table = np.loadtxt(rows, usecols=_columns(keys["Properties"]), comments=None, ndmin=2)
    cell = np.array(keys.get("Lattice", "0 " * 9).split(), float).reshape(3, 3)
    has_charges = table.shape[1] > 9
    return Snapshot(
        table[:, :3],
        table[:, 3:6],
        table[:, 6:9],
        cell,
        float(keys["energy"]),
        table[:, 9] if has_charges else None,
        np.array(keys["dipole"].split(), float) if has_charges and "dipole" in keys else None,
    )


@lru_cache
def _columns(properties: str) -> list[int]:
    parts = properties.split(":")
    widths = np.array(parts[2::3], int)
    spans = {
        name: range(end - width, end)
        for name, width, end in zip(parts[::3], widths, widths.cumsum(), strict=True)
    }
    return [column for name in _WANTED for column in spans.get(name, ())]
