"""The tasks: commands whose result the reference checks.

A task is a file of its name in `workflows/tasks`, and a line here. Its function, its command, its
flags and its report follow from those.
"""

from importlib import import_module
from typing import Any, NamedTuple


class Listed(NamedTuple):
    result_files: tuple[str, ...]  # without their suffixes
    purpose: str


TASKS = {
    "relax": Listed(("relaxed",), "Find a minimum that the reference confirms."),
    "neb": Listed(("path", "saddle"), "Find a barrier, at a saddle that the reference confirms."),
    "vibrations": Listed(("modes",), "Get frequencies, infrared intensities and thermochemistry."),
    "profile": Listed(("profile",), "Get a free energy along a coordinate, by umbrella sampling."),
    "properties": Listed(
        (
            *("properties", "crystal", "structures", "equation_of_state", "elastic_tensor"),
            *("dispersion", "density_of_states", "thermal"),
        ),
        "Get a crystal's lattice, elasticity, phonons, defects and surfaces, and a model of them.",
    ),
}


def task_class(name: str) -> Any:
    """Importing it loads torch."""
    return import_module(f"nnp_uq.workflows.tasks.{name}").TASK
