import json
import shutil

import ase.db
import ase.io
import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import nnp_uq
from nnp_uq.calculators import NNPCalculator
from nnp_uq.cli.options import configured
from nnp_uq.data.store import LabelStore
from nnp_uq.errors import InputError
from nnp_uq.formats import FORMAT_VERSION
from nnp_uq.model.file import load_model, save_model
from tests.runs import RELEASED
from tests.systems import cluster

VERSIONS = sorted(RELEASED.iterdir())


def layout(path):
    with safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["nnp_uq"]), {
            k: v.dtype for k, v in load_file(path).items()
        }


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda path: path.name)
@pytest.mark.parametrize("estimator", ["counted", "spaced", "evidential", "ensemble"])
def test_released_models_predict_what_they_did(folder, estimator):
    expected = json.loads((folder / "predictions.json").read_text())[estimator]
    calculator = NNPCalculator(folder / f"{estimator}.nnp", dtype="float64")
    calculator.get_forces(ase.io.read(folder / "start.xyz"))
    for name, values in expected.items():
        np.testing.assert_allclose(calculator.results[name], values, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda path: path.name)
def test_released_runs_go_on_whole(folder, tmp_path):
    run = shutil.copytree(folder, tmp_path / "copy") / "run"
    labels = [frame.energy for frame in LabelStore(run / "labels.db").frames()]
    trajectory = (run / "trajectory.xyz").read_bytes()
    summary = nnp_uq.run_md(run, **configured(run / "run.yaml", {"steps": 5}))
    assert (len(labels), summary.reference_calls, summary.steps) == (6, 8, 5)
    assert [frame.energy for frame in LabelStore(run / "labels.db").frames()][:6] == labels
    assert (run / "trajectory.xyz").read_bytes().startswith(trajectory)
    assert load_model(run / "model.nnp").history.updates == 6


def test_the_layout_changes_only_with_the_version(tmp_path):
    released = RELEASED / f"v{FORMAT_VERSION}/run/model.nnp"
    save_model(load_model(released), tmp_path / "again.nnp")
    assert layout(tmp_path / "again.nnp") == layout(released)


def test_a_level_of_theory_with_lists_comes_back_equal(tmp_path):
    level = {"program": "x", "kpts": [2, 2, 2], "basis": {"H": "a"}}
    LabelStore.create(tmp_path / "a.db", level)
    assert LabelStore(tmp_path / "a.db").level == level


def test_a_stripped_model_predicts_the_same_without_its_frames(model_file, tmp_path):
    nnp_uq.strip(model_file, tmp_path / "bare.nnp")
    assert not [name for name in layout(tmp_path / "bare.nnp")[1] if "positions" in name]
    whole, bare = (
        NNPCalculator(path).get_property("force_error_bound", cluster())
        for path in (model_file, tmp_path / "bare.nnp")
    )
    np.testing.assert_array_equal(whole, bare)


@pytest.mark.parametrize(
    "damage",
    [
        lambda b: b"",
        lambda b: b[: len(b) // 2],
        lambda b: b[:-9999] + bytes([b[-9999] ^ 1]) + b[-9998:],
    ],
    ids=["empty", "cut", "one bit"],
)
def test_a_damaged_model_is_refused(model_file, tmp_path, damage):
    (tmp_path / "a.nnp").write_bytes(damage(model_file.read_bytes()))
    with pytest.raises(InputError, match="damaged"):
        load_model(tmp_path / "a.nnp")


def test_files_of_a_newer_release_are_refused(model_file, tmp_path):
    record = layout(model_file)[0] | {"format_version": 99}
    save_file(load_file(model_file), tmp_path / "a.nnp", {"nnp_uq": json.dumps(record)})
    ase.db.connect(tmp_path / "a.db").metadata = {"nnp_uq": {"format_version": 99}}
    (tmp_path / "run.yaml").write_text("format_version: 99\n")
    for path in (tmp_path / "a.nnp", tmp_path / "a.db", tmp_path):
        with pytest.raises(InputError, match="newer"):
            nnp_uq.inspect(path)
