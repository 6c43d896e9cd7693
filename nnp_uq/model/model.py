"""Everything that a model file holds."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from ase.data import chemical_symbols
from pydantic import ConfigDict

from nnp_uq.data.frames import Frame
from nnp_uq.data.level import Level
from nnp_uq.errors import InputError
from nnp_uq.model.architecture import Architecture
from nnp_uq.model.core import ELEMENT_ROWS
from nnp_uq.model.offsets import Offsets
from nnp_uq.model.potential import Potential
from nnp_uq.model.spacing import Spacing
from nnp_uq.settings import Settings
from nnp_uq.uncertainty.calibration import Calibration, Score


class History(Settings):
    """Where a model came from."""

    model_config = ConfigDict(extra="ignore")

    training: dict[str, Any] | None = None  # settings, steps and seconds of `train`
    updates: int = 0  # on-the-fly updates since
    rejected_updates: int = 0  # those of them that left the weights as they were
    ancestor: str | None = None  # SHA-256 of the file that those started from, or "nothing"
    last_label: str | None = None  # fingerprint of the last stored label that it has learned


@dataclass(frozen=True, eq=False)
class Model:
    members: list[Potential]  # more than one make an ensemble
    elements: list[int]
    offsets: Offsets
    calibration: Calibration = field(default_factory=lambda: Calibration.fit([], ELEMENT_ROWS))
    level: Level | None = None
    replay: list[Frame] = field(default_factory=list)
    held_out: list[Frame] = field(default_factory=list)
    # Recent reference results, each scored before the model learned it.
    trials: list[Score] = field(default_factory=list)
    history: History = field(default_factory=History)
    spacing: Spacing | None = None  # once it has learned on the fly

    @property
    def shape(self) -> Architecture:
        return self.members[0].network.shape

    @cached_property
    def _is_known(self) -> np.ndarray:
        return np.isin(np.arange(ELEMENT_ROWS), self.elements)

    def knows(self, numbers: np.ndarray) -> bool:
        return bool(self._is_known[numbers].all())

    def check_elements(self, numbers: np.ndarray) -> None:
        if not self.knows(numbers):
            unseen = sorted(set(numbers.tolist()) - set(self.elements))
            raise InputError(
                f"the model has not seen {_symbols(unseen)}: it knows {_symbols(self.elements)}"
            )

    def check_calibrated(self) -> None:
        if not self.calibration.is_established:
            raise InputError("the model is not calibrated, so no threshold can vouch for it")

    def check_state(self, charge: int | None, spin: int | None) -> None:
        """The network is blind to charge and spin: it has those of its labels."""
        level = self.level or {}
        known = {"charge": level.get("charge"), "spin": level.get("spin")}
        if "multiplicity" in level:
            known["spin"] = level["multiplicity"] - 1
        for name, value in (("charge", charge), ("spin", spin)):
            if value is not None and value != (known[name] or 0):
                raise InputError(
                    f"a model alone cannot take {name} {value}: it has that of its labels "
                    f"({'not recorded' if known[name] is None else known[name]})"
                )


def _symbols(numbers: list[int]) -> str:
    return ", ".join(chemical_symbols[number] for number in numbers)
