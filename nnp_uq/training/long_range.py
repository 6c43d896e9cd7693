"""Whether a model has a Coulomb term, and when that is fitted anew."""

from collections.abc import Sequence
from dataclasses import replace

from nnp_uq.backends.evaluator import Evaluator
from nnp_uq.data.elements import can_be_polar
from nnp_uq.data.frames import Frame, elements_of
from nnp_uq.data.level import has_solvent
from nnp_uq.errors import InputError
from nnp_uq.model.coulomb import LongRange
from nnp_uq.model.model import Model

# A refit disturbs the network, so it waits until the labels are this many times as many or large.
_GROWTH = 1.5


def wants_coulomb(model: Model) -> bool:
    """The term is that of a vacuum, and a solvent screens it: water by a factor of 78."""
    is_unscreened = can_be_polar(model.elements) and not has_solvent(model.level)
    return model.long_range == "on" or (model.long_range == "auto" and is_unscreened)


def with_coulomb(model: Model, frames: Sequence[Frame], base: Model | None = None) -> Model:
    """Fitted to these labels. The networks and the offsets have yet to follow."""
    if not wants_coulomb(model):
        return replace(model, coulomb=None)
    from nnp_uq.training.charges.fitting import fitted_coulomb  # Numba is slow to import.

    term = fitted_coulomb(frames, model.shape.cutoff)
    base = base or model.base
    taught = base.coulomb if base and base.has_charges else None
    if taught is not None and not term.is_determined:  # A teacher has many more labels.
        own = {"frames": term.frames, "largest": term.largest, "fragments": term.fragments}
        term = replace(taught, readout=None, dipole_error=None, **own)  # type: ignore[arg-type]
    elif model.long_range == "on" and not term.is_determined:
        term = replace(term.with_weights(0 * term.weights), is_determined=True, relative_error=0.0)
    return replace(model, coulomb=term)


def is_refit_due(model: Model, new: Sequence[Frame]) -> bool:
    if (term := model.coulomb) is None:
        return wants_coulomb(model)
    from nnp_uq.training.charges.fitting import has_new_fragments

    charges = {frame.charge for frame in model.replay}
    return (
        len(model.replay) + len(new) >= _GROWTH * term.frames
        or max(map(len, new)) >= _GROWTH * term.largest
        or not set(elements_of(new)) <= set(elements_of(model.replay))
        or any(frame.charge not in charges or has_new_fragments(term, frame) for frame in new)
    )


def having_learned(model: Model, frames: Sequence[Frame]) -> Model:
    if model.coulomb is None:
        return model
    from nnp_uq.training.charges.fitting import with_labels

    return replace(model, coulomb=with_labels(model.coulomb, frames))


def with_dipoles(evaluator: Evaluator, frames: Sequence[Frame]) -> Model:
    """The evaluator's model, whose dipoles follow its network's features as they are now."""
    if evaluator.model.coulomb is None:
        return evaluator.model
    from nnp_uq.training.charges.dipoles import with_readout

    return replace(evaluator.model, coulomb=with_readout(evaluator, frames))


def for_run(model: Model, asked: LongRange, learns: bool) -> Model:
    """A model keeps its own setting under "auto". Its network has learned what its term leaves."""
    if asked == "off" and model.has_charges:
        raise InputError(
            "the model has charges, which its network relies on: leave long_range at auto, or "
            "train it on without them, by `nnp-uq train --start-from MODEL --long-range off`"
        )
    if asked == "on" and not model.has_charges and not learns:
        raise InputError(
            "the model has no charges, and gains them only by learning: give a reference, or "
            "train it on, by `nnp-uq train --start-from MODEL --long-range on`"
        )
    if asked in ("auto", model.long_range) or model.has_charges:
        return model
    return replace(model, long_range=asked, coulomb=None)
