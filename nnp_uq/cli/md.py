"""The commands `md`, `audit` and `exclude`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import nnp_uq
from nnp_uq.cli import options
from nnp_uq.cli.display import progress_line, say
from nnp_uq.cli.options import configured, given


@options.reading_flags
def md(
    output: options.RunOutput,
    structure: Annotated[Path | None, Argument(help="Starting structure.")] = None,
    model: options.FirstModel = None,
    reference: Annotated[str | None, Option(help=options.REFERENCE_HELP)] = None,
    teacher: options.Teacher = None,
    region_atoms: options.RegionAtoms = None,
    region_kind: options.RegionKind = None,
    ion_charges: options.IonCharges = None,
    steps: Annotated[int | None, Option(help="The run's total number of steps.")] = None,
    temperature: Annotated[float | None, Option(help="In K.")] = None,
    timestep: Annotated[float | None, Option(help="In fs.")] = None,
    tolerance: Annotated[
        float | None,
        Option(
            help="Force error, in eV/Å, that at most 1% of the network's steps may exceed. "
            "Default with a reference: 0.25."
        ),
    ] = None,
    threshold: Annotated[
        float | None,
        Option(
            help="Instead of a tolerance, the largest epistemic uncertainty to accept, in eV/Å. "
            "Past it a step is handed off or, with no reference, the run stops."
        ),
    ] = None,
    allow_extrapolation: Annotated[
        bool | None,
        Option("--allow-extrapolation", help="Let a model alone go on in unknown structures."),
    ] = None,
    integrator: Annotated[
        str | None,
        Option(
            help="bussi (default for a cell), langevin (for a molecule), nose-hoover, npt, "
            "npt-anisotropic or nve."
        ),
    ] = None,
    final_temperature: Annotated[float | None, Option(help="Ramp to this, in K.")] = None,
    pressure: Annotated[float | None, Option(help="Of NPT, in GPa. Default: 0.")] = None,
    max_calls: options.MaxCalls = None,
    minutes: options.RunMinutes = None,
    spot_checks: Annotated[
        float | None, Option(help="Share of the accepted steps to check. Default: 20 in the run.")
    ] = None,
    workers: options.RegionWorkers = None,
    label_minutes: options.LabelMinutes = None,
    start_from: Annotated[
        Path | None, Option(help="Model of another level of theory, for the first weights.")
    ] = None,
    restraints: Annotated[
        list[str] | None,
        Option(
            "--restraint", help="Such as 'dihedral 0 1 2 3 at 90 stiffness 5'; repeat for more."
        ),
    ] = None,
    friction: Annotated[float | None, Option(help="Of Langevin, in 1/fs. Default: 0.01.")] = None,
    charge: options.Charge = None,
    spin: options.Spin = None,
    long_range: options.LongRange = None,
    interval: Annotated[int | None, Option(help="Steps between frames. Default: 10.")] = None,
    seed: options.Seed = None,
    learn: Annotated[bool | None, Option(help="Learn from hand-offs (default), or not.")] = None,
    replay: Annotated[list[Path] | None, Option(help="More labelled frames to replay.")] = None,
    backend: options.Backend = None,
    device: options.Device = None,
    config: options.Config = None,
    *,
    reading: dict[str, Any],
) -> None:
    """Run molecular dynamics. Repeat the command to resume it."""
    from nnp_uq.workflows.run_settings import MDSettings

    flags = given(**{k: v for k, v in locals().items() if k in MDSettings.model_fields})
    settings = configured(config, flags | reading)
    follow(nnp_uq.run_md, output, settings, MDSettings.parse(settings).steps)


def follow(
    run: Callable[..., Any], output: Path, settings: dict[str, Any], total: int | None
) -> None:
    """Show a run's steps, of which there may be a known total, and then its conclusion."""
    from nnp_uq.reports.timeline import plot_timeline
    from nnp_uq.runs.conclusion import Conclusion
    from nnp_uq.runs.folder import RunFolder
    from nnp_uq.runs.steps import StepRecord

    with progress_line() as show:

        def progress(now: StepRecord) -> None:
            show(
                None if total is None else now.step / total if total else 1,
                f"step {now.step}  {now.temperature:.0f} K  uncertainty {now.max_epistemic:.3f} "
                f"eV/Å  reference calls {now.reference_calls}",
            )

        try:
            summary = run(output, progress=progress, **settings)
        except KeyboardInterrupt:
            say("Interrupted: repeat the command to resume", error=True)
            raise Exit(options.INTERRUPTED) from None
    picture = f" Uncertainty over time: {plot_timeline(output)}" if summary.steps else ""
    say(
        f"{summary.steps} steps and {summary.reference_calls} reference calls in "
        f"{summary.seconds['total']:.0f} s.{picture}"
    )
    if summary.status != "finished":
        say(f"{summary.status.capitalize()} at {summary.reason}.")
    conclusion = Conclusion.of(summary, RunFolder(output))
    # An alarm has been given as a warning already.
    say(str(conclusion._replace(familiarity="") if conclusion.is_alarming else conclusion))
    if summary.status != "finished":
        raise Exit(options.PAUSED if summary.status == "paused" else options.STOPPED)


def audit(
    run: Annotated[Path, Argument(help="Run folder, or the label store of a script.")],
    checks: Annotated[
        int | None, Option(help="Frames to check. Default: as many as the verdict needs.")
    ] = None,
    tolerance: Annotated[float | None, Option(help="In eV/Å. Default: the run's, or 0.25.")] = None,
    reference: Annotated[str | None, Option(help="As for md. Default: the run's.")] = None,
    region_atoms: Annotated[
        int | None, Option(help="For a run with regions: their size now. 0 is the whole box.")
    ] = None,
) -> None:
    """Check random frames of a run against the reference, for a verdict on its tolerance."""
    from nnp_uq.runs.conclusion import Conclusion
    from nnp_uq.runs.folder import RunFolder
    from nnp_uq.runs.summary import summary_of

    with progress_line() as show:
        nnp_uq.audit(
            run,
            checks=checks,
            tolerance=tolerance,
            reference=reference,
            region_atoms=region_atoms,
            progress=lambda done, total: show(done / total, f"check {done} of {total}"),
        )
    folder = RunFolder.of(run) or RunFolder(run)
    say(str(Conclusion.of(summary_of(folder), folder).with_bound()._replace(calls="")))


def exclude(
    source: Annotated[Path, Argument(help="Run folder or label store.")],
    rows: Annotated[
        list[int] | None, Argument(help="Rows of the store, from 1, as `ase db` lists them.")
    ] = None,
    restore: Annotated[bool, Option("--restore", help="Put the rows back into use.")] = False,
    backend: options.Backend = None,
    device: options.Device = None,
) -> None:
    """Take labels out of use without deleting them, and mend the model that learned them."""
    done = nnp_uq.exclude(
        source, rows or (), restore=restore, **given(backend=backend, device=device)
    )
    withdrawn = ", ".join(map(str, done.withdrawn)) or "none"
    say(f"Rows of {done.store} that are out of use: {withdrawn}.")
    if done.mended is not None:
        say(f"{done.mended} is mended. Steps that were taken before stay as they are.")
    else:
        say("No model has changed. One that `train` made from these labels must be trained again.")
