"""A force call on 15 atoms, beside that of an earlier commit. It needs the clone's history.

python -m benchmarks.small_call DATA [COMMIT]
"""

import io
import os
import subprocess
import sys
import tarfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import common
from benchmarks.models import CACHE

ROOT, TURNS = Path(__file__).parents[1], 30
# Each commit trains and times its own default model. A call's time does not depend on the fit.
_TIMER = """
import sys, pathlib, ase.io, nnp_uq
from benchmarks import common
from nnp_uq.calculators import NNPCalculator
data, model = map(pathlib.Path, sys.argv[1:])
if not model.exists():
    nnp_uq.train(data, model, steps=1000, backend="native")
call = common.force_call(NNPCalculator(model, backend="native"), ase.io.read(data, 0))
for line in sys.stdin:
    print(common.seconds_per_call(call, 300), flush=True)
"""


def sources_of(commit):
    if not (folder := CACHE / commit).exists():
        archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
    return folder


def timed(process):
    print(file=process.stdin, flush=True)
    return float(process.stdout.readline())


def main(data, commit="9dc4b9d"):
    file, pipe = Path(data, "acetylacetone/train_300K.xyz").absolute(), subprocess.PIPE
    with ExitStack() as stack:
        timers = []
        for name, folder in (("present", ROOT), (commit, sources_of(commit))):
            command = [sys.executable, "-c", _TIMER, file, CACHE / f"small-call-{name}.nnp"]
            options = {"cwd": folder, "env": os.environ | {"PYTHONPATH": str(folder)}}
            process = subprocess.Popen(command, text=True, stdin=pipe, stdout=pipe, **options)
            timers.append(partial(timed, stack.enter_context(process)))
        now, then = common.in_turns(timers, TURNS).T
    row = [
        *(f"{1e6 * np.median(each):.0f}" for each in (now, then)),
        f"{np.median(then / now):.2f}",
    ]
    common.print_table(["µs now", f"µs at {commit}", "times as fast"], [row])


if __name__ == "__main__":
    main(*sys.argv[1:])
