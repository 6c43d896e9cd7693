import json
import shutil
import sqlite3

import ase.db
import ase.io
import numpy as np
import pytest
from ase.calculators.emt import EMT
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import nnp_uq
from nnp_uq.calculators import NNPCalculator
from nnp_uq.cli.options import configured
from nnp_uq.data.frames import Frame
from nnp_uq.data.records import Answer, Forecast, Label, Miss, Query, Region
from nnp_uq.data.state import State
from nnp_uq.data.store import LabelStore
from nnp_uq.errors import InputError
from nnp_uq.formats import FORMAT_VERSION
from nnp_uq.model.file import load_model, save_model
from nnp_uq.runs.folder import RunFolder
from tests.runs import RELEASED, column
from tests.systems import cluster

VERSIONS = sorted(RELEASED.iterdir())


def layout(path):
    with safe_open(path, "numpy") as file:
        record = json.loads(file.metadata()["nnp_uq"]) | {"sha256": None}
    return record, {name: values.dtype for name, values in load_file(path).items()}


@pytest.mark.parametrize(
    "path", sorted(RELEASED.glob("*/*.nnp")), ids=lambda path: "/".join(path.parts[-2:])
)
def test_released_models_predict_what_they_did(path):
    folder, estimator = path.parent, path.stem
    expected = json.loads((folder / "predictions.json").read_text())[estimator]
    calculator = NNPCalculator(folder / f"{estimator}.nnp", dtype="float64")
    calculator.get_forces(ase.io.read(folder / "start.xyz"))
    if folder.name in ("v1", "v2"):  # Their bars were too small.
        del expected["energy_uncertainty"]
    for name, values in expected.items():
        np.testing.assert_allclose(calculator.results[name], values, rtol=1e-6, atol=1e-9)
    forces = NNPCalculator(path).get_forces(ase.io.read(folder / "start.xyz"))  # on the kernels
    np.testing.assert_allclose(forces, expected["forces"], atol=1e-4)


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda path: path.name)
def test_released_runs_go_on_whole(folder, tmp_path):
    run = shutil.copytree(folder, tmp_path / "copy") / "run"
    labels = [frame.energy for frame in LabelStore(run / "labels.db").frames()]
    trajectory = (run / "trajectory.xyz").read_bytes()
    summary = nnp_uq.run_md(run, **configured(run / "run.yaml", {"steps": 5}))
    assert len(labels) >= 6 and (summary.reference_calls, summary.steps) == (len(labels) + 2, 5)
    assert [frame.energy for frame in LabelStore(run / "labels.db").frames()][:-2] == labels
    assert (run / "trajectory.xyz").read_bytes().startswith(trajectory)
    assert load_model(run / "model.nnp").history.updates == 6


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda path: path.name)
def test_released_checks_and_audits_keep_their_worth(folder, tmp_path):
    run = shutil.copytree(folder, tmp_path / "copy") / "checked"
    files = {path: path.read_bytes() for path in run.iterdir()}
    verdict = json.loads(files[run / "summary.json"])["verdict"]
    assert nnp_uq.inspect(run)["verdict"] == verdict | {"per_atom": False}
    spots = [
        each.query.step for each in RunFolder(run).read_labels() if each.query.purpose == "spot"
    ]
    assert (
        spots == np.flatnonzero(column(run, "purpose", str) == "spot").tolist() and len(spots) >= 3
    )
    assert files == {path: path.read_bytes() for path in run.iterdir()}

    rows = len(LabelStore(run / "labels.db"))
    assert (
        nnp_uq.audit(run, checks=0).checks == len(spots) + 3
        and len(LabelStore(run / "labels.db")) == rows
    )
    frames = ase.io.read(run / "trajectory.xyz", ":")
    errors = [each.get_forces() - EMT().get_forces(each.copy()) for each in frames]
    own = [
        error for error, each in zip(errors, frames, strict=True) if each.info["source"] == "nnp"
    ]
    low, high = nnp_uq.inspect(run)["accuracy"]["force_rmse_interval"]
    assert low < np.sqrt(np.mean(np.square(own))) < high
    summary = nnp_uq.run_md(run, **configured(run / "run.yaml", {"steps": 30}))
    assert summary.spot_checks == summary.calls["spot"] == summary.verdict.checks > len(spots)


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


def test_a_store_with_a_damaged_page_is_read_or_called_damaged(tmp_path):
    whole, refused = (RELEASED / "v1/run/labels.db").read_bytes(), 0
    for start in range(4096, len(whole), 4096):
        for size in (16, 4000):
            content = bytearray(whole)
            content[start + 4096 - size : start + 4096] = np.random.default_rng(start).bytes(size)
            (tmp_path / "a.db").write_bytes(content)
            try:
                store = LabelStore(tmp_path / "a.db")
                store.entries(), store.labels(), store.upgrade(), store.withdrawn()
            except InputError as error:
                refused += "damaged" in str(error)
    assert refused > 5


def test_a_released_store_gains_states_and_an_index_and_loses_nothing(tmp_path):
    path = shutil.copyfile(RELEASED / "v1/run/labels.db", tmp_path / "a.db")
    old = {"program": "tblite", "method": "GFN2-xTB", "charge": -1, "multiplicity": 2}
    ase.db.connect(path).metadata = {"nnp_uq": {"format_version": 1, "level": old}}
    untouched, store = path.read_bytes(), LabelStore(path)
    entries, rows = store.entries(), list(ase.db.connect(path).select())
    assert (
        store.level == {"program": "tblite", "method": "GFN2-xTB"}
        and path.read_bytes() == untouched
    )
    assert {entry.state for entry in entries} == {(-1, 1)}
    store.upgrade()
    assert (LabelStore(path).entries(), LabelStore(path).level) == (entries, store.level)
    upgraded = ase.db.connect(path).select(standing="good", total_charge=-1)
    for before, after in zip(rows, upgraded, strict=True):
        assert before.key_value_pairs.items() <= after.key_value_pairs.items()
        np.testing.assert_equal(
            [before.forces, dict(before.data)], [after.forces, dict(after.data)]
        )
    query = "EXPLAIN QUERY PLAN SELECT id FROM text_key_values WHERE key='geometry' AND value='g'"
    assert "key=? AND value=?" in str(sqlite3.connect(path).execute(query).fetchall())


def test_a_label_comes_back_whole(tmp_path):
    atoms, values = cluster(), np.linspace(0.1, 0.2, 13)
    frame = Frame(atoms, -1.0, np.ones((13, 3)), dipole=np.ones(3), charges=values)
    forecast = Forecast(values, 2 * values, -1.5, np.zeros((13, 3)), 3 * values)
    query = Query(atoms, "spot", 7, 2, forecast, 0.05, 11, Region(np.arange(13) + 5, values > 0.15))
    answer = Answer(frame, State(-1, 2), 3.0, 1.5, 2.0)
    label = Label(query, answer, Miss.of(query, frame), "excluded", "by the user")
    store = LabelStore.create(tmp_path / "a.db", {"program": "x"})
    label = store.add(label)
    found = store.get(label.row)
    for old, new in ((forecast, found.query.forecast), (query.region, found.query.region)):
        np.testing.assert_equal(vars(new), vars(old))
    for old, new in ((query, found.query), (answer, found.answer), (label, found)):
        nested = {"atoms", "forecast", "region", "frame", "query", "answer"}
        np.testing.assert_equal(
            *({k: v for k, v in vars(x).items() if k not in nested} for x in (old, new))
        )
    np.testing.assert_equal([found.frame.dipole, found.frame.charges], [np.ones(3), values])
    assert store.frames() == [] and store.find(atoms) is None


def test_files_of_a_newer_release_are_refused(model_file, tmp_path):
    record = layout(model_file)[0] | {"format_version": 99}
    save_file(load_file(model_file), tmp_path / "a.nnp", {"nnp_uq": json.dumps(record)})
    ase.db.connect(tmp_path / "a.db").metadata = {"nnp_uq": {"format_version": 99}}
    (tmp_path / "run.yaml").write_text("format_version: 99\n")
    for path in (tmp_path / "a.nnp", tmp_path / "a.db", tmp_path):
        with pytest.raises(InputError, match="newer"):
            nnp_uq.inspect(path)


def test_a_released_model_is_trained_further_under_the_same_settings(data_file, tmp_path):
    shape = load_model(start := RELEASED / "v1/counted.nnp").shape
    given = shape.model_dump(exclude={"wall", "radial_basis", "estimator"})
    nnp_uq.train(data_file, tmp_path / "a.nnp", start_from=start, architecture=given, steps=2)
    assert load_model(tmp_path / "a.nnp").shape == shape


@pytest.mark.parametrize("is_committed", [False, True])
def test_a_kill_within_a_commit_loses_and_doubles_nothing(tmp_path, monkeypatch, is_committed):
    store, atoms = LabelStore.create(tmp_path / "a[1].db", {"program": "x"}), cluster()
    values, write = np.linspace(0.1, 0.2, 13), ase.db.core.Database.write
    query = Query(
        atoms,
        "spot",
        7,
        forecast=Forecast(values, values),
        region=Region(np.arange(13), values > 0.15),
    )
    label = Label(
        query, Answer(Frame(atoms, -1.0, np.ones((13, 3)) / 3, dipole=np.ones(3)), State(0))
    )

    def killed(*arguments):
        if is_committed:
            write(*arguments)
        raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(ase.db.core.Database, "write", killed)
        store.add(label)
    store.recover()
    (found,) = store.labels()
    assert found.query.step == 7 and store.find(atoms) and len(list(tmp_path.iterdir())) == 1
    np.testing.assert_equal(
        [found.frame.forces, vars(found.query.region)], [label.frame.forces, vars(query.region)]
    )
