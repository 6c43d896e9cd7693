"""The commands `lammps` and `export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

import nnp_uq
from nnp_uq.cli import options
from nnp_uq.cli.display import say
from nnp_uq.cli.md import follow
from nnp_uq.cli.options import configured, given

Elements = Annotated[str | None, Option(help="Of LAMMPS's atom types, in order: --elements Si O.")]


def lammps(
    context: Context,
    output: options.RunOutput,
    script: Annotated[
        Path | None, Argument(help="LAMMPS input that has the line `include potential.lmp`.")
    ] = None,
    elements: Elements = None,
    reference: Annotated[str | None, Option(help=options.REFERENCE_HELP)] = None,
    lmp: Annotated[
        str | None, Option(help="How to start LAMMPS, such as 'mpirun -n 4 lmp'. Default: lmp.")
    ] = None,
    model: options.FirstModel = None,
    teacher: options.Teacher = None,
    region_atoms: options.RegionAtoms = None,
    region_kind: options.RegionKind = None,
    ion_charges: options.IonCharges = None,
    tolerance: Annotated[float | None, Option(help="As for md, in eV/Å. Default: 0.25.")] = None,
    max_calls: options.MaxCalls = None,
    minutes: options.RunMinutes = None,
    workers: options.RegionWorkers = None,
    scheduler: options.Scheduler = None,
    cluster: options.Cluster = None,
    charge: options.Charge = None,
    spin: options.Spin = None,
    long_range: options.LongRange = None,
    interval: Annotated[int | None, Option(help="Steps between frames. Default: 100.")] = None,
    seed: options.Seed = None,
    config: options.Config = None,
) -> None:
    """Learn while LAMMPS runs your script. Repeat the command to resume it."""
    from nnp_uq.workflows.run_settings import LammpsSettings

    elements = _with_the_rest(elements, context)
    flags = given(**{k: v for k, v in locals().items() if k in LammpsSettings.model_fields})
    follow(nnp_uq.run_lammps, output, configured(config, flags), None)


def export(
    context: Context,
    source: Annotated[Path, Argument(help="Run folder or, for LAMMPS, a model file too.")],
    output: Annotated[Path, Option("-o", "--output", help="File to write: .h5md or .lmp.")],
    elements: Elements = None,
    threshold: Annotated[
        float | None,
        Option(help="Uncertainty at which LAMMPS stops, in eV/Å. Default: the model's limit."),
    ] = None,
    allow_extrapolation: Annotated[
        bool, Option("--allow-extrapolation", help="Let LAMMPS go on at any uncertainty.")
    ] = False,
    charge: Annotated[int | None, Option(help="Total charge of LAMMPS's box.")] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write a run's trajectory as H5MD, or a potential for a LAMMPS script to include."""
    named = _with_the_rest(elements, context) or ()
    written = nnp_uq.export(
        source,
        output,
        elements=named,
        threshold=threshold,
        allow_extrapolation=allow_extrapolation,
        charge=charge,
        overwrite=overwrite,
    )
    say(f"Wrote {written}")


def _with_the_rest(elements: str | None, context: Context) -> str | None:
    """A flag takes one word, and the other elements are left over."""
    if context.args and elements is None:
        context.fail(f"Got unexpected extra arguments ({' '.join(context.args)})")
    return elements and " ".join([elements, *context.args])
