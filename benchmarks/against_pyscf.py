"""Ethanol from nothing against PBE/def2-SVP, beside what PySCF alone would take. Run it alone."""

import time

import ase.io
import numpy as np

import nnp_uq
from benchmarks import common, systems
from benchmarks.models import CACHE
from nnp_uq.calculators import PySCFCalculator

TIMED_STEPS = 5


def seconds_per_pyscf_step(folder):
    """On consecutive steps, where the last density is a better guess than at any hand-off."""
    frames, pyscf, times = ase.io.iread(folder / "trajectory.xyz", "100:"), PySCFCalculator(), []
    for _ in range(TIMED_STEPS + 1):
        atoms, started = next(frames), time.perf_counter()
        pyscf.get_forces(atoms)
        times.append(time.perf_counter() - started)
    return np.median(times[1:])


def main():
    folder, settings = CACHE / "ethanol-pyscf", systems.SETTINGS["ethanol"]
    settings = settings | {"reference": "pbe/def2-svp", "interval": 1}
    summary = nnp_uq.run_md(folder, structure=systems.EXAMPLES / "ethanol.xyz", **settings)
    total, dft, training = (summary.seconds[part] for part in ("total", "reference", "training"))
    step = seconds_per_pyscf_step(folder)
    figures = {
        "steps": summary.steps,
        "calls": summary.reference_calls,
        "total, s": f"{total:.0f}",
        "DFT": f"{dft:.0f}",
        "training": f"{training:.0f}",
        "MD": f"{total - dft - training:.0f}",
        "PySCF alone, s per step": f"{step:.2f}",
        "times as fast": f"{step * summary.steps / total:.0f}",
    }
    common.print_table(list(figures), [figures.values()])


if __name__ == "__main__":
    main()
