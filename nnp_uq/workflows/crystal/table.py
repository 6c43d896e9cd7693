"""A crystal's table of properties, with each number's source, and its files."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nnp_uq.crystals.phonons import splitting
from nnp_uq.crystals.search import is_lost
from nnp_uq.crystals.survey import instabilities
from nnp_uq.crystals.symmetry import bare
from nnp_uq.data.writing import to_extxyz
from nnp_uq.files import write_csv, write_text
from nnp_uq.workflows.crystal.modelled import Modelled, Outcome

Row = Mapping[str, Any]


class Table:
    """`theirs` is the reference's, and may be empty."""

    def __init__(self, theirs: Outcome, ours: Outcome, model: Modelled, matrix: np.ndarray) -> None:
        self._theirs, self._ours, self._model = theirs, ours, model
        self._findings = ours.findings | theirs.findings
        self.rows: dict[str, dict[str, Any]] = {}
        self._differing, self._unfamiliar = list[str](), list[str]()
        for study in {each.name: each for each in (*ours.studies, *theirs.studies)}.values():
            if study.name not in self._findings:
                continue
            source, best = ("reference", theirs) if study.name in theirs.findings else ("nnp", ours)
            own = ours.findings[study.name].values if study.name in ours.findings else {}
            atoms = max(len(best.results[name]) for name in study.structures)
            for name, (value, unit, _, structure) in best.findings[study.name].values.items():
                row = {"value": float(value), "unit": unit, "source": source}
                row["model"] = float(own[name].value) if name in own else None
                self.rows[name] = row | {"structure": structure, "atoms": atoms}
            self._differing += theirs.differences(study.name, ours)
            for name in study.structures if best is ours else ():
                if name not in self._unfamiliar and not model.is_familiar(ours.results[name]):
                    self._unfamiliar.append(name)
            if study.name == "phonons" and (born := model.born(ours.crystal)) is not None:
                self._add_splitting(splitting(best.results, matrix, born))

    def _add_splitting(self, gap: float) -> None:
        own = {"value": gap, "model": gap, "source": "nnp"}
        self.rows["lo_to_splitting"] = self.rows["phonon_highest"] | own

    def summary(self, moved: Sequence[str]) -> dict[str, Any]:
        causes, results = instabilities(self._findings), self._ours.results | self._theirs.results
        is_known = causes or {"elasticity", "phonons"} <= self._findings.keys()
        cautions = {
            "The crystal is unstable, so it has no defects or thermal properties: {}": causes,
            "The model still differs from the reference on {}": self._differing,
            "The model has moved these since the reference gave their numbers: {}": moved,
            "No minimum or saddle was found for these, whose numbers are left out: {}": [
                name for name, atoms in results.items() if is_lost(atoms)
            ],
            "Unlike the model's training set, so that their numbers may be far off: {}": (
                self._unfamiliar
            ),
        }
        warnings = [text.format("; ".join(names)) for text, names in cautions.items() if names]
        if "thermal" in self._findings and not self._findings["thermal"].values:
            warnings.append(
                "There are no thermal numbers: at that temperature the lattice grows by over 2%, "
                "or a phonon turns soft"
            )
        return {
            "properties": self.rows,
            "space_group": self._ours.crystal.symmetry.international,
            "stable": not causes if is_known else None,
            "differing": self._differing,
            "unfamiliar": self._unfamiliar,
            "warnings": warnings,
        }

    def write(self, folder: Path) -> None:
        columns = ("value", "unit", "source", "model", "atoms")
        rows = [[name, *(row[each] for each in columns)] for name, row in self.rows.items()]
        write_csv(folder / "properties.csv", [["name", *columns], *rows])
        crystal = (self._theirs if self._theirs.results else self._ours).crystal
        write_text(folder / "crystal.xyz", to_extxyz(bare(crystal.conventional), {}))
        frames, files = [], dict[str, list[list[Any]]]()
        for source, outcome in (("reference", self._theirs), ("nnp", self._ours)):
            for name, atoms in outcome.results.items():
                (named := bare(atoms)).info = {"name": name, "source": source}
                named.arrays["epistemic"] = self._model.calculator.get_property("epistemic", atoms)
                frames.append(to_extxyz(named, atoms.calc.results))
            for findings in outcome.findings.values():
                for name, curve in findings.curves.items():
                    points = zip(*(each.tolist() for each in curve.values()), strict=True)
                    files.setdefault(name, [["source", *curve]])
                    files[name] += [[source, *point] for point in points]
        write_text(folder / "structures.xyz", "".join(frames))
        for name, lines in files.items():
            write_csv(folder / f"{name}.csv", lines)


def headline(summary: Mapping[str, Any]) -> str:
    rows, crystal = summary["properties"], f"The crystal ({summary['space_group']})"
    checked, differing = (
        sum(r["source"] == "reference" for r in rows.values()),
        summary["differing"],
    )
    if summary["stable"] is False:
        return f"{crystal} is unstable."
    if not checked:
        return f"{crystal} has {len(rows)} numbers from the model, which nothing has checked."
    verdict = f"differs on {len(differing)}" if differing else "agrees with all"
    others = f" The model alone gives {len(rows) - checked} more." * (len(rows) > checked)
    return f"{crystal} has {checked} numbers from the reference, and the model {verdict}.{others}"


def cells(name: str, row: Row) -> list[str]:
    """The name, the reference's number, the model's, and the unit."""
    style = ".4f" if row["unit"] in ("Å", "eV/atom") else "#.4g"
    numbers = row["value"] if row["source"] == "reference" else None, row["model"]
    return [name, *("" if each is None else format(each, style) for each in numbers), row["unit"]]
