"""One HTML file that needs no network: the content as JSON, with the code that shows it."""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import asdict, is_dataclass
from string import Template
from typing import Any

import numpy as np
from ase.data import chemical_symbols, covalent_radii
from ase.data.colors import jmol_colors
from matplotlib import colormaps
from matplotlib.colors import to_hex

from nnp_uq.reports import libraries
from nnp_uq.reports.charts import Chart, Point, Series
from nnp_uq.reports.content import Content, Opening
from nnp_uq.reports.drawing import COLOUR_MAP
from nnp_uq.reports.libraries import ASSETS
from nnp_uq.reports.shots import Shot
from nnp_uq.reports.thinning import MOST_ATOMS, what_was_dropped

_SCRIPTS = ("elements", "saving", "plots", "colouring", "camera", "scene", "player", "page")


def render(content: Content) -> str:
    text = json.dumps(_plain(_data(content)), separators=(",", ":"), allow_nan=False)
    own = [(ASSETS / f"{name}.js").read_text("utf-8") for name in _SCRIPTS]
    return Template((ASSETS / "page.html").read_text("utf-8")).substitute(
        style=(ASSETS / "page.css").read_text("utf-8"),
        data=text.replace("<", "\\u003c"),  # No user's text can then end its element.
        scripts="\n".join(
            f"<script>{_inline(each)}</script>" for each in libraries.scripts() + own
        ),
    )


def _data(content: Content) -> dict[str, Any]:
    shots, dropped = content.shots, list(content.dropped)
    classes = sorted({str(n) for shot in shots for n in set(shot.atoms.arrays.get("class", ()))})
    numbers = sorted({number for shot in shots for number in np.unique(shot.atoms.numbers)})
    if any(len(shot.atoms) > MOST_ATOMS for shot in shots):
        which = "most uncertain atoms, or those nearest to its region"
        dropped.append(f"A frame shows only its {MOST_ATOMS:,} {which}.")
    for chart in content.charts:
        for series in chart.series:
            what = f"points of “{series.name}” in “{chart.title}”"
            dropped += what_was_dropped(what, len(series.thinned().points), len(series.points))
    links = _Links(shots)
    return {
        "title": content.title,
        "result": content.result,
        "opening": content.opening and _opening(content.opening, shots),
        "shots": [shot.for_page(classes) for shot in shots],
        "charts": [links.chart(chart) for chart in content.charts],
        "classes": classes,
        "elements": {chemical_symbols[number]: _element(number) for number in numbers},
        "colours": [to_hex(colour) for colour in colormaps[COLOUR_MAP](np.linspace(0, 1, 64))],
        "dropped": dropped,
        "licences": libraries.licences(),
    }


def _opening(opening: Opening, shots: Sequence[Shot]) -> dict[str, Any]:
    shot, quantity = opening.shot, opening.quantity
    plain = "element" if shot.parts is None else "part"
    # A label of format 1 has its largest error, but not each atom's.
    shown = next((name for name in (quantity, "epistemic") if shot.worst(name)), plain)
    sentence = f"{opening.reason} is {shot.name}"
    if worst := shot.worst(quantity):
        (atom, value), word = worst, "off" if quantity == "error" else "uncertain"
        sentence += f": atom {atom} ({shot.atoms.symbols[atom]}), {word} by {value:.3g} eV/Å"
    return {"shot": shots.index(shot), "quantity": shown, "sentence": f"{sentence}."}


def _element(number: int) -> dict[str, Any]:
    colour = jmol_colors[min(number, len(jmol_colors) - 1)]
    return {"radius": covalent_radii[number], "colour": to_hex(colour)}


class _Links:
    """Gives each point of a chart the frame that a click on it shows."""

    def __init__(self, shots: Sequence[Shot]) -> None:
        self._named = {shot.name: index for index, shot in enumerate(shots)}
        self._places = np.array([shot.at for shot in shots])

    def chart(self, chart: Chart) -> dict[str, Any]:
        series = [self._series(each.thinned()) for each in chart.series if each.points]
        return {**vars(chart), "series": series}

    def _series(self, series: Series) -> dict[str, Any]:
        return {
            "name": series.name,
            "colour": series.colour,
            "style": series.style,
            "x": [point.x for point in series.points],
            "y": [point.y for point in series.points],
            "band": series.band,
            "links": [self._link(point, series) for point in series.points],
        }

    def _link(self, point: Point, series: Series) -> dict[str, Any]:
        if point.name in self._named:
            return {"name": point.name, "shot": self._named[point.name]}
        if point.at is None or not self._named:
            return {"name": point.name, "stand_in": series.stand_in}
        nearest = np.abs(self._places - point.at).argmin()
        is_meant = self._places[nearest] == point.at
        stand_in = series.stand_in if is_meant else Series.stand_in
        return {"name": point.name, "shot": nearest, "stand_in": stand_in}


def _inline(script: str) -> str:
    return re.sub(r"<(?=/script|!--)", r"\\x3C", script, flags=re.IGNORECASE)


def _plain(value: Any) -> Any:
    """JSON has no infinity, and eight digits are plenty."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, float):
        return float(f"{value:.8g}") if math.isfinite(value) else None
    if isinstance(value, dict):
        return {name: _plain(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return _plain(asdict(value)) if is_dataclass(value) and not isinstance(value, type) else value
