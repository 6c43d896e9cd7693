"""The command `analyse`."""

from pathlib import Path
from typing import Annotated

from rich import box
from rich.table import Table
from typer import Argument, Option

import nnp_uq
from nnp_uq.cli import options
from nnp_uq.cli.display import out, progress_line, say


def analyse(
    run: Annotated[Path, Argument(help="Run folder, or the label store of a script.")],
    output: Annotated[Path, Option("-o", "--output", help="Folder for the numbers and plots.")],
    skip: Annotated[
        int | None, Option(help="Steps to leave out. Default: those before equilibrium.")
    ] = None,
    models: Annotated[
        int | None, Option(help="Repeat the sampling with so many new models, for model errors.")
    ] = None,
    timestep: Annotated[float | None, Option(help="Of a script, in fs.")] = None,
    integrator: Annotated[str | None, Option(help="Of a script, named as for md.")] = None,
    temperature: Annotated[float | None, Option(help="Of a script, in K.")] = None,
    pressure: Annotated[float | None, Option(help="Of a script's NPT, in GPa.")] = None,
    friction: Annotated[float | None, Option(help="Of a script's Langevin, in 1/fs.")] = None,
    seed: options.Seed = None,
    backend: options.Backend = None,
    device: options.Device = None,
) -> None:
    """Get a run's g(r), density, enthalpy, diffusion and spectra, each with its errors."""
    flags = options.given(**{k: v for k, v in locals().items() if k not in ("run", "output")})
    from nnp_uq.workflows.analysis.record import HEADINGS, remarks_of, stretch_in_words, table_of

    with progress_line() as show:
        record = nnp_uq.analyse(
            run,
            output,
            progress=lambda done, total: show(done / total, f"frame {done} of {total}"),
            **flags,
        )
    say(stretch_in_words(record))
    table = Table(box=box.SIMPLE_HEAD, padding=(0, 0, 0, 1))
    for heading in HEADINGS:
        table.add_column(
            heading, justify="right" if heading.endswith(("value", "error")) else "left"
        )
    for row in table_of(record):
        table.add_row(*row)
    if table.rows:
        out.print(table)
    say(
        "\n".join([*remarks_of(record), f"Wrote {output / 'analysis.json'}, and curves beside it."])
    )
