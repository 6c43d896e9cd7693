"""A step of hot dynamics on one thread, beside NEP, ACE, MACE and NequIP. Run it alone.

Ours and ACE run dynamics, and search for neighbours when they need to. The others search at every
call, and untrained they could not hold a crystal together, so they are timed on one hot frame.
"""

import re
from contextlib import ExitStack
from functools import partial

import ase.io
import numpy as np
from ase import units
from ase.build import bulk
from ase.md.langevin import Langevin

import nnp_uq
from benchmarks import common
from benchmarks.models import CACHE, trained
from benchmarks.speed import peer_timer
from nnp_uq.calculators import NNPCalculator

STEPS, KELVIN = 50, 1200
_ACE = f"""
units metal
read_data hot.data
pair_style pace
pair_coeff * * {common.POTENTIALS}/Cu-PBE-core-rep.ace Cu
timestep 0.002
fix move all nve
fix heat all langevin {KELVIN} {KELVIN} 0.1 1
run {STEPS}
"""


def own_timer(model, atoms):
    atoms.calc = NNPCalculator(model, backend="native")
    options = {"friction": 0.1, "fixcm": False, "rng": np.random.default_rng(0)}
    (dynamics := Langevin(atoms, 2 * units.fs, temperature_K=KELVIN, **options)).run(200)
    return partial(common.seconds_per_call, dynamics.step, STEPS)


def ace_timer():
    return float(re.search(r"Loop time of (\S+)", common.run_lammps(_ACE, CACHE))[1]) / STEPS


def copper_model():
    ase.io.write(start := CACHE / "copper-32.xyz", bulk("Cu", a=3.59, cubic=True) * 2)
    settings = {"reference": "emt", "steps": 500, "temperature": KELVIN, "timestep": 4}
    nnp_uq.run_md(CACHE / "copper-hot", structure=start, **settings)
    return CACHE / "copper-hot/model.nnp"


def main(data):
    cases = [
        (trained(data, "silicon-default"), bulk("Si", cubic=True) * 5, ("nep", "mace", "nequip")),
        (copper_model(), bulk("Cu", a=3.65, cubic=True) * 6, ("nep", "ace")),
    ]
    for model, atoms, peers in cases:
        timers = {"nnp-uq": own_timer(model, atoms)}
        ase.io.write(hot := CACHE / "hot.xyz", atoms.copy())
        ase.io.write(CACHE / "hot.data", atoms, "lammps-data", masses=True, velocities=True)
        with ExitStack() as stack:
            for name in peers:
                calls = 10 if name == "nep" else 1
                timers[name] = ace_timer if name == "ace" else peer_timer(stack, calls, name, hot)
            times = common.in_turns(timers.values(), 3)
        micro, ratios = 1e6 * np.median(times, 0) / len(atoms), np.median(times / times[:, :1], 0)
        rows = zip(timers, micro.round(1), ratios.round(2), strict=True)
        common.print_table([str(atoms.symbols), "µs per atom", "over nnp-uq"], rows)


if __name__ == "__main__":
    main(common.data_folder(__doc__))
