"""Predictions set against labels: the numbers behind every error table."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from ase.data import chemical_symbols

from nnp_uq.backends.prediction import Prediction
from nnp_uq.data.frames import Frame
from nnp_uq.uncertainty import metrics
from nnp_uq.uncertainty.calibration import Calibration
from nnp_uq.uncertainty.nig import NIG

COVERAGE_LEVELS = tuple(level / 20 for level in range(1, 20))
DROPPED_SHARES = (0.0, 0.05, 0.1, 0.2, 0.5)

Row = dict[str, Any]


@dataclass(frozen=True)
class Comparison:
    """Axis 0 of a pair is (label, prediction). A missing label is NaN."""

    calibration: Calibration
    # One entry per frame:
    config_types: np.ndarray
    sizes: np.ndarray
    energies: np.ndarray  # (2, B)
    stresses: np.ndarray  # (2, B, 6)
    energy_uncertainty: np.ndarray
    # One entry per atom:
    frame: np.ndarray
    numbers: np.ndarray
    forces: np.ndarray  # (2, N, 3)
    epistemic: np.ndarray
    law: np.ndarray  # (3, N): ν, α, β

    @classmethod
    def of(
        cls, frames: Sequence[Frame], predictions: Iterable[Prediction], calibration: Calibration
    ) -> "Comparison":
        def pair(label: Any, prediction: Any, shape: tuple[int, ...]) -> np.ndarray:
            return np.array(
                [np.full(shape, np.nan) if x is None else x for x in (label, prediction)]
            )

        both = list(zip(frames, predictions, strict=True))
        sizes = np.array([len(frame) for frame in frames])
        return cls(
            calibration,
            config_types=np.array([frame.config_type for frame in frames]),
            sizes=sizes,
            energies=np.stack([pair(f.energy, p.energy, ()) for f, p in both], 1),
            stresses=np.stack([pair(f.stress, p.stress, (6,)) for f, p in both], 1),
            energy_uncertainty=np.array([p.energy_uncertainty for _, p in both]),
            frame=np.repeat(np.arange(len(frames)), sizes),
            numbers=np.concatenate([frame.atoms.numbers for frame in frames]),
            forces=np.concatenate([pair(f.forces, p.forces, (len(f), 3)) for f, p in both], 1),
            epistemic=np.concatenate([p.epistemic for _, p in both]),
            law=np.concatenate([[p.nu, p.alpha, p.beta] for _, p in both], 1),
        )

    @property
    def force_errors(self) -> np.ndarray:
        return np.linalg.norm(self.forces[1] - self.forces[0], axis=1)

    @property
    def energy_errors(self) -> np.ndarray:
        return self.energies[1] - self.energies[0]

    def summary(self) -> dict[str, Any]:
        everything = np.ones(len(self.sizes), dtype=bool)
        return {
            "overall": self._row(everything),
            "by_element": {
                chemical_symbols[number]: self._atom_row(self.numbers == number)
                for number in np.unique(self.numbers)
            },
            "by_config_type": {
                str(name): self._row(self.config_types == name)
                for name in np.unique(self.config_types)
            },
            "coverage_curve": self.coverage_curve(np.isfinite(self.force_errors)),
            "force_rmse_after_dropping": self._after_dropping(),
        }

    def coverage_curve(self, atoms: np.ndarray) -> dict[str, float]:
        """The share of errors within the bound, at each level where there is a bound."""
        ratios = self.force_errors[atoms] / self.epistemic[atoms]
        factors = {level: self.calibration.bound_factor(level) for level in COVERAGE_LEVELS}
        return {
            f"{level:g}": float(np.mean(ratios <= factor))
            for level, factor in factors.items()
            if np.isfinite(factor) and len(ratios)
        }

    def _row(self, frames: np.ndarray) -> Row:
        known = frames & np.isfinite(self.energy_errors)
        bounded = known & np.isfinite(self.energy_uncertainty)
        scaled = np.abs(self.energy_errors[bounded]) / self.energy_uncertainty[bounded]
        return {
            "frames": int(frames.sum()),
            **_errors("energy", (self.energy_errors / self.sizes)[frames]),
            **_errors("stress", (self.stresses[1] - self.stresses[0])[frames]),
            **self._atom_row(frames[self.frame]),
            # A normal law holds 90% within 1.645 standard deviations.
            "energy_coverage": float(np.mean(scaled <= 1.645)) if bounded.any() else None,
            "energy_bar_share": float(bounded.sum() / known.sum()) if known.any() else None,
        }

    def _atom_row(self, atoms: np.ndarray) -> Row:
        known = atoms & np.isfinite(self.force_errors)
        residuals = (self.forces[1] - self.forces[0])[known]
        errors, epistemic = self.force_errors[known], self.epistemic[known]
        curve = self.coverage_curve(known)
        gaps = [abs(share - float(level)) for level, share in curve.items()]
        law = NIG(*torch.from_numpy(self.law[:, known]))
        likelihood = law.negative_log_likelihood(torch.from_numpy(residuals))
        return {
            "atoms": int(atoms.sum()),
            **_errors("force", residuals),
            "epistemic_rms": float(np.sqrt(np.mean(self.epistemic[atoms] ** 2))),
            "spearman": metrics.spearman(epistemic, errors),
            "auroc": metrics.auroc(epistemic, errors),
            "nll": likelihood.mean().item() / 3 if known.any() else None,
            "coverage": curve.get("0.9"),
            "calibration_error": float(np.mean(gaps)) if gaps else None,
        }

    def _after_dropping(self) -> dict[str, float]:
        starts = np.cumsum(self.sizes) - self.sizes
        squared = np.add.reduceat(self.force_errors**2, starts)
        known = np.isfinite(squared)
        uncertainty = np.maximum.reduceat(self.epistemic, starts)[known]
        return {
            f"{share:g}": metrics.remaining_rmse(
                uncertainty, squared[known], 3 * self.sizes[known], share
            )
            for share in DROPPED_SHARES
            if known.any()
        }


def _errors(name: str, differences: np.ndarray) -> Row:
    known = differences[np.isfinite(differences)]
    return {
        f"{name}_mae": float(np.abs(known).mean()) if known.size else None,
        f"{name}_rmse": float(np.sqrt(np.mean(known**2))) if known.size else None,
    }
