"""A learning run, killed with SIGKILL at 30 random moments and resumed after each."""

import csv
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import ase.io
import numpy as np
from ase.calculators.emt import EMT
from ase.cluster import Icosahedron

import nnp_uq
from benchmarks import common
from nnp_uq.data.store import LabelStore, fingerprint

KILLS = 30
SETTINGS = {
    "structure": "start.xyz",
    "reference": {"calculator": "benchmarks.kills.WitnessedEMT"},
    "temperature": 900,
    "timestep": 4,
    "interval": 1,
    "spot_checks": 0.02,
    "learning": {"steps": 20, "batch_atoms": 13},
    "backend": "native",
}


class WitnessedEMT(EMT):
    """Keeps its own record of every result, to hold the label store against."""

    def __init__(self, record):
        super().__init__()
        self.record = Path(record)

    def calculate(self, atoms, *rest):
        super().calculate(atoms, *rest)
        with self.record.open("a") as file:
            print(fingerprint(atoms), file=file)


def stored(run):
    path = run / "labels.db"
    entries = LabelStore(path).entries() if path.exists() else []
    # Each resume tests this reference, whose settings cannot be read, on a known structure.
    return [entry.geometry for entry in entries if entry.purpose != "check"]


def start(folder, steps):
    reference = SETTINGS["reference"] | {"arguments": {"record": str(folder / "computed")}}
    (folder / "md.yaml").write_text(json.dumps(SETTINGS | {"reference": reference, "steps": steps}))
    command = ["nnp_uq", "md", "--config", folder / "md.yaml", "-o", folder / "run"]
    return subprocess.Popen([sys.executable, "-m", *command], stdout=subprocess.DEVNULL)


def kill_at_random(folder, random, is_aimed):
    """An aimed kill waits for a file that is being replaced, or for the database's journal."""
    run = folder / "run"
    lock = run / ".lock"
    lock.unlink(missing_ok=True)  # A dead process's. Its return shows that the imports are over.
    process = start(folder, 10**6)
    while not lock.exists() and process.poll() is None:
        time.sleep(0.02)
    time.sleep(random.uniform(0, 5))
    while is_aimed and not is_writing(run) and process.poll() is None:
        pass
    assert process.poll() is None, "a resume failed"
    process.kill()
    process.wait()


def is_writing(run):
    return any(".partial" in path.name or "journal" in path.name for path in run.iterdir())


def moment(run):
    if is_writing(run):
        return "writing"
    labels, model = stored(run), run / "model.nnp"
    learned = nnp_uq.inspect(model)["history"].get("last_label") if model.exists() else None
    return "training" if labels and labels[-1] != learned else "stepping"


def main(folder):
    Icosahedron("Cu", 2).write(folder / "start.xyz")
    run, random, moments, earlier = folder / "run", np.random.default_rng(0), Counter(), []
    for kill in range(KILLS):
        kill_at_random(folder, random, is_aimed=kill % 3 == 2)
        moments[moment(run)] += 1
        now = stored(run)
        assert now[: len(earlier)] == earlier, "a label was lost"
        earlier = now
    steps = json.loads((run / "checkpoint.json").read_bytes())["step"] + 200
    assert start(folder, steps).wait() == 0
    labels, computed = stored(run), (folder / "computed").read_text().split()
    assert labels[: len(earlier)] == earlier and len(set(labels)) == len(labels)
    with (run / "steps.csv").open() as file:
        rows = [int(row["step"]) for row in csv.DictReader(file)]
    frames = [frame.info["step"] for frame in ase.io.iread(run / "trajectory.xyz")]
    assert rows == frames == list(range(steps + 1))
    figures = {f"kills while {name}": count for name, count in sorted(moments.items())}
    figures |= {"steps": steps, "labels": len(labels)}
    figures["killed between a result and its commit"] = len(computed) - len(
        LabelStore(run / "labels.db")
    )
    common.print_table(list(figures), [figures.values()])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
