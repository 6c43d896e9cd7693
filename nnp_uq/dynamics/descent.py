"""L-BFGS that only goes downhill. ASE's takes in a negative curvature, and climbs to a saddle."""

from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.optimize import LbfgsInvHessProduct

_STIFFNESS = 70.0  # eV/Å², of a direction that it has not been along
_LONGEST_STEP = 0.1  # Å
_MOST_STEPS, _MEMORY = 200, 30


def farthest(motion: np.ndarray) -> float:
    """How far it takes any atom."""
    return float(np.linalg.norm(motion.reshape(-1, 3), axis=1).max())


def descend(atoms: Any, fmax: float) -> Iterator[None]:
    """Move the atoms, or a filter of them, and yield after each step."""
    steps: deque[np.ndarray] = deque(maxlen=_MEMORY)
    changes: deque[np.ndarray] = deque(maxlen=_MEMORY)
    forces = atoms.get_forces().ravel()
    onward = np.zeros_like(forces)
    for _ in range(_MOST_STEPS):
        if farthest(forces) < fmax:
            return
        step = forces / _STIFFNESS
        if steps:
            step = LbfgsInvHessProduct(np.array(steps), np.array(changes)).matvec(step)
        step = step + onward
        step *= min(_LONGEST_STEP / farthest(step), 1)
        positions, earlier = atoms.get_positions(), forces
        atoms.set_positions(positions + step.reshape(-1, 3))
        step, forces = (atoms.get_positions() - positions).ravel(), atoms.get_forces().ravel()
        if step @ (earlier - forces) > 0:
            steps.append(step)
            changes.append((earlier - forces) / _STIFFNESS)
            onward = np.zeros_like(forces)
        else:  # The slope grows steeper, so the next step may be longer.
            onward = 2 * step
        yield
