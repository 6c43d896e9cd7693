"""A run, or a model with structures, as a page in a file or in a notebook."""

import html
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from ase import Atoms

from nnp_uq.backends.evaluator import Evaluator, check_options
from nnp_uq.backends.programs import BackendName
from nnp_uq.data.frames import Frame
from nnp_uq.data.source import ReadSettings
from nnp_uq.data.structures import read_unlabelled
from nnp_uq.errors import InputError
from nnp_uq.files import PathLike, check_output, write_text
from nnp_uq.model.file import load_model
from nnp_uq.reports.content import Content
from nnp_uq.reports.of_rounds import rounds_content
from nnp_uq.reports.of_steps import steps_content
from nnp_uq.reports.of_structures import structures_content
from nnp_uq.reports.of_tasks import task_content
from nnp_uq.reports.page import render
from nnp_uq.runs.folder import RunFolder
from nnp_uq.task_table import TASKS
from nnp_uq.workflows.classify import Classifier

Structures = PathLike | Atoms | Sequence[Atoms]


def report(
    source: PathLike,
    output: PathLike,
    *,
    structures: Structures | None = None,
    examples: PathLike | Sequence[PathLike] = (),
    backend: BackendName = "auto",
    device: str = "auto",
    overwrite: bool = False,
    **reading: Any,
) -> Path:
    """Write the page of a run folder, or of a model with `structures`.

    With `examples`, as for `classify`, atoms can also be coloured by their class. The
    `backend` and `device` are those of the model, which a run's page needs only for that,
    and for the structure at which it stopped.
    """
    if Path(output).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{output}: a report's name must end in .html")
    check_output(output, overwrite)
    write_text(output, render(_content(source, structures, examples, backend, device, reading)))
    return Path(output)


@dataclass(frozen=True)
class View:
    page: str = field(repr=False)
    height: int

    def _repr_html_(self) -> str:
        return (
            '<iframe sandbox="allow-scripts allow-downloads" '
            f'style="width:100%;height:{self.height:d}px;border:0" '
            f'srcdoc="{html.escape(self.page)}"></iframe>'
        )


def view(
    source: PathLike,
    structures: Structures | None = None,
    *,
    examples: PathLike | Sequence[PathLike] = (),
    backend: BackendName = "auto",
    device: str = "auto",
    height: int = 900,
    **reading: Any,
) -> View:
    """The same page, as the result of a notebook's cell."""
    return View(render(_content(source, structures, examples, backend, device, reading)), height)


def _content(
    source: PathLike,
    structures: Structures | None,
    examples: PathLike | Sequence[PathLike],
    backend: BackendName,
    device: str,
    keywords: Mapping[str, Any],
) -> Content:
    reading = ReadSettings.parse(keywords)
    check_options(backend, device, "float32", 0.9)
    if not Path(source).exists():
        raise InputError(f"{source}: no such run folder or model")
    folder = RunFolder.of(source)
    model = folder.model if folder else Path(source)
    evaluator = cache(lambda: Evaluator(load_model(model), backend, device))
    if structures is not None:
        file = Path(structures) if isinstance(structures, (str, os.PathLike)) else None
        content = structures_content(
            evaluator(), _frames(structures, reading), model, file, reading
        )
    elif folder is None or (settings := folder.read_settings()) is None:
        raise InputError(f"{source} is not a run folder: give one, or a model and structures")
    elif settings["command"] in TASKS:
        content = task_content(folder, settings)
    elif settings["command"] == "learn":
        content = rounds_content(folder, settings)
    else:
        content = steps_content(folder, settings, evaluator)
    if examples and content.shots:
        frames = [Frame(shot.atoms, origin=shot.name) for shot in content.shots]
        named = Classifier(evaluator(), examples, reading=reading).name(frames)
        for frame, (names, uncertainties) in zip(frames, named, strict=True):
            frame.atoms.arrays.update({"class": names, "class_uncertainty": uncertainties})
    return content


def _frames(structures: Structures, reading: ReadSettings) -> list[Frame]:
    if isinstance(structures, (str, os.PathLike)):
        return read_unlabelled(structures, reading)
    images: Sequence[Atoms] = [structures] if isinstance(structures, Atoms) else structures
    if not images:
        raise InputError("there is no structure to show")
    return [Frame(atoms.copy(), origin=f"frame {index}") for index, atoms in enumerate(images)]
