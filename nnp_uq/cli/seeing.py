"""Commands that show what a model sees."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import nnp_uq
from nnp_uq.cli import options
from nnp_uq.cli.display import say
from nnp_uq.cli.options import given


@options.reading_flags
def report(
    source: Annotated[Path, Argument(help="Run folder, or a model file.")],
    output: Annotated[Path, Option("-o", "--output", help="HTML file to write.")],
    structures: Annotated[Path | None, Argument(help="With a model: the structures.")] = None,
    examples: Annotated[
        list[Path] | None, Option(help="As for classify, to colour atoms by their class.")
    ] = None,
    backend: options.Backend = None,
    device: options.Device = None,
    overwrite: options.Overwrite = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Write a page with a run's result, and its most uncertain atoms. It works offline."""
    flags = given(structures=structures, examples=examples, backend=backend, device=device)
    say(f"Wrote {nnp_uq.report(source, output, overwrite=overwrite, **flags | reading)}")


@options.reading_flags
def classify(
    model: Annotated[Path, Argument(help="Model file (.nnp).")],
    structures: Annotated[Path, Argument(help="File or database that ASE reads.")],
    output: Annotated[Path, Option("-o", "--output", help="Extended XYZ file to write.")],
    examples: Annotated[list[Path], Option(help="Structures whose atoms' classes are known.")],
    key: Annotated[
        str | None, Option(help="Their column or key. Default: class, or else config_type.")
    ] = None,
    method: Annotated[str | None, Option(help="dirichlet (default) or duq.")] = None,
    seed: options.Seed = None,
    backend: options.Backend = None,
    device: options.Device = None,
    overwrite: options.Overwrite = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Name each atom's environment, or call it unknown."""
    flags = given(key=key, method=method, seed=seed, backend=backend, device=device)
    counts = nnp_uq.classify(
        model, structures, output, examples=examples, overwrite=overwrite, **flags | reading
    )
    say(f"Wrote {output}: " + ", ".join(f"{count} {name}" for name, count in counts.items()))
