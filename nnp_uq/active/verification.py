"""Testing a model's labels, and imported ones, against the reference before any are mixed."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ase import Atoms

from nnp_uq.data.compositions import complete_states, formula_of, including, with_states_of
from nnp_uq.data.frames import Frame
from nnp_uq.data.labels import read_frames
from nnp_uq.data.level import Level
from nnp_uq.data.rows import identity
from nnp_uq.data.source import ReadSettings
from nnp_uq.data.state import own_state
from nnp_uq.data.store import level_of_files
from nnp_uq.model.model import Model
from nnp_uq.reference.levels import needs_test
from nnp_uq.training.alignment import Relabel, offset_shift, shifted_frames, shifted_model
from nnp_uq.training.split import hold_out, spread

log = logging.getLogger(__name__)


class Import(NamedTuple):
    """A file of labels to replay."""

    name: str
    level: Level | None
    frames: list[Frame]

    @classmethod
    def read(cls, path: Path, reading: ReadSettings | None = None) -> "Import":
        frames = [frame for frame in read_frames([path], reading) if not frame.is_isolated_atom]
        return cls(path.name, level_of_files([path]), frames)


def verified(
    model: Model | None, imports: Sequence[Import], relabel: Relabel, level: Level
) -> tuple[Model | None, list[Frame]]:
    """The model and the imported frames, both on the reference's zero of energy."""
    states, imported = dict(model.states or {}) if model else {}, []

    def repeated(atoms: Atoms) -> Frame | None:
        # Labels that the reference repeats are of the state in which it does.
        if (label := relabel(atoms)) is not None:
            formula, given = formula_of(atoms.numbers), own_state(atoms)
            others = [each for each in states.get(formula, ()) if each.charge != given.charge]
            states[formula] = including(others, own_state(label.atoms))
        return label

    for name, recorded, frames in imports:
        if frames and (recorded is None or needs_test(recorded, level, name)):
            frames = shifted_frames(frames, offset_shift(frames, repeated, name))
        imported += frames
    if model and (model.level is None or needs_test(model.level, level, "the model")):
        # A stripped model's own labels are those that it is given to replay.
        if own := model.replay or [frame for each in imports for frame in each.frames]:
            shift = offset_shift(own, repeated, "the model")
            model = replace(shifted_model(model, shift), level=level)
        else:
            log.warning("The model has no level of theory, and no frames to check against this one")
    complete_states([*imported, *model.replay, *model.held_out] if model else imported, states)
    return model and replace(model, states=states), imported


def with_replay(model: Model, imported: list[Frame], most: int) -> Model:
    seen = set(map(identity, (*model.replay, *model.held_out)))
    new = [frame for frame in imported if identity(frame) not in seen]
    states, held_out = with_states_of(new, model.states or {}, "the model"), model.held_out
    if not model.replay and (record := model.history.training) and not model.history.updates:
        # The split has no seed, so a stripped model's own data yield its calibration frames.
        training, unseen = hold_out(new, record["settings"]["held_out"])
        if len(training) == record["frames"]:
            new, held_out = training, unseen
    model = replace(model, replay=[*model.replay, *spread(new, most)], held_out=held_out)
    return replace(model.with_wall(new, model.wall) if model.wall else model, states=states)
