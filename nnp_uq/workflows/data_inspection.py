"""What a chemist would check in a file of structures."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ase.data import chemical_symbols

from nnp_uq.data.compositions import with_states_of
from nnp_uq.data.frames import Frame, elements_of
from nnp_uq.data.labels import field_names, to_frames
from nnp_uq.data.peers import Peers
from nnp_uq.data.plausibility import check_labels, conflicting_energies, isolated_energies
from nnp_uq.data.source import ReadSettings, Source
from nnp_uq.data.state import own_state
from nnp_uq.data.store import is_database, level_of_files
from nnp_uq.data.structures import read_source
from nnp_uq.errors import InputError
from nnp_uq.files import PathLike

# A frame stands out if it is this many interquartile ranges beyond its peers' quartiles.
_FENCE = 5
_FEWEST_PEERS, _MOST_SHOWN = 8, 10
# Differences under these are nothing to look into, however alike the other frames are.
_SMALLEST_SPREADS = {"energy_per_atom": 0.01, "largest_force": 0.2, "largest_stress": 0.005}
_UNITS = {"energy_per_atom": "eV", "largest_force": "eV/Å", "largest_stress": "eV/Å³"}


def inspect_data(path: PathLike, settings: ReadSettings) -> dict[str, Any]:
    source = Source(Path(path), settings, is_quiet=True)
    structures = read_source(source, may_be_empty=is_database(path))
    frames = to_frames(structures, source)
    measures = _measures(frames)
    problems = _problems(frames, source)
    return {
        "kind": "data",
        "frames": len(frames),
        "atoms": sum(map(len, frames)),
        "periodic_frames": sum(bool(frame.atoms.pbc.any()) for frame in frames),
        "elements": [chemical_symbols[number] for number in elements_of(frames)],
        "frames_with": {
            name: sum(getattr(frame, name) is not None for frame in frames)
            for name in ("energy", "forces", "stress")
        },
        "ranges": {
            name: _range(values[np.isfinite(values)], _UNITS[name])
            for name, values in measures.items()
            if np.isfinite(values).any()
        },
        "states": dict(Counter(str(own_state(frame.atoms)) for frame in frames)),
        "config_types": dict(Counter(frame.config_type for frame in frames)),
        "keys": sorted(field_names(structures)),
        "level_of_theory": level_of_files([path]),
        "assumed": source.notes,
        "problems": problems,
        "stand_out": _standing_out(frames, measures),
    }


def _measures(frames: Sequence[Frame]) -> dict[str, np.ndarray]:
    """NaN where a frame lacks the label."""

    def each(label: str, measure: Callable[[Any, int], float]) -> np.ndarray:
        values = ((getattr(frame, label), len(frame)) for frame in frames)
        return np.array([np.nan if v is None else measure(v, atoms) for v, atoms in values])

    return {
        "energy_per_atom": each("energy", lambda energy, atoms: energy / atoms),
        "largest_force": each("forces", lambda forces, _: np.linalg.norm(forces, axis=1).max()),
        "largest_stress": each("stress", lambda stress, _: stress[np.abs(stress).argmax()]),
    }


def _range(values: np.ndarray, unit: str) -> dict[str, Any]:
    found = {"min": values.min(), "median": np.median(values), "max": values.max()}
    return {name: float(f"{value:.7g}") for name, value in found.items()} | {"unit": unit}


def _problems(frames: Sequence[Frame], source: Source) -> list[str]:
    """What `train` would refuse, or warn of."""
    problems = [conflicting_energies(frames)]
    learned = [frame for frame in frames if frame.is_labelled and not frame.is_isolated_atom]
    for check in (
        lambda: check_labels(frames, source),
        lambda: isolated_energies(frames),
        lambda: with_states_of(learned, {}, "another frame"),
        lambda: Peers(level_of_files([source.path])).check(learned, "the data"),
    ):
        try:
            check()
        except InputError as error:
            problems.append(str(error))
    return [problem for problem in problems if problem]


def _standing_out(frames: Sequence[Frame], measures: dict[str, np.ndarray]) -> list[str]:
    """The farthest first. A frame's peers have its `config_type`."""
    groups: dict[str, list[int]] = {}
    for index, frame in enumerate(frames):
        if not frame.is_isolated_atom:
            groups.setdefault(frame.config_type, []).append(index)
    found = []
    for name, values in measures.items():
        for members in groups.values():
            peers = [index for index in members if np.isfinite(values[index])]
            if len(peers) < _FEWEST_PEERS:
                continue
            own = values[peers]
            usual = np.full(len(peers), np.median(own))
            if name == "energy_per_atom":
                usual = _by_composition([frames[index] for index in peers], own)
            low, high = np.percentile(gaps := own - usual, [25, 75])
            beyond = np.maximum(gaps - high, low - gaps) / max(high - low, _SMALLEST_SPREADS[name])
            for place in np.flatnonzero(beyond > _FENCE):
                text = (
                    f"{frames[peers[place]].origin}: {name.replace('_', ' ')} "
                    f"{own[place]:.6g} {_UNITS[name]}, where {usual[place]:.6g} is usual"
                )
                found.append((-beyond[place], text))
    texts = [text for _, text in sorted(found)]
    more = [f"and {len(texts) - _MOST_SHOWN} more"] if len(texts) > _MOST_SHOWN else []
    return texts[:_MOST_SHOWN] + more


def _by_composition(frames: Sequence[Frame], energies: np.ndarray) -> np.ndarray:
    """What the elements and the charge explain, by least absolute gaps, which spare outliers."""
    elements = elements_of(frames)
    counts = [np.bincount(f.atoms.numbers, minlength=max(elements) + 1)[elements] for f in frames]
    shares = np.column_stack([counts, [f.charge for f in frames]]) / np.c_[[*map(len, frames)]]
    weights = np.ones(len(frames))
    for _ in range(20):
        usual = shares @ np.linalg.lstsq(shares * weights[:, None], energies * weights)[0]
        weights = (np.abs(energies - usual) + 1e-4) ** -0.5
    return usual
