"""The `nnp-uq` command. Each command imports what it needs, so that help comes at once."""

import logging
import os
import signal
import sys
from collections.abc import Container

import typer

from nnp_uq import allocation
from nnp_uq.cli import analysis, data, engines, learn, md, models, seeing, tasks
from nnp_uq.cli.display import ConsoleHandler, say
from nnp_uq.cli.options import FAILED, INTERRUPTED
from nnp_uq.errors import NNPError
from nnp_uq.task_table import TASKS


def application(chosen: Container[str]) -> typer.Typer:
    """A task's flags come from its settings, which are loaded only if it is among the `chosen`."""
    app = typer.Typer(
        help="An interatomic potential that knows when it is wrong. Units are Å, eV, fs and K.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for command in (md.md, analysis.analyse, md.audit, md.exclude, learn.learn):
        app.command()(command)
    for name, task in TASKS.items():
        flags = tasks.command_of(name) if name in chosen else lambda: None
        app.command(name, help=task.purpose)(flags)
    for command in (
        seeing.report,
        models.train,
        models.distil,
        models.evaluate,
        models.calibrate,
        data.predict,
        data.select,
        data.label,
        seeing.classify,
        data.inspect,
        models.strip,
    ):
        app.command()(command)
    for command in (engines.lammps, engines.export):
        app.command(context_settings={"allow_extra_args": True})(command)  # as in --elements Si O
    app.command("compile")(models.precompile)
    return app


def main() -> None:
    if cores := allocation.cores():  # Before any library has counted its threads.
        os.environ["OMP_NUM_THREADS"] = str(cores)
    logger = logging.getLogger("nnp_uq")
    logger.setLevel(logging.INFO)
    logger.addHandler(ConsoleHandler())
    # A scheduler's polite kill gets the same clean stop as Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        application(sys.argv[1:2])()
    except (NNPError, OSError) as error:
        say(f"Error: {error}", error=True)
        sys.exit(FAILED)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
