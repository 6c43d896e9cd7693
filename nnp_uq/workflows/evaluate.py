"""Testing a model on labelled frames, and calibrating it anew on them."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from nnp_uq.backends.evaluator import Evaluator
from nnp_uq.backends.programs import BackendName
from nnp_uq.data.frames import Frame
from nnp_uq.data.labels import read_frames
from nnp_uq.data.level import check_same_level
from nnp_uq.data.rows import identity
from nnp_uq.data.source import ReadSettings
from nnp_uq.data.store import level_of_files
from nnp_uq.errors import InputError
from nnp_uq.files import PathLike, as_paths, check_output
from nnp_uq.model.file import load_model, save_model
from nnp_uq.model.model import Model
from nnp_uq.training.comparison import Comparison
from nnp_uq.training.scoring import calibrated, with_energy_bar
from nnp_uq.training.split import MAX_HELD_OUT, spread
from nnp_uq.uncertainty.calibration import MIN_FRAMES

log = logging.getLogger(__name__)


def evaluate(
    model: PathLike,
    data: PathLike | Sequence[PathLike],
    *,
    backend: BackendName = "auto",
    device: str = "auto",
    **reading: Any,
) -> Comparison:
    """Compare a model with labels; `.summary()` gives the scores. Keywords: `ReadSettings`."""
    loaded = with_energy_bar(load_model(model), backend, device)
    frames = read_frames(as_paths(data), ReadSettings.parse(reading))
    predictions = Evaluator(loaded, backend, device).predict_frames(frames)
    return Comparison.of(frames, predictions, loaded.calibration)


def calibrate(
    model: PathLike,
    data: PathLike | Sequence[PathLike],
    output: PathLike,
    *,
    backend: BackendName = "auto",
    device: str = "auto",
    overwrite: bool = False,
    **reading: Any,
) -> int:
    """Save a copy whose uncertainties are calibrated on `data`; return the frames used."""
    paths = as_paths(data)
    check_output(output, overwrite, model, *paths)
    loaded = with_energy_bar(load_model(model), backend, device)
    check_same_level(loaded.level, level_of_files(paths), str(model), "the data")
    frames = _unseen(loaded, read_frames(paths, ReadSettings.parse(reading)))
    result = calibrated(Evaluator(replace(loaded, wall=None), backend, device), frames)
    # A stripped model stays free of frames.
    kept = spread(frames, MAX_HELD_OUT) if loaded.replay else []
    save_model(replace(result, held_out=kept, trials=[], wall=loaded.wall), output)
    return len(frames)


def _unseen(model: Model, frames: list[Frame]) -> list[Frame]:
    learned = set(map(identity, model.replay))
    unseen = [f for f in frames if identity(f) not in learned and not f.is_isolated_atom]
    if any(identity(frame) in learned for frame in frames):
        raise InputError(
            "the model was trained on some of these frames, which would make it overconfident: "
            "calibrate on frames that it has not seen"
        )
    if (count := sum(frame.forces is not None for frame in unseen)) < MIN_FRAMES:
        raise InputError(
            f"calibration needs {MIN_FRAMES} frames with forces, and there are {count}"
        )
    return unseen
