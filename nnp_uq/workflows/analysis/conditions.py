"""What held during a run: its thermostat, its pressure and its time step."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pydantic import Field

from nnp_uq.backends.programs import BackendName
from nnp_uq.dynamics.settings import DynamicsSettings, Integrator
from nnp_uq.errors import InputError
from nnp_uq.runs.folder import RunFolder
from nnp_uq.settings import Settings

_GIVEN = ("timestep", "integrator", "temperature", "pressure", "friction")
_DAMPING = ("temp/csld", "viscous", "gld", "gle", "gjf", "ffl")
_CANONICAL = {"nvt": "nose-hoover", "npt": "npt", "langevin": "langevin", "temp/csvr": "bussi"}
_TARGETS_FIRST = ("langevin", "temp/csvr", "temp/csld", "temp/berendsen", "gjf")
_PRESSURES = ("iso", "aniso", "tri", "x", "y", "z")
_GPA_PER_BAR = 1e-4


class AnalysisSettings(Settings):
    skip: int | None = Field(None, ge=0)  # steps
    models: int = Field(0, ge=0, le=100)
    # Of a script, whose dynamics are not on record.
    timestep: float | None = Field(None, gt=0)
    integrator: Integrator | None = None
    temperature: float | None = Field(None, gt=0)
    pressure: float | None = None
    friction: float | None = Field(None, gt=0)
    seed: int = Field(0, ge=0)
    backend: BackendName = "auto"
    device: str = "auto"


class Conditions(NamedTuple):
    """None stands for what is not known, or was not held."""

    steps: range  # in which they were steady
    timestep: float | None = None  # fs
    friction: float | None = None  # 1/fs
    kelvin: float | None = None
    pressure: float | None = None  # GPa
    dynamics: Mapping[str, Any] | None = None  # with which `md` would do the same
    ramp: str = ""  # what changed before those steps

    @classmethod
    def of(
        cls, folder: RunFolder, run: Mapping[str, Any], given: AnalysisSettings, last: int
    ) -> "Conditions":
        told = given.model_dump(include={*_GIVEN}, exclude_none=True)
        checkpoint = folder.read_checkpoint() if run["command"] == "lammps" else None
        stage = checkpoint.integrator.get("stage") if checkpoint else None
        if told and (stage or run["command"] == "md"):
            raise InputError(f"the run has its {next(iter(told))} on record: leave that out")
        if run["command"] == "md":
            return _of_md({k: run[k] for k in DynamicsSettings.model_fields if k in run}, last)
        if stage:
            return _of_lammps(range(stage["first"], stage["last"] + 1), stage["fs"], stage["fixes"])
        if not told:
            return cls(range(last + 1))
        if missing := [name for name in _GIVEN[:3] if name not in told]:
            raise InputError(f"give the script's {' and '.join(missing)} too")
        return _of_md(told | {"steps": last}, last)


def _of_md(values: Mapping[str, Any], last: int) -> Conditions:
    settings = DynamicsSettings.parse(values)
    is_ramp = settings.final_temperature not in (None, settings.temperature)
    kelvin = settings.temperature_at(settings.ramp_steps or 0)
    steady = {"temperature": kelvin, "final_temperature": None, "ramp_steps": None}
    return Conditions(
        range(settings.ramp_steps or 0 if is_ramp else 0, last + 1),
        settings.timestep,
        settings.friction if settings.integrator == "langevin" else 0.0,
        None if settings.integrator == "nve" else kelvin,
        settings.pressure or 0.0 if settings.is_npt else None,
        settings.model_dump() | steady,
        "the temperature is ramped" * is_ramp,
    )


def _of_lammps(steps: range, timestep: float, commands: Sequence[str]) -> Conditions:
    """From the fixes of its last stretch of dynamics."""
    fixes = {words[3]: words[4:] for words in map(str.split, commands)}
    temperatures = [_pair(words) for style, words in fixes.items() if style in _TARGETS_FIRST]
    temperatures += [_pair(w[1:]) for style, w in fixes.items() if style == "temp/rescale"]
    temperatures += [pair for s in ("nvt", "npt") for pair in _after(fixes.get(s, ()), ("temp",))]
    barostats = [fixes[style] for style in ("npt", "nph", "press/berendsen") if style in fixes]
    pressures = [pair for words in barostats for pair in _after(words, _PRESSURES)]
    if "deform" in fixes or any(start != end for start, end in (*temperatures, *pressures)):
        return Conditions(range(0), ramp="the script's last run ramps or deforms the box")
    friction = math.inf if fixes.keys() & {*_DAMPING} else 0.0
    if "langevin" in fixes:
        friction = 1e-3 / float(fixes["langevin"][2])
    kinds = [_CANONICAL[style] for style in fixes if style in _CANONICAL]
    kelvin = temperatures[0][0] if len({*temperatures}) == 1 and kinds else None
    pressure = _GPA_PER_BAR * pressures[0][0] if len({*pressures}) == 1 else None
    dynamics: dict[str, Any] | None = None
    is_plain = fixes.keys() <= {"nve", *_CANONICAL} and all(c.split()[2] == "all" for c in commands)
    is_isotropic = "npt" not in fixes or "iso" in fixes["npt"]
    if is_plain and is_isotropic and len(kinds) <= 1 and (kelvin or not kinds):
        dynamics = {"timestep": timestep, "temperature": kelvin or 0.0, "pressure": pressure}
        dynamics |= {"friction": friction} if friction else {}
        dynamics = {**dynamics, "integrator": kinds[0] if kinds else "nve"}
    return Conditions(steps, timestep, friction, kelvin, pressure, dynamics)


def _after(words: Sequence[str], keywords: Sequence[str]) -> list[tuple[float, float]]:
    return [_pair(words[place + 1 :]) for place, word in enumerate(words) if word in keywords]


def _pair(words: Sequence[str]) -> tuple[float, float]:
    """A start and an end. A variable may be anything, so it counts as a ramp."""
    try:
        return float(words[0]), float(words[1])
    except (ValueError, IndexError):
        return math.nan, math.nan
