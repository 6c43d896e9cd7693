"""Making one network of a taught model or an ensemble, for speed."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from nnp_uq.backends.evaluator import Evaluator
from nnp_uq.data.compositions import complete_states
from nnp_uq.data.frames import Frame
from nnp_uq.data.structures import read_unlabelled, starting_point
from nnp_uq.data.writing import to_extxyz
from nnp_uq.errors import InputError
from nnp_uq.files import PathLike, as_paths, check_output, write_text
from nnp_uq.model.file import load_model, save_model
from nnp_uq.model.model import Model
from nnp_uq.training.descent import Progress
from nnp_uq.training.fit import TrainingReport, train
from nnp_uq.training.long_range import for_run, with_dipoles
from nnp_uq.training.scoring import calibrated, score
from nnp_uq.training.settings import TrainSettings

_FRAMES, _MOST_COPIES, _RATTLE = 2000, 5, 0.03  # the last in Å


def distil(
    model: PathLike,
    output: PathLike,
    *,
    structures: PathLike | Sequence[PathLike] = (),
    overwrite: bool = False,
    progress: Callable[[Progress], None] | None = None,
    **settings: Any,
) -> TrainingReport:
    """Train on the model's own labels of the frames that it carries, and of `structures`.

    The keywords are those of `train`. The report's errors are against the first model.
    """
    chosen = TrainSettings.parse(settings)
    check_output(output, overwrite, model, *as_paths(structures))
    first = Evaluator(for_run(load_model(model), chosen.long_range, False), *chosen.one_pass)
    first.model.check_calibrated()
    pool = [f for part in first.model.parts for f in (*part.replay, *part.held_out)]
    pool += [frame for path in as_paths(structures) for frame in read_unlabelled(path, chosen)]
    complete_states(pool, first.model.states or {})
    if not pool:
        raise InputError(f"{model} was stripped of its frames: give structures to distil it on")
    # The Coulomb term is kept as it is, and the network copies the rest.
    whole, first = first, Evaluator(replace(first.model, coulomb=None), *chosen.one_pass)
    settings = settings | {"long_range": "off"}
    with TemporaryDirectory() as folder:
        data, trained = Path(folder, "model-labelled.xyz"), Path(folder, "trained.nnp")
        write_text(data, "".join(_labelled(first, _with_copies(pool, chosen.seed))))
        report = train(data, trained, progress=progress, **settings)
        single = Evaluator(load_model(trained), *chosen.one_pass)
    save_model(_with_coulomb_of(whole, _as_unsure_as(first, single), chosen), output)
    return report


def _with_copies(pool: Sequence[Frame], seed: int) -> list[Frame]:
    """Each beside its original, so that the two are held out together."""
    random, frames = np.random.default_rng(seed), []
    for frame in pool:
        for copy in range(min(math.ceil(_FRAMES / len(pool)), _MOST_COPIES)):
            atoms = starting_point(frame.atoms)
            atoms.set_constraint()
            atoms.rattle(_RATTLE * bool(copy), rng=random)
            atoms.info["config_type"] = "model-labelled"
            frames.append(Frame(atoms))
    return frames


def _labelled(first: Evaluator, frames: Sequence[Frame]) -> list[str]:
    return [
        to_extxyz(frame.atoms, Frame(frame.atoms, said.energy, said.forces, said.stress).results())
        for frame, said in zip(frames, first.predict_frames(frames), strict=True)
    ]


def _with_coulomb_of(whole: Evaluator, single: Model, settings: TrainSettings) -> Model:
    replay = [
        Frame(frame.atoms, p.energy, p.forces, p.stress, frame.origin, p.dipole, p.charges)
        for frame, p in zip(single.replay, whole.predict_frames(single.replay), strict=True)
    ]
    term = whole.model.coulomb
    model = replace(single, replay=replay, coulomb=term, long_range=whole.model.long_range)
    if term is None or term.dipole_error is None:
        return model
    own = with_dipoles(Evaluator(model, *settings.one_pass), replay).coulomb
    assert own is not None
    error = own.dipole_error and math.hypot(own.dipole_error, term.dipole_error)
    return replace(model, coulomb=replace(own, dipole_error=error))


def _as_unsure_as(first: Evaluator, single: Evaluator) -> Model:
    """Against the reference it errs by its own error and the first model's."""
    model, trials = single.model, []
    frames = model.held_out
    predictions = zip(single.predict_frames(frames), first.predict_frames(frames), strict=True)
    for frame, (own, theirs) in zip(frames, predictions, strict=True):
        trial = score(model, frame, own)
        errors = np.sqrt(trial.errors**2 + 3 * theirs.epistemic**2)
        total = math.hypot(trial.total_error, theirs.energy_deviation)
        trials.append(trial._replace(errors=errors, total_error=total))
    complete_states(model.replay, states := first.model.states or {})
    kept = {"level": first.model.level, "states": states, "held_out": [], "trials": trials}
    return replace(calibrated(single, [], trials), **kept)  # type: ignore[arg-type]
