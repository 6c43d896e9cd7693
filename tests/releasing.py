"""python -m tests.releasing writes the current format's folder in tests/released."""

import contextlib
import json
import shutil
import tempfile
from pathlib import Path

import ase.io
import numpy as np

import nnp_uq
from nnp_uq.calculators import NNPCalculator
from nnp_uq.formats import FORMAT_VERSION
from nnp_uq.model.file import load_model, save_model
from tests.models import with_charges
from tests.runs import RELEASED
from tests.systems import TINY, crystal, data_set

QUICK = {"steps": 30, "architecture": TINY, "replay_frames": 6, "backend": "eager"}
RUN = {"structure": "start.xyz", "model": "counted.nnp", "reference": "emt", "interval": 1}


def write_models(scratch):
    ase.io.write(data := scratch / "data.xyz", data_set(90))
    nnp_uq.train(data, "counted.nnp", **QUICK)
    nnp_uq.train(data, "evidential.nnp", estimator="evidential", **QUICK)
    nnp_uq.train(data, "ensemble.nnp", estimator="ensemble", members=2, **QUICK)
    nnp_uq.train(data, "taught.nnp", teacher="counted.nnp", **QUICK)
    save_model(with_charges(load_model("counted.nnp")), "charged.nnp")


def write_runs():
    learning = {"threshold": 0, "learning": {"steps": 3}, "integrator": "nose-hoover"}
    nnp_uq.run_md("run", steps=3, temperature=500, timestep=4, **RUN, **learning)
    shutil.copy("run/model.nnp", "spaced.nnp")
    checks = {"threshold": 5, "spot_checks": 0.5, "learn": False, "integrator": "langevin"}
    nnp_uq.run_md("checked", steps=12, temperature=300, timestep=2, **RUN, **checks)
    nnp_uq.audit("checked", checks=3)


def predictions(path):
    (calculator := NNPCalculator(path, dtype="float64")).get_forces(ase.io.read("start.xyz"))
    kept = calculator.results.keys() - {"stresses"}
    return {name: np.asarray(calculator.results[name]).tolist() for name in sorted(kept)}


if __name__ == "__main__":
    (folder := RELEASED / f"v{FORMAT_VERSION}").mkdir()
    with tempfile.TemporaryDirectory() as temporary, contextlib.chdir(folder):
        ase.io.write("start.xyz", crystal(1000))
        write_models(Path(temporary))
        write_runs()
        for path in Path().glob("*/run.yaml"):  # The folder is copied before it is used.
            path.write_text(path.read_text().replace(str(folder), ".."))
        said = {path.stem: predictions(path) for path in sorted(Path().glob("*.nnp"))}
        Path("predictions.json").write_text(json.dumps(said))
