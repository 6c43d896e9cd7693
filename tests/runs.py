"""Reading a run folder in tests."""

import csv
import json
import time
from pathlib import Path

import numpy as np

from nnp_uq.data.store import LabelStore

RELEASED = Path(__file__).parent / "released"


def column(run, name, kind=float):
    with (run / "steps.csv").open() as file:
        return np.array([kind(row[name]) for row in csv.DictReader(file)])


def counting(**arguments):
    return {"calculator": "tests.systems.CountingEMT", "arguments": arguments}


def faulty(fault, spoiled, **arguments):
    arguments |= {"fault": fault, "spoiled": list(spoiled)}
    return {"calculator": "tests.systems.FaultyEMT", "arguments": arguments}


class Witness:
    """A reference file for `TroubledEMT`, and what its workers have noted."""

    def __init__(self, folder, seconds=0.0):
        self.record, self.reference = folder / "calls.jsonl", folder / "troubled.yaml"
        self.record.touch()
        arguments = {"record": str(self.record), "seconds": seconds}
        named = {"calculator": "tests.systems.TroubledEMT", "arguments": arguments}
        self.reference.write_text(json.dumps(named))

    def events(self, kind):
        lines = self.record.read_text().split("\n")[:-1]
        return [event for event in map(json.loads, lines) if event["event"] == kind]

    def geometries(self, kind="ended"):
        return [event["geometry"] for event in self.events(kind)]


def stored(path):
    return [entry.geometry for entry in LabelStore(path).entries()] if path.exists() else []


def wait_until(condition, seconds=180):
    end = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.02)
