"""Models that are put together by hand."""

from dataclasses import replace

import numpy as np

from nnp_uq.model.coulomb import Coulomb
from nnp_uq.model.fragments import KnownFragments
from nnp_uq.training.charges.kinds import kinds_of


def with_charges(model):
    """A model of copper and gold, with ions and with charges that follow the geometry."""
    blank = Coulomb.uncharged(model.shape.cutoff, kinds_of([29, 79]))
    term = blank.with_weights(np.random.default_rng(0).normal(0, 0.01, len(blank.weights)))
    ions = 0.3 * (np.arange(len(term.ions)) == 29)
    neutral = KnownFragments().including((np.array([z]), 0, 0.0, True) for z in (29, 79))
    own = {"by_distance": term.by_distance - term.by_distance.swapaxes(0, 1), "ions": ions}
    term = replace(term, **own, is_determined=True, fragments=neutral, relative_error=0.1)
    return replace(model, coulomb=term, long_range="on")
