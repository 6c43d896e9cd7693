"""Silicon crystals, and the runs from nothing on which a tolerance is measured."""

from pathlib import Path

import ase.io
from ase.build import add_adsorbate, bulk, fcc111, molecule
from ase.constraints import FixAtoms

from benchmarks.models import CACHE
from nnp_uq.dynamics.integrators import Dynamics
from nnp_uq.workflows.run_settings import MDSettings

EXAMPLES = Path(__file__).parents[1] / "examples"


def adsorbate():
    slab = fcc111("Cu", (3, 3, 4), a=3.59, vacuum=8.0)
    slab.set_constraint(FixAtoms(mask=slab.get_tags() > 2))
    add_adsorbate(slab, molecule("CO")[::-1], 1.8, "ontop")
    return slab


def silicon(cells, spread=0.1):
    atoms = bulk("Si", cubic=True) * cells
    atoms.rattle(spread, seed=0)
    return atoms


def structure(name, data):
    return {
        "ethanol": lambda: ase.io.read(EXAMPLES / "ethanol.xyz"),
        "acetylacetone": lambda: ase.io.read(data / "acetylacetone/train_300K.xyz", 0).copy(),
        "copper": lambda: bulk("Cu", a=3.59, cubic=True) * 3,
        "adsorbate": adsorbate,
    }[name]()


def start_file(name, data):
    if not (path := CACHE / f"{name}-start.xyz").exists():
        ase.io.write(path, structure(name, data))
    return path


def reference_dynamics(start, settings, interval):
    """The same atoms again and again, as the reference alone moves them."""
    settings = MDSettings.parse({"structure": start, **settings}).resolved({})
    atoms = ase.io.read(start)
    atoms.calc = settings.reference.build()
    steps = Dynamics(atoms, settings, 100 + settings.seed).steps()
    return (atoms for step in steps if step % interval == 0)


_MOLECULE = {"reference": "xtb", "steps": 20_000, "timestep": 0.5}
SETTINGS = {
    "ethanol": _MOLECULE | {"temperature": 500},
    "acetylacetone": _MOLECULE | {"temperature": 300, "final_temperature": 900},
    "copper": {
        "reference": "emt",
        "steps": 5000,
        "timestep": 4,
        "integrator": "npt",
        "temperature": 300,
        "final_temperature": 1900,
        "ramp_steps": 1500,
    },
    "adsorbate": {"reference": "emt", "steps": 20_000, "timestep": 1, "temperature": 500},
}
