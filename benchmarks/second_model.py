"""Speed beside an earlier checkout, and the energy's error bars off the learned ground.

python -m benchmarks.second_model CHECKOUT DATA NAME...   step, elements, training or bars

Run `step` alone, with two cores. `earlier.py` says how to make the checkout.
"""

import json
import math
import sys
from dataclasses import replace
from pathlib import Path

import ase.io
import numpy as np
from ase.build import bulk
from ase.calculators.emt import EMT

import nnp_uq
from benchmarks import common, earlier, tolerance
from benchmarks.models import CACHE
from nnp_uq.calculators import NNPCalculator
from nnp_uq.model.file import load_model

HERE = Path(__file__).parents[1]
# Both checkouts can run these.
_TRAIN = "nnp_uq.train(arguments['data'], arguments['model'], steps=300, overwrite=True)"
_STEP = """
import time, ase.build, numpy as np, torch
from ase import units
from ase.md.langevin import Langevin
from nnp_uq.calculators import NNPCalculator
atoms, times = ase.build.bulk("Si", cubic=True) * 5, []
atoms.calc = NNPCalculator(arguments["model"], backend="native")
options = {"temperature_K": 1200, "friction": 0.5, "fixcm": False, "rng": np.random.default_rng(0)}
run = Langevin(atoms, 2 * units.fs, **options)
run.run(30)
for threads in (1, 2):
    torch.set_num_threads(threads)
    started = time.perf_counter()
    run.run(60)
    times.append((time.perf_counter() - started) / 60)
print(json.dumps(times))
"""
_ELEMENTS = """
import time, ase.build, numpy as np
from nnp_uq.backends.evaluator import Evaluator
from nnp_uq.active.update import LearningSettings, Updater, untrained_model
from nnp_uq.data.frames import Frame
random, frames = np.random.default_rng(0), []
for seed in range(5):
    atoms = ase.build.bulk("Cu", a=3.9, cubic=True) * 3
    atoms.numbers = 21 + random.permutation(len(atoms)) % arguments["count"]
    atoms.rattle(0.08, seed=seed)
    frames.append(Frame(atoms, 0.0, random.normal(0, 0.1, (len(atoms), 3))))
model = untrained_model(frames, LearningSettings(), None, 0, None, False, "native", "cpu")
started = time.perf_counter()
(evaluator := Evaluator(model, "native")).predict(atoms)
first = time.perf_counter() - started
(updater := Updater(evaluator, LearningSettings(rate=1e-4), "native", 0)).update(frames[:4], [])
started = time.perf_counter()
updater.update(frames[4:], [])
print(json.dumps([first, time.perf_counter() - started]))
"""


def step(checkout, data):
    models = {place: CACHE / f"timed-{index}.nnp" for index, place in enumerate((checkout, HERE))}
    for place, model in models.items():
        if not model.exists():
            earlier.run_in(place, _TRAIN, data=(data / "silicon/test.xyz").absolute(), model=model)
    timers = [
        lambda p=place, m=model: earlier.run_in(p, _STEP, model=m)
        for place, model in models.items()
    ]
    times = np.array([[timer() for timer in timers] for _ in range(5)])
    before, now = times[:, 0], times[:, 1]
    columns = [1e3 * before[:, 0], 1e3 * now[:, 0], before[:, 0] / now[:, 0], now[:, 0] / now[:, 1]]
    headings = ["earlier, ms", "now, ms", "speed-up", "two threads over one"]
    common.print_table(headings, [[f"{np.median(each):.2f}" for each in columns]])


def elements(checkout, data):
    two, many = (np.array(earlier.run_in(HERE, _ELEMENTS, count=count)) for count in (2, 32))
    rows = [
        [name, *np.round(each, 2)]
        for name, each in (("2", two), ("32", many), ("ratio", many / two))
    ]
    common.print_table(["elements", "first call, s", "update, s"], rows)


def training(checkout, data):
    rows = []
    for run in ("ethanol-0", "copper-1"):
        folders = earlier.finished(checkout, data, run), tolerance.finished(data, run)
        before, now = (json.loads((folder / "summary.json").read_bytes()) for folder in folders)
        seconds = [each["seconds"]["training"] for each in (before, now)]
        calls = [each["reference_calls"] - each["spot_checks"] for each in (before, now)]
        rows.append([run, *map(round, seconds), f"{seconds[1] / seconds[0]:.0%}", *calls])
    common.print_table(["", "training earlier, s", "now", "share", "calls earlier", "now"], rows)


def bars(checkout, data):
    """The earlier formula is what is left of a model's calibration without its two new terms."""
    ase.io.write(start := CACHE / "copper-32.xyz", bulk("Cu", a=3.59, cubic=True) * 2)
    settings = {"reference": "emt", "steps": 2000, "temperature": 600, "timestep": 4}
    nnp_uq.run_md(folder := CACHE / "copper-one-volume", structure=start, **settings)
    model, familiar = (
        load_model(folder / "model.nnp"),
        ase.io.read(folder / "trajectory.xyz", "100::5"),
    )
    old = replace(model, calibration=replace(model.calibration, drift_scale=0.0, usual=math.inf))
    cases = {
        "familiar": familiar,
        "2% larger": [bulk("Cu", a=1.02 * 3.59, cubic=True) * 2],
        "2% larger, and hot": [frame.copy() for frame in familiar],
        "hcp": [bulk("Cu", "hcp", a=3.59 / 2**0.5) * (3, 3, 2)],
        "a vacancy": [(bulk("Cu", a=3.59, cubic=True) * 2)[1:]],
    }
    for frame in cases["2% larger, and hot"]:
        frame.set_cell(1.02 * frame.cell, scale_atoms=True)
    rows, calculators = [], [NNPCalculator(each) for each in (old, model)]
    for name, frames in cases.items():
        errors = [
            calculators[1].get_potential_energy(f) - EMT().get_potential_energy(f) for f in frames
        ]
        widths = np.array(
            [[c.get_property("energy_uncertainty", f) for f in frames] for c in calculators]
        )
        off = np.sqrt(np.mean(np.square(errors / widths), 1))
        rows.append(
            [name, *(f"{each:.1f}" for each in off), f"{np.mean(widths[1] / widths[0]):.2f}"]
        )
    common.print_table(["copper", "bars off, earlier formula", "now", "growth of the bar"], rows)


if __name__ == "__main__":
    named = {each.__name__: each for each in (step, elements, training, bars)}
    for name in sys.argv[3:]:
        named[name](*map(Path, sys.argv[1:3]))
