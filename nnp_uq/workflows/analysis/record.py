"""An analysis as plain values: for analysis.json, for the CSV files, and in words."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from nnp_uq.analysis.observable import Estimate

Record = Mapping[str, Any]
CURVES = (
    *("radial_distribution", "distance_distribution", "squared_displacement"),
    *("vibrational_spectrum", "infrared_spectrum"),
)
_NUMBERS = ("density", "enthalpy", "potential_energy", "diffusion", "coordination")
_BANDS = ("vibrational_bands", "infrared_bands")
_SOURCES = {"reference": "checks", "models": "models", None: "not known"}
HEADINGS = ("quantity", "value", "error", "unit", "model error", "from")


def record_of(estimates: Sequence[Estimate]) -> dict[str, Any]:
    """The numbers by name, and the `curves`."""
    numbers, curves = dict[str, Any](), dict[str, Any]()
    for each in estimates:
        names = ("value", "error", "model_error", "model_error_from", "shift", "unit")
        entry = {name: np.asarray(getattr(each, name)).tolist() for name in names} | each.details
        if each.grid is not None:
            grid = each.grid._asdict() | {"values": each.grid.values.tolist()}
            curves.setdefault(each.name[0], {"grid": grid, "parts": {}})["parts"][each.name[1]] = (
                entry
            )
            continue
        place = numbers
        for name in each.name[:-1]:
            place = place.setdefault(name, {})
        place[each.name[-1]] = entry
    numbers |= {name: [*numbers[name].values()] for name in _BANDS if name in numbers}
    return numbers | {"curves": curves}


def rows_of(curve: Record) -> Iterator[Sequence[object]]:
    """For a CSV file. A model error that is not known is left blank."""
    grid = curve["grid"]
    columns = {grid["name"]: grid["values"]}
    for part, entry in curve["parts"].items():
        blank = [None] * len(grid["values"])
        columns[part], columns[f"{part}_error"] = entry["value"], entry["error"]
        columns[f"{part}_model_error"] = entry["model_error"] or blank
    yield [*columns]
    for row in zip(*columns.values(), strict=True):
        yield ["" if value is None else f"{value:.6g}" for value in row]


def table_of(record: Record) -> list[list[str]]:
    """Under `HEADINGS`."""
    return [_cells(name, entry) for name, entry in _named(record)]


def _named(record: Record) -> Iterator[tuple[str, Record]]:
    for name in (each for each in _NUMBERS if each in record):
        if "value" in (entries := record[name]):
            yield name.replace("_", " ") + ", as imposed" * ("imposed" in entries), entries
            continue
        for part, entry in entries.items():
            if "cutoff" in entry:
                centre, other = part.split("-")
                yield f"{other} within {entry['cutoff']:.2f} Å of {centre}", entry
            else:
                yield f"{name} of {part}", entry
    for name in _BANDS:
        for number, band in enumerate(record.get(name, ()), start=1):
            for what, entry in band.items():
                which = ", intensity" * (what == "intensity")
                yield f"{name.replace('_bands', ' band')} {number}{which}", entry


def _cells(name: str, entry: Record) -> list[str]:
    """To the second digit of the error."""
    value, error, unit = entry["value"], entry["error"], entry["unit"]
    scale = 1.0
    if unit == "cm²/s":
        scale, unit = 1e5, "10⁻⁵ cm²/s"
    decimals = min(max(1 - math.floor(math.log10(scale * error)), 0), 6) if error > 1e-12 else 4

    def text(number: float | None) -> str:
        return "" if number is None else f"{scale * number:.{decimals}f}"

    source = "" if "imposed" in entry else _SOURCES[entry["model_error_from"]]
    return [name, text(value), text(error), unit, text(entry["model_error"]), source]


def stretch_in_words(record: Record) -> str:
    length = f"{record['picoseconds']:.3g} ps in " if record["picoseconds"] else ""
    text = (
        f"Steps {record['first_step']:,} to {record['last_step']:,} are analysed: "
        f"{length}{record['frames']:,} frames."
    )
    if why := record["skipped_because"]:
        text += f" Those before are left out{', ' if why == 'as asked' else ': '}{why}."
    return text


def remarks_of(record: Record) -> list[str]:
    """What the reference has checked, and what the run cannot give."""
    entries = [(each["text"], each) for each in record["notes"]]
    for name, each in record["refused"].items():
        what = name.replace(" ", " of ").replace("_", " ")
        entries.append((f"No {what}: {each['why']}", each))
    return [
        f"{text}."
        + (f" {each['advice']}" if each["advice"] else "")
        + (f": {each['command']}" if each["command"] else "." * bool(each["advice"]))
        for text, each in entries
    ]
