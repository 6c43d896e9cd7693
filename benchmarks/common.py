"""What the benchmarks share: arguments, peers' environments, timing and tables."""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

PEERS = Path(__file__).parents[1] / ".peers"
POTENTIALS = Path("/usr/share/lammps/potentials")  # of Debian's package lammps-data
_PACKAGES = {
    "mace": ["torch==2.13.0", "mace-torch==0.3.17"],
    "nequip": ["torch==2.13.0", "nequip==0.19.1"],
    "nep": ["nep-adapters[ase]==1.0.3"],
}


def data_folder(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="holds acetylacetone/, ethanol/ and silicon/")
    return parser.parse_args().data


def peer_command(name, *arguments):
    """Peers pin their own e3nn and change process-wide settings, so each gets an environment."""
    python, marker = PEERS / name / "bin/python", PEERS / name / "installed"
    if not marker.exists():
        subprocess.run([sys.executable, "-m", "venv", PEERS / name], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *_PACKAGES[name]], check=True)
        marker.touch()
    script = Path(__file__).with_name(f"{name}_peer.py")
    return [python, "-W", "ignore", script, *map(str, arguments)]


def run_lammps(script, folder, ranks=1):
    """What it prints. LAMMPS must be on the PATH."""
    (folder / "benchmark.lmp").write_text(script)
    command = ["mpirun", "--bind-to", "none", "-n", str(ranks), "lmp", "-in", "benchmark.lmp"]
    return subprocess.check_output(command, cwd=folder, text=True)


def seconds_per_call(function, calls):
    started = time.perf_counter()
    for _ in range(calls):
        function()
    return (time.perf_counter() - started) / calls


def force_call(calculator, atoms):
    """One call as MD makes it: on positions that have moved, so that no cache answers."""
    atoms, random = atoms.copy(), np.random.default_rng(0)
    atoms.calc = calculator

    def call():
        atoms.positions += random.normal(0, 1e-4, atoms.positions.shape)
        atoms.get_forces()

    return call


def in_turns(timers, rounds):
    """Alternate the timers, since a shared machine's speed drifts; one row of times per round."""
    return np.array([[timer() for timer in timers] for _ in range(rounds + 2)][2:])


def print_table(headings, rows):
    print()
    for row in (headings, ["---"] * len(headings), *rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
