"""The `learn` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

import nnp_uq
from nnp_uq.cli import options
from nnp_uq.cli.display import progress_line, say
from nnp_uq.cli.options import configured, given

if TYPE_CHECKING:
    from nnp_uq.workflows.rounds.record import Round


@options.reading_flags
def learn(
    output: options.RunOutput,
    structures: Annotated[list[Path] | None, Argument(help="Each frame starts walkers.")] = None,
    reference: Annotated[str | None, Option(help=options.REFERENCE_HELP)] = None,
    teacher: options.Teacher = None,
    region_atoms: options.RegionAtoms = None,
    region_kind: options.RegionKind = None,
    ion_charges: options.IonCharges = None,
    model: options.FirstModel = None,
    replay: Annotated[list[Path] | None, Option(help="Labelled frames to learn too.")] = None,
    temperatures: Annotated[
        list[float] | None, Option("--temperature", help="In K; repeat it for more. Default: 300.")
    ] = None,
    pressures: Annotated[
        list[float] | None, Option("--pressure", help="In GPa, for cells; repeat it for more.")
    ] = None,
    bias: Annotated[bool | None, Option(help="Draw the walkers towards uncertainty.")] = None,
    broad: Annotated[
        bool | None, Option(help="Also label small, varied cells of a crystal's elements.")
    ] = None,
    tolerance: Annotated[
        float | None, Option(help="Stop once fresh labels are within it, in eV/Å. Default: 0.25.")
    ] = None,
    rounds: Annotated[int | None, Option(help="The budget of rounds. Default: 50.")] = None,
    max_calls: Annotated[int | None, Option(help="The budget of labels.")] = None,
    batch: Annotated[int | None, Option(help="Labels in a round. Default: 20.")] = None,
    walkers: Annotated[
        int | None, Option(help="For each structure, temperature and pressure.")
    ] = None,
    steps: Annotated[int | None, Option(help="Of a walker in a round. Default: 2000.")] = None,
    timestep: Annotated[float | None, Option(help="In fs. Default: by the lightest atom.")] = None,
    minutes: Annotated[float | None, Option(help="Pause between rounds, within this.")] = None,
    start_from: Annotated[
        Path | None, Option(help="Model of another level of theory, for the first weights.")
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
    *,
    reading: dict[str, Any],
) -> None:
    """Learn a model in rounds: explore, choose, label, train. Repeat the command to resume it."""
    from nnp_uq.runs.folder import RunFolder
    from nnp_uq.runs.resuming import resuming
    from nnp_uq.workflows.rounds.campaign import Progress
    from nnp_uq.workflows.rounds.settings import LearnSettings

    flags = given(**{k: v for k, v in locals().items() if k in LearnSettings.model_fields})
    with progress_line() as show:

        def progress(now: Progress) -> None:
            if now.result is None:
                show(now.done / now.total, f"round {now.round}: {now.stage}")
            else:
                say(_described(now.result))

        try:
            summary = nnp_uq.learn(output, progress=progress, **configured(config, flags | reading))
        except KeyboardInterrupt:
            say("Interrupted: repeat the command to resume", error=True)
            raise Exit(options.INTERRUPTED) from None
    verdict = "met" if summary.converged else "not met"
    say(f"Tolerance of {summary.tolerance:g} eV/Å {verdict}: {summary.reason}.")
    where = f" The model is {path}" if (path := output / "model.nnp").exists() else ""
    taught = f", and {summary.teacher_calls} of the teacher's," if summary.teacher_calls else ""
    say(f"{summary.reference_calls} labels{taught} in {summary.seconds['total']:.0f} s.{where}")
    if summary.status != "finished":
        say(str(resuming(RunFolder(output), summary.status, summary.reason)))
        raise Exit(options.PAUSED if summary.status == "paused" else options.STOPPED)


def _described(result: "Round") -> str:
    parts = [f"{result.labels} labels, {result.reference_calls} in all"]
    if result.failed:
        parts.append(f"{result.failed} failed")
    if result.force_rmse is not None:
        parts.append(f"force RMSE {result.force_rmse:.3f} eV/Å, worst {result.worst_error:.2f}")
    if result.coverage is not None:
        parts.append(f"the 90% bound covers {result.coverage:.0%}")
    parts += [f"{n} of {result.walkers} walkers stopped: {why}" for why, n in result.stops.items()]
    return f"Round {result.number}: {'; '.join(parts)}"
