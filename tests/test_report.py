"""What goes into a report, and the other pictures. The page itself is in test_report_page.py."""

import json
import re
import shlex
import shutil
from itertools import combinations
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase.calculators.emt import EMT
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import colormaps
from matplotlib.figure import Figure

import nnp_uq
from nnp_uq.backends.evaluator import Evaluator
from nnp_uq.calculators import NNPCalculator
from nnp_uq.data.frames import Frame
from nnp_uq.data.records import Answer, Forecast, Label, Query, Region
from nnp_uq.data.state import State
from nnp_uq.errors import BlowUp, InputError
from nnp_uq.executors.executor import Executor
from nnp_uq.reports.figures import save_figure
from nnp_uq.reports.labels import Placed
from nnp_uq.reports.of_regions import in_its_box
from nnp_uq.reports.thinning import peaks
from nnp_uq.runs.commands import command_line
from tests.runs import column
from tests.systems import cluster, crystal

RELEASED = Path(__file__).parent / "released" / "v1"


def data_of(source, folder, **options):
    page = nnp_uq.report(source, folder / "page.html", overwrite=True, **options)
    return json.loads(re.search(r'application/json">(.*?)</script>', page.read_text()).group(1))


def series_of(data, key):
    (chart,) = (chart for chart in data["charts"] if chart["key"] == key)
    return {series["name"]: series for series in chart["series"]}


@given(st.lists(st.floats(0, 9), min_size=1, max_size=60), st.integers(1, 20))
def test_thinning_keeps_the_peak_and_the_order(values, count):
    kept = peaks(values, count)
    assert len(kept) == min(count, len(values)) and kept == sorted(set(kept))
    assert max(values[i] for i in kept) == max(values)


def test_a_thinned_page_keeps_the_peak_and_says_what_it_dropped(md, tmp_path, monkeypatch):
    monkeypatch.setattr("nnp_uq.reports.thinning.MOST_POINTS", 10)
    monkeypatch.setattr("nnp_uq.reports.thinning.MOST_FRAMES", 7)
    md(steps=100, interval=1, temperature=900)
    uncertainties, data = (
        column(tmp_path / "run", "max_epistemic"),
        data_of(tmp_path / "run", tmp_path),
    )
    line = series_of(data, "timeline")["worst atom"]
    assert max(line["y"]) == pytest.approx(uncertainties.max())
    assert data["shots"][data["opening"]["shot"]]["name"] == f"step {uncertainties.argmax()}"
    assert "leaves out 91" in data["dropped"][0] and "leaves out 94" in data["dropped"][1]
    for link in line["links"]:
        assert ("stand_in" in link) == (data["shots"][link["shot"]]["name"] != link["name"])
    assert uncertainties.max() > 0.3 and "unfamiliar" in data["result"]["headline"]
    assert (
        data["result"]["tone"] == "bad" and "--reference" in data["result"]["next_step"]["command"]
    )


def test_a_run_of_format_1_shows_each_label_at_its_step(tmp_path):
    run = Path(shutil.copytree(RELEASED / "run", tmp_path / "run"))
    data, steps = data_of(run, tmp_path), np.flatnonzero(column(run, "source", str) == "reference")
    names = [shot["name"] for shot in data["shots"] if "label" in shot["name"]]
    assert len(steps) and [int(name.split()[1]) for name in names] == steps.tolist()
    total, *parts = (row["count"] for row in data["result"]["calls"])
    assert total == sum(parts) == json.loads((run / "summary.json").read_text())["reference_calls"]


def test_a_script_has_a_page_whose_labels_of_equal_error_keep_their_own_frames(adaptive, tmp_path):
    calculator, frames = adaptive(reference=EMT(), threshold=0.0, learn=False), []
    for order in (np.arange(13), np.arange(13)[::-1]):
        frames.append(cluster()[order])
        calculator.get_forces(frames[-1])
    for source in (tmp_path / "labels.db", tmp_path / "labels.run"):
        data = data_of(source, tmp_path)
        points = series_of(data, "errors")["hand-offs"]
        assert points["y"][0] == pytest.approx(points["y"][1], rel=1e-3)
        for link, atoms in zip(points["links"], frames, strict=True):
            shown = data["shots"][link["shot"]]["positions"]
            np.testing.assert_allclose(shown, atoms.positions.ravel(), atol=1e-3)
    assert data["charts"][0]["x"]["name"] == "step" and "2 times" in data["result"]["details"][-1]


def test_a_regions_worst_atom_is_the_worst_of_its_core_and_need_not_be_its_centre():
    box, inside = crystal() * 2, np.array([9, 4, 20, 7])
    region, zeros = Region(inside, np.array([True, True, True, False])), np.zeros((4, 3))
    forces = np.outer([1, 2, 3, 9], [1, 0, 0])
    forecast = Forecast(np.array([0.1, 0.3, 0.2, 9]), np.ones(4), 0.0, forces)
    query = Query(box[inside], "handoff", 0, forecast=forecast, region=region)
    placed = Placed(Label(query, Answer(Frame(query.atoms, 0.0, zeros), State())), "a", 0)
    assert (placed.shot().worst("epistemic"), placed.shot().worst("error")) == ((1, 0.3), (2, 3))
    shot = in_its_box(placed, box, 0)
    assert (shot.worst("epistemic"), shot.worst("error")) == ((4, 0.3), (20, 3))
    page = shot.for_page([])
    assert np.flatnonzero(~np.isnan(page["columns"]["error"])).tolist() == [4, 9, 20]
    positions = page["positions"].reshape(-1, 3)[inside]
    lengths = np.linalg.norm(positions - positions[0], axis=1)
    np.testing.assert_allclose(lengths, box.get_distances(9, inside, mic=True), atol=2e-3)


@pytest.mark.parametrize(
    ("settings", "flags"),
    [
        ({}, ["--reference", "REF"]),
        ({"reference": "emt", "learn": False}, ["--learn"]),
        ({"reference": "emt", "learning": {"steps": 1}}, ["--threshold", "0.002"]),
    ],
)
def test_a_stop_is_answered_by_the_setting_that_caused_it(md, tmp_path, settings, flags):
    assert md(threshold=1e-3, max_handoff_share=0.01, **settings).status == "stopped"
    data = data_of(tmp_path / "run", tmp_path)
    assert shlex.split(data["result"]["next_step"]["command"])[6:] == flags
    assert data["opening"]["shot"] == len(data["shots"]) - 1


def test_a_run_that_blew_up_is_repeated_with_half_the_time_step(md, tmp_path):
    with pytest.raises(BlowUp):
        md(timestep=40, temperature=4000, allow_extrapolation=True)
    result = data_of(tmp_path / "run", tmp_path)["result"]
    assert re.match(r"The run failed at step \d+ of 40: the system blew up", result["headline"])
    assert result["next_step"]["command"].endswith("run-again --timestep 20.0 --steps 80")


@pytest.mark.parametrize("run", sorted(RELEASED.parent.glob("v*/*/run.yaml")))
def test_each_released_run_has_a_page(run, tmp_path):
    data = data_of(shutil.copytree(run.parent, tmp_path / "run"), tmp_path)
    assert data["result"]["is_finished"] and data["shots"]


def test_a_files_own_columns_do_not_pass_for_the_models(model_file, tmp_path):
    atoms = crystal()
    atoms.arrays["error"] = np.ones(len(atoms))
    data = data_of(model_file, tmp_path, structures=atoms)
    assert "error" not in data["shots"][0]["columns"] and not series_of(data, "errors")


def test_the_next_step_of_a_campaign_takes_it_further(cli, emt_model_file, tmp_path, monkeypatch):
    monkeypatch.setattr("nnp_uq.executors.choice.Processes", lambda *_: Executor())
    monkeypatch.setattr("nnp_uq.reports.of_rounds._MORE_ROUNDS", 1)
    cluster(spread=0.03).write(start := tmp_path / "start.xyz")
    settings = {"steps": 20, "batch": 2, "walkers": 1, "workers": 1, "learning": {"steps": 5}}
    settings |= {"structures": start, "model": emt_model_file, "reference": "emt"}
    nnp_uq.learn(run := tmp_path / "a $run", rounds=1, max_calls=2, **settings)
    cli(*shlex.split(data_of(run, tmp_path)["result"]["next_step"]["command"])[1:])
    assert series_of(data_of(run, tmp_path), "learning")["RMSE"]["x"] == [1, 2]


def test_a_path_in_a_command_is_no_flag():
    assert command_line("audit", Path("-a b"), "--checks", 3) == "nnp-uq audit './-a b' --checks 3"


def test_the_backend_and_the_device_are_honoured(cli, model_file, tmp_path, monkeypatch):
    used = []

    class Watched(Evaluator):
        def predict_frames(self, frames):
            used.append((self.backend, self.device.type))
            return super().predict_frames(frames)

    monkeypatch.setattr("nnp_uq.reports.reporting.Evaluator", Watched)
    nnp_uq.view(model_file, crystal(), backend="eager", device="cpu")
    data_of(model_file, tmp_path, structures=crystal(), backend="native")
    assert used == [("eager", "cpu"), ("native", "cpu")]
    with pytest.raises(InputError, match="backend"):
        nnp_uq.view(RELEASED / "run", backend="quick")
    ase.io.write(tmp_path / "a.xyz", crystal())
    assert (
        "cuda"
        in cli("report", model_file, "a.xyz", "-o", "a.html", "--device=cuda:99", status=1).lower()
    )


@pytest.mark.parametrize(
    ("low", "high", "scale"),
    [
        (0.0021, 0.0089, "log"),
        (0.011, 0.019, "log"),
        (2e-4, 0.03, "log"),
        (-1045.1238, -1045.1231, "linear"),
    ],
)
def test_the_labels_of_ticks_do_not_overlap(low, high, scale, tmp_path):
    figure = Figure(figsize=(3, 2), layout="constrained")
    axes = figure.subplots()
    axes.set(xscale=scale, xlim=(low, high))
    if scale == "linear":
        axes.ticklabel_format(useOffset=False)
    save_figure(figure, tmp_path / "plot.png")
    labels = [each for each in axes.get_xticklabels(which="both") if each.get_text()]
    shown = [each for each in labels if low <= each.get_position()[0] <= high]
    boxes = [each.get_window_extent() for each in shown]
    assert len(boxes) >= 2 and not any(a.overlaps(b) for a, b in combinations(boxes, 2))


def test_bad_sources_are_refused(model_file, tmp_path):
    (page := tmp_path / "mine.html").write_text("precious")
    for source, output, message in (
        (model_file, page, "exists"),
        (model_file, tmp_path / "a.html", "a model and structures"),
        (tmp_path, tmp_path / "a.html", "not a run folder"),
        (tmp_path, tmp_path / "a.pdf", "end in .html"),
    ):
        with pytest.raises(InputError, match=message):
            nnp_uq.report(source, output)
    assert page.read_text() == "precious" and not (tmp_path / "a.html").exists()


def test_a_drawing_colours_each_atom_by_its_uncertainty(model_file):
    atoms, axes = cluster(spread=0.03), Figure().subplots()
    with pytest.raises(InputError, match="attach"):
        nnp_uq.draw(atoms, ax=axes)
    atoms.calc = NNPCalculator(model_file)
    nnp_uq.draw(atoms, ax=axes, limits=(0, 0.1))
    expected = colormaps["viridis"](atoms.calc.results["epistemic"] / 0.1)
    np.testing.assert_allclose([disc.get_facecolor() for disc in axes.patches], expected)
    assert "eV/Å" in axes.figure.axes[1].get_ylabel()
