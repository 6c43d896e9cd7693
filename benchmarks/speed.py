"""A force call through ASE on one thread, beside NequIP and MACE; and accuracy against that cost.

It also draws benchmarks/cache/accuracy-cost.png. Run it alone.
"""

import subprocess
from contextlib import ExitStack
from functools import partial

import ase.io
import numpy as np
import torch
from matplotlib.figure import Figure

from benchmarks import accuracy, common, systems
from benchmarks.models import CACHE, trained
from nnp_uq.calculators import NNPCalculator

ROUNDS = 9
NEQUIP = CACHE / "untrained.nequip.pt2"


def own_timer(path, backend, atoms, calls):
    call = common.force_call(NNPCalculator(path, backend=backend, device="cpu"), atoms)
    return partial(common.seconds_per_call, call, calls)


def peer_timer(stack, calls, name, *arguments):
    command, pipe = common.peer_command(name, "time", *arguments), subprocess.PIPE
    process = stack.enter_context(
        subprocess.Popen(command, text=True, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
    )

    def timer():
        print(calls, file=process.stdin, flush=True)
        return float(process.stdout.readline())

    return timer


def times_of(data, system, atoms):
    """Seconds per call of each calculator, in each round."""
    ase.io.write(file := CACHE / f"{system}-timed.xyz", atoms)
    if not NEQUIP.exists():
        subprocess.run(common.peer_command("nequip", "compile", file, NEQUIP), check=True)
    path, calls = trained(data, f"{system}-seed0"), max(1, 100 // len(atoms))
    with ExitStack() as stack:
        timers = {
            "native": own_timer(path, "native", atoms, 50 * calls),
            "compiled": own_timer(path, "compiled", atoms, 15 * calls),
            "eager": own_timer(path, "eager", atoms, 3 * calls),
            "NequIP, compiled": peer_timer(
                stack, 5 * calls if calls > 1 else 1, "nequip", file, NEQUIP
            ),
            "NequIP, eager": peer_timer(stack, calls, "nequip", file),
            "MACE": peer_timer(stack, calls, "mace", file),
        }
        return dict(zip(timers, common.in_turns(timers.values(), ROUNDS).T, strict=True))


def draw(data, times):
    points = {
        "nnp-uq": ("native", accuracy.own_result(data, "seed0")),
        "NequIP, compiled": ("NequIP, compiled", accuracy.peer_result(data, "nequip", 5)),
        "MACE": ("MACE", accuracy.peer_result(data, "mace", 5)),
    }
    figure = Figure(figsize=(6, 3.8), layout="constrained")
    axes = figure.subplots()
    for name, (timed, result) in points.items():
        axes.plot(1e3 * np.median(times[timed]), 1e3 * result["force_rmse"][0], "o", label=name)
    axes.set(xscale="log", xlabel="time per force call, one thread (ms)", ylim=0)
    axes.set(ylabel="force RMSE at 300 K (meV/Å)", title="Acetylacetone, trained for 5 minutes")
    axes.margins(0.1)
    axes.legend(frameon=False, loc="upper left")
    figure.savefig(CACHE / "accuracy-cost.png", dpi=110)


def main(data):
    torch.set_num_threads(1)
    for system, atoms in systems.timed(data).items():
        times, rows = times_of(data, system, atoms), []
        for name, seconds in times.items():
            ratios = [seconds / times[ours] for ours in ("native", "compiled")]
            spans = (f"{np.median(r):.1f} ({r.min():.1f} to {r.max():.1f})" for r in ratios)
            rows.append([name, f"{1e3 * np.median(seconds):.2f}", *spans])
        headings = [f"{system}, {len(atoms)} atoms", "ms", "over native", "over compiled"]
        common.print_table(headings, rows)
        if system == "acetylacetone":
            draw(data, times)


if __name__ == "__main__":
    main(common.data_folder(__doc__))
