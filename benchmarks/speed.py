"""A step of hot dynamics on one thread, beside NEP, ACE, MACE and NequIP.

Ours and ACE run dynamics, and search for neighbours when they need to. The others search at every
call. Untrained, they could not hold a crystal together, so they are timed on a frame of our run.
It needs LAMMPS on the PATH, and Debian's lammps-data.
"""

import re
import subprocess
from contextlib import ExitStack
from functools import partial

import ase.io
import numpy as np
import torch
from ase import units
from ase.build import bulk
from ase.md.langevin import Langevin

import nnp_uq
from benchmarks import common
from benchmarks.models import CACHE, trained
from nnp_uq.calculators import NNPCalculator

STEPS, KELVIN, TURNS = 50, 1200, 3
HOT, NEQUIP = CACHE / "hot.xyz", CACHE / "untrained.nequip.pt2"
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


def dynamics_of(atoms, model, backend):
    atoms.calc = NNPCalculator(model, backend=backend, device="cpu")
    options = {"friction": 0.1, "fixcm": False, "rng": np.random.default_rng(0)}
    return Langevin(atoms, 2 * units.fs, temperature_K=KELVIN, **options)


def heated(atoms, model):
    dynamics_of(atoms, model, "native").run(200)
    ase.io.write(HOT, atoms.copy())
    ase.io.write(CACHE / "hot.data", atoms, "lammps-data", masses=True, velocities=True)
    return atoms


def own_timer(atoms, model, backend="native", steps=STEPS):
    return partial(common.seconds_per_call, dynamics_of(atoms.copy(), model, backend).step, steps)


def ace_timer():
    return float(re.search(r"Loop time of (\S+)", common.run_lammps(_ACE, CACHE))[1]) / STEPS


def peer_timer(stack, calls, name, *arguments):
    command, pipe = common.peer_command(name, "time", HOT, *arguments), subprocess.PIPE
    process = stack.enter_context(
        subprocess.Popen(command, text=True, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
    )

    def timer():
        print(calls, file=process.stdin, flush=True)
        return float(process.stdout.readline())

    return timer


def compare(atoms, timers):
    times = common.in_turns(timers.values(), TURNS)
    micro, ratios = 1e6 * np.median(times, 0) / len(atoms), np.median(times / times[:, :1], 0)
    rows = zip(timers, micro.round(1), ratios.round(2), strict=True)
    common.print_table([str(atoms.symbols), "µs per atom", "over native"], rows)


def silicon(data, stack):
    model = trained(data, "silicon-default")
    atoms = heated(bulk("Si", cubic=True) * 5, model)
    if not NEQUIP.exists():
        subprocess.run(common.peer_command("nequip", "compile", HOT, NEQUIP), check=True)
    timers = {
        "native": own_timer(atoms, model),
        "compiled": own_timer(atoms, model, "compiled", 5),
        "eager": own_timer(atoms, model, "eager", 2),
        "NEP": peer_timer(stack, 10, "nep"),
        "MACE": peer_timer(stack, 1, "mace"),
        "NequIP, compiled": peer_timer(stack, 1, "nequip", NEQUIP),
    }
    compare(atoms, timers)


def copper(stack):
    ase.io.write(start := CACHE / "copper-32.xyz", bulk("Cu", a=3.65, cubic=True) * 2)
    settings = {"reference": "emt", "steps": 500, "temperature": KELVIN, "timestep": 4}
    print(nnp_uq.run_md(CACHE / "copper-hot", structure=start, **settings).accuracy)
    model = CACHE / "copper-hot/model.nnp"
    atoms = heated(bulk("Cu", a=3.65, cubic=True) * 6, model)
    timers = {"native": own_timer(atoms, model), "NEP": peer_timer(stack, 10, "nep")}
    compare(atoms, timers | {"ACE": ace_timer})


if __name__ == "__main__":
    torch.set_num_threads(1)
    with ExitStack() as peers:
        silicon(common.data_folder(__doc__), peers)
        copper(peers)
