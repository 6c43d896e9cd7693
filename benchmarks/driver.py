"""Where the time of `md` goes with a model alone, at the default interval. Run it alone."""

import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import nnp_uq
from benchmarks import common, systems
from benchmarks.models import trained
from nnp_uq.calculators import NNPCalculator
from nnp_uq.runs.checkpoint import Logs
from nnp_uq.runs.trajectory import FrameFormat
from nnp_uq.workflows.dynamics import Dynamics
from nnp_uq.workflows.md_steps import Run

PARTS = {
    "step": (Dynamics, "step"),
    "forces": (NNPCalculator, "calculate"),
    "frames": (FrameFormat, "text"),
    "rows": (Logs, "append"),
    "checkpoints": (Run, "_save"),
}


def profile(folder, **settings):
    seconds = Counter()

    def timed(name, function):
        def call(*arguments):
            started = time.perf_counter()
            result = function(*arguments)
            seconds[name] += time.perf_counter() - started
            return result

        return call

    def start_clock(record):
        if record.step == 0:  # Loading the kernels is no part of a step.
            seconds.clear()
            seconds["run"] = -time.perf_counter()

    settings |= {"temperature": 300, "timestep": 0.5, "backend": "native", "progress": start_clock}
    with ExitStack() as stack:
        for name, (owner, method) in PARTS.items():
            stack.enter_context(
                mock.patch.object(owner, method, timed(name, getattr(owner, method)))
            )
        nnp_uq.run_md(folder, **settings)
    seconds["run"] += time.perf_counter()
    return seconds


def main(data, scratch):
    rows = []
    for (name, atoms), steps in zip(systems.timed(data).items(), (30_000, 4000), strict=True):
        atoms.write(start := scratch / f"{name}.xyz")
        spent = profile(
            scratch / name, structure=start, model=trained(data, f"{name}-seed0"), steps=steps
        )
        parts = [spent["forces"], spent["step"] - spent["forces"], spent["frames"] + spent["rows"]]
        parts += [spent["checkpoints"], spent["run"] - sum(parts) - spent["checkpoints"]]
        shares = (f"{part / spent['run']:.1%}" for part in parts)
        rows.append([name, f"{1e3 * spent['run'] / steps:.2f}", *shares])
    headings = ["forces", "integrator", "logging", "checkpoints", "checks and records"]
    common.print_table(["", "ms per step", *headings], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(common.data_folder(__doc__), Path(folder))
