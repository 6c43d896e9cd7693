"""The `md` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import nnp_uq
from nnp_uq.cli import options
from nnp_uq.cli.display import progress_line, say
from nnp_uq.cli.options import configured, given


def md(
    output: Annotated[Path, Option("-o", "--output", help="Run folder.")],
    structure: Annotated[Path | None, Argument(help="Starting structure.")] = None,
    model: Annotated[
        Path | None, Option(help="Model file. Without one, start from nothing.")
    ] = None,
    reference: Annotated[str | None, Option(help=options.REFERENCE_HELP)] = None,
    steps: Annotated[int | None, Option(help="The run's total number of steps.")] = None,
    temperature: Annotated[float | None, Option(help="In K.")] = None,
    timestep: Annotated[float | None, Option(help="In fs.")] = None,
    threshold: Annotated[
        float | None,
        Option(
            help="Largest epistemic uncertainty to accept, in eV/Å. Past it a step is handed off "
            "(default 0.05) or, with no reference, the run stops (default: never)."
        ),
    ] = None,
    integrator: Annotated[str | None, Option(help="langevin (default) or nve.")] = None,
    friction: Annotated[float | None, Option(help="Of Langevin, in 1/fs. Default: 0.01.")] = None,
    charge: options.Charge = None,
    spin: options.Spin = None,
    interval: Annotated[int | None, Option(help="Steps between frames. Default: 10.")] = None,
    seed: options.Seed = None,
    learn: Annotated[bool | None, Option(help="Learn from hand-offs (default), or not.")] = None,
    replay: Annotated[list[Path] | None, Option(help="More labelled frames to replay.")] = None,
    backend: options.Backend = None,
    device: options.Device = None,
    config: options.Config = None,
) -> None:
    """Run molecular dynamics. Repeat the command to resume it."""
    from nnp_uq.report.timeline import plot_timeline
    from nnp_uq.workflows.run_folder import StepRecord
    from nnp_uq.workflows.run_settings import MDSettings

    flags = given(**{k: v for k, v in locals().items() if k in MDSettings.model_fields})
    settings = configured(config, flags)
    total = MDSettings.parse(settings).steps
    with progress_line() as show:

        def progress(now: StepRecord) -> None:
            show(
                now.step / total if total else 1,
                f"step {now.step}  {now.temperature:.0f} K  uncertainty {now.max_epistemic:.3f} "
                f"eV/Å  reference calls {now.reference_calls}",
            )

        try:
            summary = nnp_uq.run_md(output, progress=progress, **settings)
        except KeyboardInterrupt:
            say("Interrupted: repeat the command to resume", error=True)
            raise Exit(options.INTERRUPTED) from None
    picture = plot_timeline(output)
    say(
        f"{summary.steps} steps and {summary.reference_calls} reference calls in "
        f"{summary.seconds['total']:.0f} s. Uncertainty over time: {picture}"
    )
    if summary.status == "stopped":
        say(f"Stopped at {summary.reason}. The structure is in {output / 'stopped.xyz'}")
        raise Exit(options.STOPPED)
