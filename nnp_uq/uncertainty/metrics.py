"""How well an uncertainty describes the errors. A score that is not defined is None."""

import numpy as np
import scipy  # Its `stats` is slow to import, and comes when it is first used.

WORST_SHARE = 0.05


def spearman(uncertainty: np.ndarray, error: np.ndarray) -> float | None:
    if len(error) < 3 or np.ptp(uncertainty) == 0 or np.ptp(error) == 0:
        return None
    return float(scipy.stats.spearmanr(uncertainty, error).statistic)


def auroc(uncertainty: np.ndarray, error: np.ndarray, share: float = WORST_SHARE) -> float | None:
    """The chance that one of the worst errors has a larger uncertainty than one of the rest."""
    if len(error) == 0:
        return None
    worst = error > np.quantile(error, 1 - share)
    count = int(worst.sum())
    if count == 0:
        return None
    wins = scipy.stats.rankdata(uncertainty)[worst].sum() - count * (count + 1) / 2
    return float(wins / (count * (len(error) - count)))


def remaining_rmse(
    uncertainty: np.ndarray, squared_error: np.ndarray, sizes: np.ndarray, dropped: float
) -> float:
    """RMSE once the most uncertain share of items is gone; each sums `sizes` squared errors."""
    kept = np.argsort(uncertainty, kind="stable")[: max(1, round(len(sizes) * (1 - dropped)))]
    return float(np.sqrt(squared_error[kept].sum() / sizes[kept].sum()))
