"""Runs and models of an earlier checkout, to measure beside. They are cached like ours.

git worktree add ../earlier 6f06a37
python -m benchmarks.earlier ../earlier DATA NAME...   makes those ahead of time
"""

import json
import subprocess
import sys
from pathlib import Path

from benchmarks import systems
from benchmarks.models import CACHE

_PREAMBLE = """
import json, os, sys
import nnp_uq
assert nnp_uq.__file__.startswith(os.getcwd())
arguments = json.loads(sys.argv[1])
"""


def run_in(checkout, code, **arguments):
    """With that checkout's package. The code prints JSON last, if anything."""
    command = [sys.executable, "-c", _PREAMBLE + code, json.dumps(arguments, default=str)]
    lines = subprocess.check_output(command, cwd=checkout, text=True).splitlines()
    return json.loads(lines[-1]) if lines else None


def finished(checkout, data, run):
    name, seed = run.split("-")
    settings = {"interval": 1, "seed": int(seed), "backend": "native", **systems.SETTINGS[name]}
    folder, start = CACHE / f"earlier-{run}", systems.start_file(name, data)
    code = "nnp_uq.precompile(); nnp_uq.run_md(**arguments)"
    summary = folder / "summary.json"
    if not summary.exists() or json.loads(summary.read_bytes())["status"] != "finished":
        run_in(checkout, code, output=folder, structure=start, **settings)
    return folder


def trained(checkout, data):
    path, source = CACHE / "acetylacetone-earlier.nnp", data / "acetylacetone/train_300K.xyz"
    if not path.exists():
        code = "nnp_uq.train(**arguments)"
        run_in(checkout, code, data=source.absolute(), output=path, minutes=10, backend="compiled")
    return path


if __name__ == "__main__":
    earlier, folder = map(Path, sys.argv[1:3])
    for each in sys.argv[3:]:
        trained(earlier, folder) if each == "acetylacetone" else finished(earlier, folder, each)
