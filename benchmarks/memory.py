"""Resident memory over 200,000 steps of ammonia, learned from nothing against xtb."""

import os
import tempfile
from pathlib import Path

import nnp_uq
from benchmarks import common, systems

STEPS, EVERY = 200_000, 25_000


def main(folder):
    rows = []

    def measure(record):
        if record.step % EVERY == 0:
            pages = int(Path("/proc/self/statm").read_text().split()[1])
            megabytes = pages * os.sysconf("SC_PAGE_SIZE") / 1e6
            rows.append([record.step, record.reference_calls, f"{megabytes:.0f}"])

    settings = {"reference": "xtb", "steps": STEPS, "temperature": 500, "timestep": 0.5}
    start = systems.EXAMPLES / "ammonia.xyz"
    nnp_uq.run_md(folder, structure=start, progress=measure, **settings)
    common.print_table(["step", "reference calls", "resident, MB"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
