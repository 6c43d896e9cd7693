"""The uncertainty that a model reports for each atom."""

from typing import Any, NamedTuple


class Reported(NamedTuple):
    """Arrays from any back end, or tensors for whoever needs the gradient."""

    nu: Any
    alpha: Any
    beta: Any
    epistemic: Any
    aleatoric: Any
    uncalibrated: Any  # the epistemic deviation that calibration starts from

    def plus(self, epistemic: Any, aleatoric: Any) -> "Reported":
        """With the deviations of another term, which errs independently."""
        unknown, noise = self.epistemic**2 + epistemic**2, self.aleatoric**2 + aleatoric**2
        beta = noise * (self.alpha - 1)
        return Reported(
            noise / unknown, self.alpha, beta, unknown**0.5, noise**0.5, self.uncalibrated
        )
