"""What is asked of a reference, what it answers, and the label that is kept of both."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from ase import Atoms

from nnp_uq.data.constraints import free_atoms
from nnp_uq.data.frames import Frame
from nnp_uq.data.state import State

Purpose = Literal[
    "given",  # by the user, as to `label`
    "start",  # a structure that a model from nothing begins with
    "rattled",  # a shaken copy of one
    "explored",  # one that a teacher's dynamics reached from there
    "handoff",  # a step that the model was not trusted with
    "ahead",  # a structure that such a step was heading for
    "spot",  # a step that it was trusted with, drawn at random
    "half",  # such a check's region at half its size, to measure what the cut leaves out
    "confirm",  # a geometry at which the user wants the reference's word
    "audit",  # a saved frame, drawn at random afterwards
    "varied",  # a small cell of a crystal's elements
    "property",  # a structure that a crystal's property is computed from
    "selected",  # by a round of `learn`
    "search",  # on the way to a minimum or a saddle
    "mode",  # a step along a vibration
    "window",  # a frame of an umbrella window, to correct its free energy
    "borrowed",  # copied from another store, at no call
    "check",  # a known label, computed again to test the level of theory
]
Standing = Literal["good", "suspect", "excluded"]


@dataclass(frozen=True, eq=False)
class Forecast:
    """What the model said before the label was known. Format 1 kept the uncertainties alone."""

    epistemic: np.ndarray
    aleatoric: np.ndarray
    energy: float | None = None
    forces: np.ndarray | None = None
    force_error_bound: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Region:
    """Where a structure was cut from a larger one."""

    box_atoms: np.ndarray  # each atom's index there; the first is the centre
    core: np.ndarray  # a mask of the atoms whose surroundings are the box's

    def written_on(self, atoms: Atoms) -> Atoms:
        """As columns, for a file."""
        atoms.arrays.update(box_atom=self.box_atoms, core=self.core)
        return atoms

    @classmethod
    def read_from(cls, atoms: Atoms) -> "Region | None":
        arrays = atoms.arrays
        return cls(arrays["box_atom"], arrays["core"]) if "box_atom" in arrays else None


class Half(NamedTuple):
    """The model's errors on a region that was cut around the same atom, at half the size."""

    atoms: np.ndarray  # of its core, as indices in the larger region
    errors: np.ndarray
    region_atoms: int  # the limit that the larger one was cut to
    doublings: float = 1.0  # of that one's size, of which each would change the errors as much


@dataclass(frozen=True, eq=False)
class Query:
    atoms: Atoms
    purpose: Purpose = "given"
    step: int | None = None
    round: int | None = None
    forecast: Forecast | None = None
    chance: float | None = None  # with which a random check was drawn
    wait: int | None = None  # of a hand-off: the steps accepted since the one before
    region: Region | None = None
    half: Half | None = None  # of a check. Only what it makes of the miss is stored.

    @property
    def is_shaken(self) -> bool:
        """Whether it is a disordered copy of a step's region, which no box ever shows."""
        return self.purpose == "rattled" and self.step is not None

    @property
    def judged(self) -> np.ndarray:
        """A mask of the atoms whose errors count."""
        free = free_atoms(self.atoms)
        return free if self.region is None else free & self.region.core


@dataclass(frozen=True, eq=False)
class Answer:
    frame: Frame
    state: State
    seconds: float = 0.0
    gap: float | None = None  # eV
    s_squared: float | None = None


class Miss(NamedTuple):
    """How wrong a forecast was, on the atoms that are judged."""

    epistemic: float  # the largest that it expected
    error: float  # the longest force error
    force_rmse: float | None = None  # of a component
    energy_error: float | None = None  # of the whole structure
    covered: float | None = None  # share of the atoms within their bound
    free_atoms: int | None = None
    cut: float | None = None  # of a component: the error that a region leaves out, by its half
    region_atoms: int | None = None  # the limit of size that this was measured for

    @classmethod
    def of(cls, query: Query, truth: Frame) -> "Miss | None":
        forecast, free = query.forecast, query.judged
        if forecast is None or forecast.forces is None or truth.forces is None:
            return None
        errors = np.linalg.norm(forecast.forces - truth.forces, axis=1)[free]
        bounds, energy = forecast.force_error_bound, forecast.energy
        is_bounded = bounds is not None and np.isfinite(bounds).all() and len(errors) > 0
        cut: tuple[float, int] | tuple[()] = ()
        if (half := query.half) is not None:
            gaps = (forecast.forces - truth.forces)[half.atoms] - half.errors
            cut = math.sqrt(half.doublings * np.mean(gaps**2)), half.region_atoms
        return cls(
            float(forecast.epistemic[free].max(initial=0)),
            float(errors.max(initial=0)),
            math.sqrt(errors @ errors / max(3 * len(errors), 1)),
            None if energy is None or truth.energy is None else energy - truth.energy,
            float(np.mean(errors <= np.asarray(bounds)[free])) if is_bounded else None,
            len(errors),
            *cut,
        )


@dataclass(frozen=True, eq=False)
class Label:
    query: Query
    answer: Answer
    miss: Miss | None = None
    standing: Standing = "good"
    reason: str = ""  # why it is not good
    row: int = 0  # in its store, from 1

    @property
    def frame(self) -> Frame:
        return self.answer.frame

    @property
    def is_in_use(self) -> bool:
        return self.standing == "good"
