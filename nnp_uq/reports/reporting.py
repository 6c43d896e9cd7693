"""A run, or a model with structures, as a page in a file or in a notebook."""

import html
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ase import Atoms

from nnp_uq.backends.evaluator import Evaluator
from nnp_uq.data.frames import Frame
from nnp_uq.data.structures import read_unlabelled
from nnp_uq.errors import InputError
from nnp_uq.files import PathLike, check_output, write_text
from nnp_uq.model.file import load_model
from nnp_uq.reports.content import Content
from nnp_uq.reports.of_md import md_content
from nnp_uq.reports.of_rounds import rounds_content
from nnp_uq.reports.of_structures import structures_content
from nnp_uq.reports.page import render
from nnp_uq.runs.folder import RunFolder
from nnp_uq.workflows.classify import Classifier

Structures = PathLike | Atoms | Sequence[Atoms]


def report(
    source: PathLike,
    output: PathLike,
    *,
    structures: Structures | None = None,
    examples: PathLike | Sequence[PathLike] = (),
    overwrite: bool = False,
) -> Path:
    """Write the page of a run folder, or of a model with `structures`.

    With `examples`, as for `classify`, atoms can also be coloured by their class.
    """
    if Path(output).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{output}: a report's name must end in .html")
    check_output(output, overwrite)
    write_text(output, render(_content(source, structures, examples)))
    return Path(output)


@dataclass(frozen=True)
class View:
    page: str = field(repr=False)
    height: int

    def _repr_html_(self) -> str:
        return (
            f'<iframe sandbox="allow-scripts" style="width:100%;height:{self.height:d}px;border:0" '
            f'srcdoc="{html.escape(self.page)}"></iframe>'
        )


def view(
    source: PathLike,
    structures: Structures | None = None,
    *,
    examples: PathLike | Sequence[PathLike] = (),
    height: int = 900,
) -> View:
    """The same page, as the result of a notebook's cell."""
    return View(render(_content(source, structures, examples)), height)


def _content(
    source: PathLike, structures: Structures | None, examples: PathLike | Sequence[PathLike]
) -> Content:
    if not Path(source).exists():
        raise InputError(f"{source}: no such run folder or model")
    folder = RunFolder(source)
    model = folder.model if folder.path.is_dir() else Path(source)
    if structures is not None:
        is_file = isinstance(structures, str | Path)
        title = f"{model.name} on {Path(str(structures)).name}" if is_file else model.name
        content = structures_content(Evaluator(load_model(model)), _frames(structures), title)
    elif (settings := folder.read_settings()) is None:
        raise InputError(f"{source} is not a run folder: give one, or a model and structures")
    elif settings["command"] == "learn":
        content = rounds_content(folder, settings)
    else:
        content = md_content(folder, settings)
    if examples:
        frames = [Frame(shot.atoms, origin=shot.caption) for shot in content.shots]
        named = Classifier(Evaluator(load_model(model)), examples).name(frames)
        for frame, (names, doubts) in zip(frames, named, strict=True):
            frame.atoms.arrays.update({"class": names, "class_uncertainty": doubts})
    return content


def _frames(structures: Structures) -> list[Frame]:
    if isinstance(structures, (str, os.PathLike)):
        return read_unlabelled(structures)
    images: Sequence[Atoms] = [structures] if isinstance(structures, Atoms) else structures
    if not images:
        raise InputError("there is no structure to show")
    return [Frame(atoms.copy(), origin=f"frame {index}") for index, atoms in enumerate(images)]
