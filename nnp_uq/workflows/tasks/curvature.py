"""Counting a stationary point's downhill curvatures from the reference's forces alone.

A whole Hessian takes a call for each coordinate. Instead, conjugate gradients balance a random
force, with one call for each product with the Hessian. They cannot lessen that force along a
downhill direction that they have not found. So once little of it is left, none is hidden.
"""

from typing import NamedTuple

import numpy as np
from ase import Atoms
from scipy.linalg import eigh

from nnp_uq.dynamics.descent import farthest
from nnp_uq.workflows.limits import Stop
from nnp_uq.workflows.tasks.guide import Guide, with_results
from nnp_uq.workflows.tasks.motions import Motions, moved

_STEP = 0.01  # Å, of the atom that moves most
# eV/Å². The forces that are left at a saddle bend a free rotor's energy about this much.
FLAT = 0.03
# Of the random force. A hidden direction has less than this from the start in 4% of draws.
_LEFT = 0.05
_MOST_CALLS = 50


class Downhill(NamedTuple):
    order: int  # 0, 1, or 2 for two or more
    across: np.ndarray | None = None  # with two: the downhill direction across the path


def downhill_curvatures(guide: Guide, point: Atoms, tangent: np.ndarray, stage: int) -> Downhill:
    """`point` has the reference's results, and the labels of `stage` are steps away from it."""
    motions = Motions(point)
    labels = [label for label in guide.labels if label.query.round == stage]
    direction = motions.without_rigid(tangent.ravel())
    for count in range(1, _MOST_CALLS + 1):
        if len(labels) < count:
            labels.append(guide.probe(moved(point, _STEP * direction / farthest(direction)), stage))
        probes = [with_results(point, label.frame) for label in labels[:count]]
        steps, changes = (
            motions.without_rigid(np.reshape(each, (count, -1)).T)
            for each in (
                [probe.positions - point.positions for probe in probes],
                [point.get_forces() - probe.get_forces() for probe in probes],
            )
        )
        hessian = steps.T @ changes
        curvatures, mixtures = eigh((hessian + hessian.T) / 2, steps.T @ steps)
        if (clearly_downhill := np.count_nonzero(curvatures < -FLAT)) > 1:
            first, second = (steps @ mixtures[:, :2]).T
            return Downhill(
                2, first * (second @ tangent.ravel()) - second * (first @ tangent.ravel())
            )

        # A force that has led to one direction says nothing of another that is just as steep.
        force, changes = motions.random_force(seed=int(clearly_downhill)), changes + FLAT * steps
        force -= changes @ np.linalg.solve(steps.T @ changes, steps.T @ force)
        direction = motions.motion_under(force)
        if force @ direction < _LEFT**2:
            return Downhill(int(curvatures[0] < 0))
        resisted = motions.force_for(steps)
        direction -= steps @ np.linalg.solve(steps.T @ resisted, resisted.T @ direction)
    raise Stop(
        f"{_MOST_CALLS} calls did not show whether the highest point is a saddle of first order: "
        "the reference's forces may be too noisy, so converge it more tightly"
    )
