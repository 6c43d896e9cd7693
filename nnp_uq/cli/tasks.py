"""The commands whose results the reference checks."""

import inspect
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

from typer import Argument, Exit, Option

from nnp_uq.cli import options
from nnp_uq.cli.display import say
from nnp_uq.errors import InputError
from nnp_uq.task_table import TASKS, task_class

_STRUCTURE_HELP = "Structure file. Its last frame is taken."


def _shared(
    output: options.RunOutput,
    reference: Annotated[str | None, Option(help=options.REFERENCE_HELP)] = None,
    model: options.FirstModel = None,
    teacher: options.Teacher = None,
    max_calls: Annotated[int | None, Option(help="The budget of reference calls.")] = None,
    minutes: Annotated[float | None, Option(help="Pause within this time.")] = None,
    labels: Annotated[
        Path | None, Option(help="Another run or label store, whose labels cost no call.")
    ] = None,
    learn: Annotated[
        bool | None, Option(help="Fit model.nnp to the labels at the end (default), or not.")
    ] = None,
    charge: options.Charge = None,
    spin: options.Spin = None,
    long_range: options.LongRange = None,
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


def command_of(name: str) -> Callable[..., None]:
    """With the task's structures, a flag for each described setting, and the shared ones."""
    task = task_class(name)

    def command(output: Path, config: Path | None, reading: dict[str, Any], **flags: Any) -> None:
        given = [flags.pop(argument) for argument in task.arguments]
        settings = options.configured(config, options.given(**flags) | reading)
        recorded = settings.pop("structures", None)
        if len(structures := [each for each in given if each] or recorded or ()) != len(given):
            raise InputError(f"`{name}` needs {'a structure' if len(given) == 1 else 'both ends'}")
        _run(task, structures, output, settings)

    own: dict[str, Any] = dict.fromkeys(
        task.arguments, Annotated[Path | None, Argument(help=_STRUCTURE_HELP)]
    )
    for key, setting in task.settings_class.model_fields.items():
        if text := setting.description:
            is_number = type(setting.default) in (int, float)
            flag = [f"--{key}"] if setting.annotation is bool else []
            option = Option(
                *flag, help=f"{text} Default: {setting.default}." if is_number else text
            )
            own[key] = Annotated[_as_flag(setting.annotation) | None, option]
    kind = inspect.Parameter.KEYWORD_ONLY
    parameters = [inspect.Parameter(k, kind, default=None, annotation=v) for k, v in own.items()]
    parameters += [p.replace(kind=kind) for p in inspect.signature(_shared).parameters.values()]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__doc__ = TASKS[name].purpose
    return options.reading_flags(command)


def _as_flag(kind: Any) -> Any:
    """One that may be repeated is a list of words, which the settings then check."""
    return list[str] if get_origin(kind) is tuple and get_args(kind)[-1] is ... else kind


def _run(task: Any, structures: Any, output: Path, settings: dict[str, Any]) -> None:
    from nnp_uq.runs.folder import RunFolder
    from nnp_uq.runs.resuming import resuming

    results = []

    def announce(summary: Any) -> None:
        results.append(summary)
        say("\n".join([_calls(summary), *task.in_words(asdict(summary))]))
        if settings.get("learn", True) and task.has_closing_fit:
            say("That is saved. model.nnp now learns the labels; --no-learn skips it.", error=True)

    try:
        summary = task(structures, output, settings | {"progress": announce}).execute()
    except KeyboardInterrupt:
        outcome = "the result stands" if results else "repeat the command to resume"
        say(f"Interrupted: {outcome}", error=True)
        raise Exit(options.INTERRUPTED) from None
    if summary.status != "finished":
        say(f"{_calls(summary)}\n{summary.status.capitalize()}: {summary.reason}.")
        say(str(resuming(RunFolder(output), summary.status, summary.reason)))
        raise Exit(options.PAUSED if summary.status == "paused" else options.STOPPED)


def _calls(summary: Any) -> str:
    taught = f" and {summary.teacher_calls} of the teacher" if summary.teacher_calls else ""
    return (
        f"{summary.reference_calls} reference calls{taught}, in {summary.seconds['total']:.0f} s."
    )
