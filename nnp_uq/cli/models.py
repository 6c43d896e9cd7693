"""Commands that make and test models."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import nnp_uq
from nnp_uq.cli import options
from nnp_uq.cli.display import progress_line, say
from nnp_uq.cli.options import configured, given
from nnp_uq.cli.tables import ERRORS, UNCERTAINTY, config_type_rows, print_table

Model = Annotated[Path, Argument(help="Model file (.nnp).")]
Data = Annotated[list[Path], Argument(help="Labelled files, databases or DeePMD folders.")]
Output = Annotated[Path, Option("-o", "--output", help="Model file to write (.nnp).")]


@options.reading_flags
def train(
    data: Data,
    output: Output,
    minutes: Annotated[float | None, Option(help="Time budget. Default: 10.")] = None,
    steps: Annotated[int | None, Option(help="Step budget, for a repeatable result.")] = None,
    seed: options.Seed = None,
    preset: Annotated[str | None, Option(help="default or accurate.")] = None,
    estimator: Annotated[
        str | None,
        Option(help="counted (default), evidential, sngp, ensemble, dropout, swag or variational."),
    ] = None,
    offsets: Annotated[str | None, Option(help="auto (default), isolated or fitted.")] = None,
    long_range: options.LongRange = None,
    start_from: Annotated[Path | None, Option(help="Model to go on training.")] = None,
    teacher: Annotated[
        list[Path] | None,
        Option(help="A cheap method to learn first, such as xtb; or its labels, or a model of it."),
    ] = None,
    backend: options.Backend = None,
    device: options.Device = None,
    config: options.Config = None,
    overwrite: options.Overwrite = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Train and calibrate a model. Repeat the command to resume it."""
    from nnp_uq.training.settings import TrainSettings

    flags = given(**{k: v for k, v in locals().items() if k in TrainSettings.model_fields})
    settings = configured(config, flags | reading)
    TrainSettings.parse(settings)
    with progress_line() as show:
        report = nnp_uq.train(
            data,
            output,
            overwrite=overwrite,
            progress=lambda now: show(now.done, f"step {now.step}  loss {now.loss:.4f}"),
            **settings,
        )
    rows = {"training": report.training.summary()["overall"]}
    if report.held_out is not None:
        summary = report.held_out.summary()
        rows |= {"held out": summary["overall"], **config_type_rows(summary)}
    print_table(rows, ERRORS)
    say(f"Saved {output} after {report.steps} steps and {report.seconds:.0f} s")


def distil(
    model: Model,
    output: Output,
    structures: Annotated[
        list[Path] | None, Option(help="More structures to copy it on, such as a trajectory.")
    ] = None,
    minutes: Annotated[float | None, Option(help="Time budget. Default: 10.")] = None,
    steps: Annotated[int | None, Option(help="Step budget, for a repeatable result.")] = None,
    seed: options.Seed = None,
    backend: options.Backend = None,
    device: options.Device = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Copy a taught model or an ensemble into a single network, which is faster."""
    flags = given(minutes=minutes, steps=steps, seed=seed, backend=backend, device=device)
    with progress_line() as show:
        report = nnp_uq.distil(
            model,
            output,
            structures=structures or (),
            overwrite=overwrite,
            progress=lambda now: show(now.done, f"step {now.step}  loss {now.loss:.4f}"),
            **flags,
        )
    if report.held_out is not None:
        print_table({f"against {model.name}": report.held_out.summary()["overall"]}, ERRORS)
    say(f"Saved {output} after {report.steps} steps and {report.seconds:.0f} s")


@options.reading_flags
def evaluate(
    model: Model,
    data: Data,
    json_file: Annotated[Path | None, Option("--json", help="Write every score here.")] = None,
    plot: Annotated[Path | None, Option(help="Draw the plots here (.png, .pdf, .svg).")] = None,
    backend: options.Backend = None,
    device: options.Device = None,
    overwrite: options.Overwrite = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Score a model's errors and uncertainties on labelled frames."""
    from nnp_uq.files import check_output, write_text
    from nnp_uq.reports.evaluation import plot_evaluation
    from nnp_uq.reports.figures import check_picture_name

    for path in filter(None, (json_file, plot)):
        check_output(path, overwrite, model, *data)
    if plot is not None:
        check_picture_name(plot)
    comparison = nnp_uq.evaluate(model, data, **given(backend=backend, device=device), **reading)
    summary = comparison.summary()
    elements = {f"  {symbol} atoms": row for symbol, row in summary["by_element"].items()}
    rows = {"all": summary["overall"], **elements, **config_type_rows(summary)}
    print_table(rows, ERRORS)
    print_table(rows, UNCERTAINTY)
    if left := summary["force_rmse_after_dropping"]:
        errors = ", ".join(f"{float(k):.0%}: {1e3 * v:.1f}" for k, v in left.items())
        say(f"Force RMSE (meV/Å) without the most uncertain frames\n  {errors}")
    if (covered := summary["overall"]["energy_coverage"]) is not None:
        share = summary["overall"]["energy_bar_share"]
        say(
            f"The total energy has a finite error bar in {share:.1%} of frames. "
            f"The 90% interval covers {covered:.1%} of those"
        )
    if json_file is not None:
        write_text(json_file, json.dumps(summary, indent=2))
    if plot is not None:
        plot_evaluation(comparison, plot)


@options.reading_flags
def calibrate(
    model: Model,
    data: Data,
    output: Output,
    backend: options.Backend = None,
    device: options.Device = None,
    overwrite: options.Overwrite = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Calibrate a copy of a model on frames that it was not trained on."""
    hardware = given(backend=backend, device=device)
    count = nnp_uq.calibrate(model, data, output, overwrite=overwrite, **hardware, **reading)
    say(f"Saved {output}, calibrated on {count} frames")


def strip(model: Model, output: Output, overwrite: options.Overwrite = False) -> None:
    """Copy a model without the frames that it carries, for sharing."""
    nnp_uq.strip(model, output, overwrite=overwrite)
    say(f"Saved {output}")


def precompile(
    model: Annotated[Path | None, Argument(help="Model whose architecture to compile.")] = None,
    preset: Annotated[str | None, Option(help="default or accurate, without a model.")] = None,
    device: options.Device = None,
    backend: options.Backend = None,
) -> None:
    """Compile what running and training need, ahead of a job."""
    for path in nnp_uq.precompile(model, **given(preset=preset, device=device, backend=backend)):
        say(f"Ready: {path}")
