"""The report's charts. Plotly reads markup, so no user's text goes into one."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from scipy.special import chdtri

from nnp_uq.reports import thinning

BLUE, ORANGE, GREEN, PINK, DARK = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#333333"
PURPLE = "#6a3d9a"
# The length, in standard deviations of a component, that 90% of normal errors stay under.
_GUIDE_RATIO = math.sqrt(chdtri(3, 0.1))


@dataclass(frozen=True)
class Axis:
    name: str
    unit: str = ""
    is_logarithmic: bool = False
    is_count: bool = False


UNCERTAINTY = Axis("largest uncertainty", "eV/Å", is_logarithmic=True)
ERROR = Axis("largest force error", "eV/Å", is_logarithmic=True)


class Point(NamedTuple):
    """A click opens the frame of its `name`, or else the one nearest to `at` on the timeline."""

    x: float | str
    y: float
    name: str
    at: float | None


@dataclass(frozen=True)
class Series:
    name: str
    points: Sequence[Point]
    colour: str = BLUE
    style: Literal["points", "line", "both", "dashes", "sticks", "bars"] = "points"
    stand_in: str = "the nearest that the page holds"  # what a point without a frame shows
    band: Sequence[float] = ()  # its half width at each point

    def thinned(self) -> "Series":
        kept = thinning.peaks([point.y for point in self.points], thinning.MOST_POINTS)
        band = [self.band[i] for i in kept] if self.band else ()
        return replace(self, points=[self.points[i] for i in kept], band=band)


@dataclass(frozen=True)
class Guide:
    """The line y = height + slope × x, across the whole chart."""

    name: str
    height: float = 0.0
    slope: float = 0.0


@dataclass(frozen=True)
class Chart:
    key: str
    title: str
    meaning: str
    x: Axis
    y: Axis
    series: Sequence[Series]
    guides: Sequence[Guide] = ()
    empty: str = ""  # said instead, if it has no point
    sections: Sequence[tuple[float, str]] = ()  # where each begins, and its name
    has_twins: bool = False  # Points may cover each other, and clicks then go through them in turn.


def tolerance_line(tolerance: float | None) -> list[Guide]:
    return [] if tolerance is None else [Guide("tolerance", tolerance)]


def errors_against_uncertainty(series: Sequence[Series], tolerance: float | None) -> Chart:
    return Chart(
        "errors",
        "Predicted against true error",
        "One point for each frame, before the model learned it. If an atom's uncertainty is "
        "right, its error is under the solid line nine times in ten, so the worst of many atoms "
        "lies near the line. Far above it, the model was too sure.",
        UNCERTAINTY,
        ERROR,
        series,
        [
            *tolerance_line(tolerance),
            Guide(f"{_GUIDE_RATIO:.1f} × uncertainty", slope=_GUIDE_RATIO),
        ],
        "No prediction has been held against a reference result.",
    )


def time_spent(seconds: Mapping[str, float], rest: str) -> Chart:
    parts = {
        name: seconds[name]
        for name in ("reference", "teacher", "training", "walking")
        if name in seconds
    }
    if "total" in seconds:
        parts[rest] = max(seconds["total"] - sum(parts.values()), 0.0)
    bars = [Point(name, value, f"{name} time", None) for name, value in parts.items()]
    return Chart(
        "time",
        "Where the time went",
        "By the clock, with every resume added up.",
        Axis("part"),
        Axis("time", "s"),
        [Series("time", bars, style="bars", stand_in="as before")],
        empty="No time has been recorded yet.",
    )
