"""The commands whose results the reference checks."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import nnp_uq
from nnp_uq.cli import options
from nnp_uq.cli.display import say
from nnp_uq.errors import InputError

Structure = Annotated[Path | None, Argument(help="Structure file. Its last frame is taken.")]
Fmax = Annotated[float | None, Option(help="The reference's largest force, in eV/Å.")]
_STRUCTURES = ("structure", "start", "end")


def _shared(
    output: options.RunOutput,
    reference: Annotated[str | None, Option(help=options.REFERENCE_HELP)] = None,
    model: options.FirstModel = None,
    teacher: options.Teacher = None,
    max_calls: Annotated[int | None, Option(help="The budget of reference calls.")] = None,
    minutes: Annotated[float | None, Option(help="Pause within this time.")] = None,
    charge: options.Charge = None,
    spin: options.Spin = None,
    workers: options.Workers = None,
    threads: options.Threads = None,
    scheduler: options.Scheduler = None,
    cluster: options.Cluster = None,
    label_minutes: options.LabelMinutes = None,
    seed: options.Seed = None,
    backend: options.Backend = None,
    device: options.Device = None,
    config: options.Config = None,
) -> None:
    """Its parameters are every task's."""


def _task(own: Callable[..., None]) -> Callable[..., None]:
    """A command of that name, with these parameters and the shared ones."""

    @functools.wraps(own)
    def command(output: Path, config: Path | None, reading: dict[str, Any], **flags: Any) -> None:
        given = [flags.pop(name) for name in _STRUCTURES if name in flags]
        settings = options.configured(config, options.given(**flags) | reading)
        recorded = settings.pop("structures", None)
        if len(structures := [each for each in given if each] or recorded or ()) != len(given):
            raise InputError(
                f"`{own.__name__}` needs {'a structure' if len(given) == 1 else 'both ends'}"
            )
        _run(own.__name__, structures, output, settings)

    parameters = [
        each.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for function in (own, _shared)
        for each in inspect.signature(function).parameters.values()
    ]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return options.reading_flags(command)


def _run(name: str, structures: Any, output: Path, settings: dict[str, Any]) -> None:
    from nnp_uq.runs.results import result_in_words

    try:
        summary = getattr(nnp_uq, name)(*structures, output, **settings)
    except KeyboardInterrupt:
        say("Interrupted: repeat the command to resume", error=True)
        raise Exit(options.INTERRUPTED) from None
    taught = f" and {summary.teacher_calls} of the teacher" if summary.teacher_calls else ""
    say(f"{summary.reference_calls} reference calls{taught}, in {summary.seconds['total']:.0f} s.")
    if summary.status != "finished":
        say(f"{summary.status.capitalize()}: {summary.reason}.")
        raise Exit(options.PAUSED if summary.status == "paused" else options.STOPPED)
    say("\n".join(result_in_words(name, asdict(summary))))


@_task
def relax(
    structure: Structure = None,
    fmax: Fmax = None,
    cell: Annotated[bool | None, Option("--cell", help="Relax the cell too.")] = None,
) -> None:
    """Find a minimum, until the reference's forces are under fmax (default 0.02)."""


@_task
def neb(
    start: Structure = None,
    end: Structure = None,
    images: Annotated[int | None, Option(help="Between the ends. Default: 7.")] = None,
    fmax: Fmax = None,
) -> None:
    """Find a barrier. The reference's forces at both ends and the saddle go under fmax (0.03)."""


@_task
def vibrations(structure: Structure = None) -> None:
    """Frequencies, modes, zero-point energy and infrared intensities, at a minimum or a saddle."""


@_task
def profile(
    structure: Structure = None,
    coordinate: Annotated[
        str | None,
        Option(help="'distance I J', 'difference I J K L', 'angle I J K' or 'dihedral I J K L'."),
    ] = None,
    range: Annotated[tuple[float, float] | None, Option(help="In Å or degrees.")] = None,
    temperature: Annotated[float | None, Option(help="In K.")] = None,
    windows: Annotated[int | None, Option(help="Default: one in 0.12 Å or 12°.")] = None,
    stiffness: Annotated[float | None, Option(help="In eV/Å² or eV/rad².")] = None,
    steps: Annotated[int | None, Option(help="Of each window. Default: 20,000.")] = None,
    timestep: Annotated[float | None, Option(help="In fs. Default: by the lightest atom.")] = None,
    checks: Annotated[int | None, Option(help="Labels that correct a window. Default: 10.")] = None,
    tolerance: Annotated[
        float | None, Option(help="In eV/Å, while it learns. Default: 0.25.")
    ] = None,
) -> None:
    """A free energy along a coordinate, by umbrella sampling that the reference corrects."""
