"""Commands that work through a file of structures."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import nnp_uq
from nnp_uq.cli import options
from nnp_uq.cli.display import progress_line, say
from nnp_uq.cli.options import given

Structures = Annotated[Path, Argument(help="File or database of structures.")]


@options.reading_flags
def predict(
    model: Annotated[Path, Argument(help="Model file (.nnp).")],
    structures: Structures,
    output: Annotated[Path, Option("-o", "--output", help="Extended XYZ file to write.")],
    coverage: Annotated[float, Option(help="Share of errors that the bound is to hold.")] = 0.9,
    threshold: Annotated[
        float | None, Option(help="Leave out frames with an uncertainty above this, in eV/Å.")
    ] = None,
    backend: options.Backend = None,
    device: options.Device = None,
    overwrite: options.Overwrite = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Predict energies, forces, stresses and uncertainties."""
    flags = given(coverage=coverage, threshold=threshold, backend=backend, device=device)
    count = nnp_uq.predict(model, structures, output, overwrite=overwrite, **flags, **reading)
    say(f"Wrote {count} frames to {output}")


@options.reading_flags
def select(
    model: Annotated[Path, Argument(help="Model file (.nnp).")],
    pool: Structures,
    output: Annotated[Path, Option("-o", "--output", help="Extended XYZ file to write.")],
    count: Annotated[int, Option("-n", "--count", help="Frames to choose, at most.")],
    threshold: Annotated[
        float | None, Option(help="End once no frame would be more uncertain, in eV/Å.")
    ] = None,
    region_atoms: options.RegionAtoms = None,
    region_kind: options.RegionKind = None,
    ion_charges: options.IonCharges = None,
    backend: options.Backend = None,
    device: options.Device = None,
    overwrite: options.Overwrite = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Choose the frames most worth a label: uncertain, and unlike each other."""
    flags = given(count=count, threshold=threshold, backend=backend, device=device)
    flags |= given(region_atoms=region_atoms, region_kind=region_kind, ion_charges=ion_charges)
    chosen = nnp_uq.select(model, pool, output, overwrite=overwrite, **flags, **reading)
    rest = "; the rest are copies of them, or under the threshold" if len(chosen) < count else ""
    say(f"Wrote {len(chosen)} frames to {output}{rest}")


@options.reading_flags
def label(
    structures: Structures,
    output: Annotated[Path, Option("-o", "--output", help="Label store (.db), or an .xyz file.")],
    reference: Annotated[str, Option(help=options.REFERENCE_HELP)],
    charge: options.Charge = None,
    spin: options.Spin = None,
    workers: options.Workers = None,
    threads: options.Threads = None,
    scheduler: options.Scheduler = None,
    cluster: options.Cluster = None,
    label_minutes: options.LabelMinutes = None,
    overwrite: options.Overwrite = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Label structures with a reference. Repeat the command to resume it."""
    with progress_line() as show:
        result = nnp_uq.label(
            structures,
            output,
            reference,
            charge=charge,
            spin=spin,
            workers=workers,
            threads=threads,
            scheduler=scheduler,
            cluster=cluster,
            label_minutes=label_minutes,
            overwrite=overwrite,
            progress=lambda done, total: show(done / total, f"frame {done} of {total}"),
            **reading,
        )
    say(f"{result.store}: {result.computed} labels computed, {result.reused} already there")
    for index, cause in result.failed.items():
        say(f"Error: frame {index} has no label: {cause}", error=True)
    if result.failed:
        raise Exit(options.FAILED)


@options.reading_flags
def inspect(
    path: Annotated[Path, Argument(help="Model, data file, label store or run folder.")],
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of YAML.")] = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Describe a model, a data file or a run."""
    from nnp_uq.settings import as_yaml

    facts = nnp_uq.inspect(path, **reading)
    if as_json:
        print(json.dumps(facts, indent=2))
    else:
        print(as_yaml(facts), end="")
