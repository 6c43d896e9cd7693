"""Naming each atom's environment, from examples and a potential's frozen features."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from ase import Atoms
from torch import Tensor

from nnp_uq.backends.evaluator import Evaluator
from nnp_uq.backends.hardware import threads_for
from nnp_uq.backends.programs import BackendName
from nnp_uq.data.frames import Frame, elements_of
from nnp_uq.data.source import ReadSettings
from nnp_uq.data.structures import read_unlabelled
from nnp_uq.data.writing import check_xyz_name, to_extxyz
from nnp_uq.errors import InputError
from nnp_uq.files import PathLike, as_paths, check_output, replacing
from nnp_uq.model.file import load_model
from nnp_uq.uncertainty.classifiers import HEADS, Method, fitted

log = logging.getLogger(__name__)

UNKNOWN = "unknown"
# Of atoms like the examples, this share gets a name.
_NAMED_SHARE = 0.99
_HELD_OUT_EVERY = 5
_MOST_CLASSES, _MOST_ATOMS_PER_CLASS = 100, 20_000


class Classifier:
    def __init__(
        self,
        evaluator: Evaluator,
        examples: PathLike | Sequence[PathLike],
        key: str | None = None,
        method: str = "dirichlet",
        seed: int = 0,
        reading: ReadSettings | None = None,
    ) -> None:
        if method not in HEADS:
            raise InputError(f"unknown method {method!r}: choose {' or '.join(HEADS)}")
        frames = [frame for path in as_paths(examples) for frame in read_unlabelled(path, reading)]
        names = np.concatenate([_names(frame, key) for frame in frames])
        self.names = sorted(set(names.tolist()) - {UNKNOWN})
        if not 2 <= len(self.names) <= _MOST_CLASSES:
            raise InputError(
                f"the examples must have 2 to {_MOST_CLASSES} classes, and have {len(self.names)}"
            )
        self._evaluator, self._elements = evaluator, elements_of(frames)
        owners = np.repeat(np.arange(len(frames)), [len(frame) for frame in frames])
        learned, held = _split(names, owners, self.names, seed)
        features, labels = _gathered(evaluator, frames, learned | held), np.zeros(len(names), int)
        labels[learned | held] = np.searchsorted(self.names, names[learned | held])
        with threads_for(0):
            own = features[learned[learned | held]]
            self._head = fitted(HEADS[method], own, torch.from_numpy(labels[learned]), seed)
        scores, uncertainties = self._head(features[held[learned | held]])
        self.threshold = float(uncertainties.quantile(_NAMED_SHARE))
        right = np.mean(scores.argmax(1).numpy() == labels[held])
        log.info("The head is right on %.1f%% of the examples that it did not learn", 100 * right)

    def name(self, frames: Sequence[Frame]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each frame's classes and their uncertainties."""
        names = np.array([*self.names, UNKNOWN])
        for frame, features in zip(frames, self._evaluator.features(frames), strict=True):
            scores, uncertainties = (each.numpy() for each in self._head(features))
            is_seen = np.isin(frame.atoms.numbers, self._elements)
            is_known = is_seen & (uncertainties <= self.threshold)
            yield (
                names[np.where(is_known, scores.argmax(1), -1)],
                np.where(is_seen, uncertainties, 1.0),
            )


def classify(
    model: PathLike,
    structures: PathLike,
    output: PathLike,
    *,
    examples: PathLike | Sequence[PathLike],
    key: str | None = None,
    method: Method = "dirichlet",
    seed: int = 0,
    backend: BackendName = "auto",
    device: str = "auto",
    overwrite: bool = False,
    **reading: Any,
) -> dict[str, int]:
    """Write the structures with `class` and `class_uncertainty` columns; count each class."""
    check_output(output, overwrite, model, structures, *as_paths(examples))
    check_xyz_name(output)
    evaluator, settings = Evaluator(load_model(model), backend, device), ReadSettings.parse(reading)
    frames, counts = read_unlabelled(structures, settings), Counter[str]()
    classifier = Classifier(evaluator, examples, key, method, seed, settings)
    with replacing(output) as scratch, scratch.open("w", encoding="utf-8") as file:
        for frame, (names, uncertainties) in zip(frames, classifier.name(frames), strict=True):
            atoms: Atoms = frame.atoms
            atoms.arrays.update({"class": names, "class_uncertainty": uncertainties})
            file.write(to_extxyz(atoms))
            counts.update(names.tolist())
    return {name: counts[name] for name in (*classifier.names, UNKNOWN)}


def _names(frame: Frame, key: str | None) -> np.ndarray:
    atoms = frame.atoms
    for name in [key] if key else ["class", "config_type"]:
        if name in atoms.arrays or name in atoms.info:
            values = np.asarray(atoms.arrays.get(name, atoms.info.get(name)))
            if values.shape != ((len(atoms),) if name in atoms.arrays else ()):
                raise InputError(f"{frame.origin}: {name!r} must hold one value, not several")
            # A column of extended XYZ cannot hold a space.
            words = ["_".join(str(each).split()) or UNKNOWN for each in values.ravel().tolist()]
            return np.resize(words, len(atoms))
    present = ", ".join(sorted({*atoms.info, *atoms.arrays} - {"numbers", "positions"})) or "none"
    wanted = repr(key) if key else "'class' column or 'config_type'"
    raise InputError(f"{frame.origin} has no {wanted}: choose with --key. Keys present: {present}")


def _split(
    names: np.ndarray, owners: np.ndarray, classes: Sequence[str], seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the atoms to learn, and of those that set the threshold: by frames if it can."""
    learned, held = np.zeros((2, len(names)), bool)
    random = np.random.default_rng(seed)
    for name in classes:
        atoms = random.permutation(np.flatnonzero(names == name))[:_MOST_ATOMS_PER_CLASS]
        if len(atoms) < _HELD_OUT_EVERY:
            raise InputError(f"the class {name!r} needs at least {_HELD_OUT_EVERY} atoms")
        _, ranks = np.unique(owners[atoms], return_inverse=True)
        if ranks.max() < _HELD_OUT_EVERY - 1:
            ranks = np.arange(len(atoms))
        is_held = ranks % _HELD_OUT_EVERY == _HELD_OUT_EVERY // 2
        learned[atoms[~is_held]] = held[atoms[is_held]] = True
    return learned, held


def _gathered(evaluator: Evaluator, frames: Sequence[Frame], wanted: np.ndarray) -> Tensor:
    masks = np.split(wanted, np.cumsum([len(frame) for frame in frames[:-1]], dtype=int))
    pairs = zip(evaluator.features(frames), masks, strict=True)
    return torch.cat([features[mask] for features, mask in pairs])
