"""Flags that several commands share, and merging flags with a configuration file."""

import functools
import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Option

FAILED, STOPPED, PAUSED, INTERRUPTED = 1, 3, 75, 130

RunOutput = Annotated[Path, Option("-o", "--output", help="Run folder.")]
FirstModel = Annotated[Path | None, Option(help="Model file. Without one, start from nothing.")]
MaxCalls = Annotated[int | None, Option(help="The run's budget of reference calls.")]
RunMinutes = Annotated[
    float | None, Option(help="Pause within this time. A Slurm job's end counts too.")
]
RegionWorkers = Annotated[
    int | None, Option(help="Processes that label regions side by side. Default: 1.")
]
Config = Annotated[Path | None, Option(help="YAML file of settings. Flags take precedence.")]
Backend = Annotated[str | None, Option(help="auto (default), native, compiled or eager.")]
Device = Annotated[str | None, Option(help="auto (default), cpu, cuda or cuda:N.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an existing output file.")]
Seed = Annotated[int | None, Option(help="Seed of the random numbers. Default: 0.")]
Charge = Annotated[int | None, Option(help="Total charge.")]
Spin = Annotated[int | None, Option(help="Unpaired electrons, N↑ − N↓, for the reference.")]
LongRange = Annotated[
    str | None, Option(help="Charges and their Coulomb forces: auto (default), on or off.")
]
Workers = Annotated[int | None, Option(help="Local processes. Default: one for each core.")]
Threads = Annotated[int | None, Option(help="Of each worker. Default: its share of the cores.")]
Scheduler = Annotated[
    str | None, Option(help="Address of a Dask scheduler, to run on its workers.")
]
Cluster = Annotated[Path | None, Option(help="YAML file of Slurm or PBS jobs to start as workers.")]
LabelMinutes = Annotated[float | None, Option(help="Give up on a label after this time.")]
Teacher = Annotated[
    str | None,
    Option(
        help="A cheap method, named as a reference is, or a .nnp model. It saves reference calls."
    ),
]
RegionAtoms = Annotated[
    int | None, Option(help="Show the reference regions of at most this many atoms.")
]
RegionKind = Annotated[str | None, Option(help="auto (default), cell or cluster.")]
IonCharges = Annotated[
    list[str] | None, Option("--ion-charge", help="For regions, such as Na=1; repeat it for more.")
]
REFERENCE_HELP = (
    "functional/basis for PySCF, xtb, emt, or a YAML file that names an ASE calculator. "
    "For an implicit solvent, add its name: xtb/water, pbe/def2-svp/water."
)
_READING_HELP = {
    "energy_key": "Name of the energy label.",
    "forces_key": "Name of the forces label.",
    "stress_key": "Name of the stress label.",
    "virial_key": "Name of the virial label: −stress × volume.",
    "dipole_key": "Name of a molecule's dipole.",
    "charges_key": "Name of the atoms' partial charges.",
    "multiplicity_key": "Name of a key that holds 2S + 1.",
    "length_unit": "Of files that do not say: angstrom (default), bohr or nm.",
    "energy_unit": "eV (default), meV, hartree, Ry, kcal/mol or kJ/mol.",
    "forces_unit": "Such as hartree/bohr. With a minus before it, they are gradients.",
    "stress_unit": "Such as GPa; or kbar or bar, which are positive under compression.",
    "dipole_unit": "e*angstrom (default), debye or e*bohr.",
    "types": "Elements of numbered types, in order (H,O), or of atom names (CA=C).",
}

_PATHS = ("structure", "structures", "script", "cluster", "model", "start_from", "replay", "labels")
_METHODS = ("reference", "teacher")
_RECORDS = ("format_version", "command", "inputs")
# A flag displaces the file's choice among these.
_RIVALS = ({"threshold", "tolerance"}, {"workers", "scheduler", "cluster"})


def given(**flags: Any) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None and value != []}


def reading_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Add the flags of `ReadSettings`. Those given arrive in the command's parameter `reading`."""

    @functools.wraps(command)
    def with_flags(**values: Any) -> None:
        reading = given(**{name: values.pop(name) for name in _READING_HELP})
        command(**values, reading=reading)

    parameters = [p for p in inspect.signature(command).parameters.values() if p.name != "reading"]
    for name, text in _READING_HELP.items():
        flag = Annotated[str | None, Option(help=text)]
        kind = inspect.Parameter.KEYWORD_ONLY
        parameters.append(inspect.Parameter(name, kind, default=None, annotation=flag))
    with_flags.__annotations__ = {each.name: each.annotation for each in parameters}
    with_flags.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return with_flags


def configured(config: Path | None, flags: Mapping[str, Any]) -> dict[str, Any]:
    """A path inside the file counts from the file's own folder."""
    if config is None:
        return dict(flags)
    from nnp_uq.settings import read_yaml

    values = read_yaml(config)
    if "format_version" in values:  # A run folder's run.yaml serves as a configuration too.
        values = {k: v for k, v in values.items() if k not in _RECORDS}
    for rivals in _RIVALS:
        if rivals & flags.keys():
            values = {name: value for name, value in values.items() if name not in rivals}
    for name in (*_PATHS, *_METHODS):
        value = values.get(name)
        if isinstance(value, list):
            values[name] = [config.parent / Path(str(each)).expanduser() for each in value]
        elif isinstance(value, str) and (
            name in _PATHS or value.endswith((".yaml", ".yml", ".nnp"))
        ):
            path = config.parent / Path(value).expanduser()
            values[name] = [path] if name == "replay" else path
    return {**values, **flags}
