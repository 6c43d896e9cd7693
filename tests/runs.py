"""Reading a run folder in tests."""

import csv

import numpy as np


def column(run, name, kind=float):
    with (run / "steps.csv").open() as file:
        return np.array([kind(row[name]) for row in csv.DictReader(file)])


def counting(**arguments):
    return {"calculator": "tests.systems.CountingEMT", "arguments": arguments}
