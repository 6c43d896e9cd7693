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
from nnp_uq.errors import InputError
from nnp_uq.executors.executor import Executor
from nnp_uq.reports.figures import save_figure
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
    doubts, data = column(tmp_path / "run", "max_epistemic"), data_of(tmp_path / "run", tmp_path)
    line = series_of(data, "timeline")["worst atom"]
    assert max(line["y"]) == pytest.approx(doubts.max())
    assert data["shots"][data["opening"]["shot"]]["name"] == f"step {doubts.argmax()}"
    assert "leaves out 91" in data["dropped"][0] and "leaves out 94" in data["dropped"][1]
    for link in line["links"]:
        assert ("stand_in" in link) == (data["shots"][link["shot"]]["name"] != link["name"])
    assert doubts.max() > 0.3 and "unfamiliar" in data["result"]["headline"]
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
