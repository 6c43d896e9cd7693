"""What describes a stretch of molecular dynamics."""

import math
from typing import Literal, Self

from ase import Atoms
from pydantic import Field, model_validator

from nnp_uq.settings import Settings

Integrator = Literal["langevin", "bussi", "nose-hoover", "npt", "npt-anisotropic", "nve"]

# A run has blown up at this multiple of its temperature, though not below this many kelvin.
_TOO_HOT, _LEAST_TOO_HOT = 10, 5000.0
# In fs, for hydrogen and at most. Between them it grows as a vibration's period does.
_TIMESTEPS = (0.5, 4.0)


class DynamicsSettings(Settings):
    steps: int = Field(ge=0)
    temperature: float = Field(ge=0)  # K
    final_temperature: float | None = Field(None, ge=0)
    ramp_steps: int | None = Field(None, ge=1)
    timestep: float = Field(gt=0, le=50)  # fs
    integrator: Integrator = "langevin"
    friction: float = Field(0.01, gt=0)  # 1/fs
    damping: float = Field(100.0, gt=0)  # fs
    pressure: float | None = None  # GPa
    pressure_damping: float = Field(1000.0, gt=0)  # fs
    max_temperature: float | None = Field(None, gt=0)

    @model_validator(mode="after")
    def _fits_the_integrator(self) -> Self:
        if self.pressure is not None and not self.is_npt:
            raise ValueError("a pressure needs the integrator npt or npt-anisotropic")
        if self.final_temperature is not None and self.integrator == "nve":
            raise ValueError("a ramp needs a thermostat, and nve has none")
        if self.ramp_steps is not None and self.final_temperature is None:
            raise ValueError("ramp_steps needs a final_temperature")
        is_frozen = 0 in (self.temperature, self.final_temperature)
        if is_frozen and self.integrator not in ("langevin", "nve"):
            raise ValueError(f"{self.integrator} needs temperatures above 0")
        return self

    @property
    def is_npt(self) -> bool:
        return self.integrator.startswith("npt")

    @property
    def highest_temperature(self) -> float:
        return max(self.temperature, self.final_temperature or 0.0)

    @property
    def temperature_limit(self) -> float:
        return self.max_temperature or max(_TOO_HOT * self.highest_temperature, _LEAST_TOO_HOT)

    def temperature_at(self, step: int) -> float:
        if self.final_temperature is None or self.ramp_steps is None:
            return self.temperature
        done = min(step / self.ramp_steps, 1.0)
        return (1 - done) * self.temperature + done * self.final_temperature


def fitting_timestep(atoms: Atoms) -> float:
    """In fs."""
    fitting = min(_TIMESTEPS[0] * math.sqrt(atoms.get_masses().min()), _TIMESTEPS[1])
    return round(fitting, 1) or fitting
