"""The numbers of `analyse`, beside those of the reference's own dynamics.

python -m benchmarks.analysis copper NaCl few-labels coverage methanol long   they resume
"""

import json
import os
import subprocess
import sys
import time
from itertools import islice

import ase.io
import numpy as np
from ase.build import bulk, molecule

import nnp_uq
from benchmarks import common
from benchmarks.melting import CASES
from benchmarks.models import CACHE
from nnp_uq.analysis.observable import Estimate, Sampling, Snapshot
from nnp_uq.dynamics.integrators import Dynamics
from nnp_uq.dynamics.settings import DynamicsSettings
from nnp_uq.errors import InputError
from nnp_uq.reference.naming import Reference
from nnp_uq.workflows.analysis.measuring import measure, observables_for
from nnp_uq.workflows.analysis.record import record_of

HOME = CACHE / "analysis"
NPT = {"timestep": 4, "integrator": "npt", "pressure": 0, "steps": 20_000}
DYNAMICS = {
    "copper": NPT | {"temperature": 1600},
    "NaCl": NPT | {"temperature": 1300},
    "methanol": {"temperature": 300, "timestep": 0.5, "friction": 0.002, "steps": 600_000},
}
INTERVAL = 5
SETTLING = 2000  # steps


def reference_of(name):
    if name not in CASES:
        return Reference.named("xtb")
    return Reference.parse({"calculator": CASES[name][1], "level": name})


def start_of(name):
    if not (path := HOME / f"{name}.xyz").exists():
        atoms = CASES[name][0].copy() if name in CASES else molecule("CH3OH")
        if name in CASES:
            atoms.set_cell(1.03 * atoms.cell, scale_atoms=True)
            atoms.calc = reference_of(name).build()
            melting = DynamicsSettings(steps=400, temperature=3000, timestep=4)
            [*Dynamics(atoms, melting, 0).steps()]
            atoms.set_momenta(None)
        ase.io.write(path, atoms.copy())
    return path


def own_dynamics(name):
    """No model takes part."""
    if not (path := HOME / f"{name}-own.json").exists():
        atoms, settings = ase.io.read(start_of(name)), DynamicsSettings(**DYNAMICS[name])
        atoms.calc = reference_of(name).build()
        steps = islice(Dynamics(atoms, settings, 1).steps(), SETTLING, settings.steps, INTERVAL)
        frames = (
            Snapshot(
                *(atoms.positions, atoms.get_momenta(), atoms.get_forces(), atoms.cell.array),
                energy=atoms.get_potential_energy(),
                dipole=atoms.calc.results.get("dipole"),
            )
            for _ in steps
        )
        count, spacing = (settings.steps - SETTLING) // INTERVAL, INTERVAL * settings.timestep
        held = DYNAMICS[name].get("friction", 0), settings.temperature, settings.pressure
        results = measure(observables_for(Sampling(atoms, count, spacing, *held)), frames)
        path.write_text(json.dumps(record_of([e for e in results if isinstance(e, Estimate)])))
    return json.loads(path.read_text())


def run(folder, name, **settings):
    defaults = {"structure": start_of(name), "interval": INTERVAL, **DYNAMICS[name]}
    summary = nnp_uq.run_md(HOME / folder, **defaults | settings)
    assert summary.status == "finished", summary.reason
    return HOME / folder


def analysed(folder, **settings):
    """With its curves."""
    nnp_uq.analyse(folder, f"{folder}-numbers", **settings)
    record = json.loads((folder / "analysed.json").read_text())
    print(*(each["text"] for each in record["notes"]), *record["refused"].items(), sep="\n")
    return record


def numbers_of(record):
    found = {name: record.get(name) for name in ("density", "enthalpy")}
    return found | {f"diffusion of {e}": entry for e, entry in record.get("diffusion", {}).items()}


def gap_in_errors(ours, own, part=slice(None)):
    value, error, theirs, their_error, model = (
        np.atleast_1d(each)[part]
        for each in (
            *(ours["value"], ours["error"], own["value"], own["error"]),
            ours["model_error"] or np.zeros_like(ours["error"]),
        )
    )
    joint = np.sqrt(error**2 + their_error**2 + model**2)
    return (value - theirs)[joint > 0] / joint[joint > 0]


def compare(record, truth):
    rows = []
    for name, own in numbers_of(truth).items():
        if (ours := numbers_of(record).get(name)) is None:
            rows.append([name, "refused"])
            continue
        model = ours["model_error"] and f"{ours['model_error']:.2g} ({ours['model_error_from']})"
        found = [f"{each['value']:.5g} ± {each['error']:.2g}" for each in (ours, own)]
        gaps = f"{ours['value'] - own['value']:+.2g}", f"{gap_in_errors(ours, own)[0]:+.1f}"
        rows.append([name, *found, model, *gaps])
    common.print_table(["", "model", "reference", "model error", "gap", "in joint errors"], rows)
    for pair, own in truth["curves"]["radial_distribution"]["parts"].items():
        ours = record["curves"]["radial_distribution"]["parts"][pair]
        shared = slice(min(len(own["value"]), len(ours["value"])))
        gaps = gap_in_errors(ours, own, shared)
        print(f"g(r) of {pair}: {np.sum(abs(gaps) < 2)} of {len(gaps)} bins within two errors")


def melt(name):
    folder = run(name, name, reference=reference_of(name))
    print(nnp_uq.inspect(folder)["calls"])
    compare(analysed(folder), own_dynamics(name))


def few_labels():
    """Three frames of the melt; and twelve of a cell of 18 atoms."""
    (small := bulk("Cu", a=3.85) * (3, 3, 2)).calc = Reference.named("emt").build()
    melting = Dynamics(small, DynamicsSettings(**DYNAMICS["copper"] | {"steps": 2400}), 0)
    sets = {
        "three": [
            each.copy() for each in ase.io.read(HOME / "copper/trajectory.xyz", "100:400:100")
        ],
        "small": [small.copy() for _ in islice(melting.steps(), 200, None, 200)],
    }
    for name, frames in sets.items():
        if not (model := HOME / f"{name}.nnp").exists():
            ase.io.write(unlabelled := HOME / f"{name}-frames.xyz", frames)
            nnp_uq.label(unlabelled, labels := HOME / f"{name}.db", "emt")
            nnp_uq.train(labels, model, steps=200 * len(frames))
        folder = run(name, "copper", model=model, steps=10_000, allow_extrapolation=True)
        try:
            compare(analysed(folder, models=4), own_dynamics("copper"))
        except InputError as refusal:
            print(refusal)
        if not nnp_uq.inspect(folder)["audit_calls"]:
            nnp_uq.audit(folder, checks=30, reference="emt")
        print("After an audit:")
        compare(analysed(folder), own_dynamics("copper"))


def coverage():
    """The copper model alone: ten short runs, and one twelve times as long."""
    alone = {"model": HOME / "copper/model.nnp", "allow_extrapolation": True}
    truth = numbers_of(analysed(run("copper-long", "copper", steps=100_000, seed=99, **alone)))
    held = {name: [] for name in truth}
    for seed in range(10):
        found = numbers_of(analysed(run(f"seed-{seed}", "copper", steps=8000, seed=seed, **alone)))
        for name, entry in found.items():
            if entry is not None:
                gap = abs(entry["value"] - truth[name]["value"])
                held[name].append(gap < 1.96 * entry["error"])
    rows = [[name, sum(each), len(each)] for name, each in held.items()]
    common.print_table(["", "intervals that hold it", "given"], rows)


def methanol():
    ours, rows = analysed(run("methanol", "methanol", reference="xtb"))["infrared_bands"], []
    for own in own_dynamics("methanol")["infrared_bands"]:
        near = min(ours, key=lambda e: abs(e["frequency"]["value"] - own["frequency"]["value"]))
        entries = [band[what] for what in ("frequency", "intensity") for band in (near, own)]
        rows.append([f"{each['value']:.1f} ± {each['error']:.1f}" for each in entries])
    common.print_table(["cm⁻¹", "xtb's", "km/mol", "xtb's"], rows)


def long():
    ase.io.write(start := HOME / "long.xyz", bulk("Cu", a=3.85) * (5, 5, 8))
    alone, rows = {"model": HOME / "copper/model.nnp", "allow_extrapolation": True}, []
    hot = {"steps": 500, "temperature": 3000, "integrator": "bussi", "pressure": None}
    start = run("long-melted", "copper", structure=start, **hot, **alone) / "trajectory.xyz"
    for frames in (25_000, 100_000):
        folder = run("long", "copper", structure=start, steps=frames, interval=1, **alone)
        command = [sys.executable, "-m", "nnp_uq", "analyse", folder, "-o", f"{folder}-numbers"]
        started = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen([*command, "--skip", "0"]).pid, 0)
        assert not status
        seconds = usage.ru_utime + usage.ru_stime, time.perf_counter() - started
        rows.append([frames, *(f"{each:.0f}" for each in seconds), f"{usage.ru_maxrss / 1e6:.2f}"])
    common.print_table(["frames of 200 atoms", "processor seconds", "seconds", "GB"], rows)


if __name__ == "__main__":
    HOME.mkdir(parents=True, exist_ok=True)
    others = {"few-labels": few_labels, "coverage": coverage, "methanol": methanol, "long": long}
    for case in sys.argv[1:]:
        others[case]() if case in others else melt(case)
