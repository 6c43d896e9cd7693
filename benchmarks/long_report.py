"""The size of a long run's report, and the time that the command takes. Run it alone."""

import subprocess
import sys
import time

import nnp_uq
from benchmarks import common, systems
from benchmarks.models import CACHE, trained

STEPS = 100_000


def main(data):
    systems.structure("acetylacetone", data).write(start := CACHE / "long-start.xyz")
    settings = {"steps": STEPS, "temperature": 300, "timestep": 0.5, "interval": 1}
    model = trained(data, "acetylacetone-seed0")
    nnp_uq.run_md(run := CACHE / "long-run", structure=start, model=model, **settings)
    page, started = CACHE / "long-run.html", time.perf_counter()
    command = [sys.executable, "-m", "nnp_uq", "report", run, "-o", page, "--overwrite"]
    subprocess.run(command, check=True)
    row = [STEPS, f"{time.perf_counter() - started:.0f}", f"{page.stat().st_size / 1e6:.1f}"]
    common.print_table(["steps, each a saved frame", "seconds", "MB"], [row])


if __name__ == "__main__":
    main(common.data_folder(__doc__))
