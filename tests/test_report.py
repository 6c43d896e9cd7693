import io
import json
import re
import shutil

import ase.io
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.image import imread
from playwright.sync_api import sync_playwright

import nnp_uq
from nnp_uq.calculators import NNPCalculator
from nnp_uq.errors import InputError
from nnp_uq.executors.executor import Executor
from nnp_uq.reports.content import peaks
from tests.runs import column
from tests.systems import cluster, crystal, labelled

MARKUP = "<img src=x onerror=alert(1)><!--<script>$data"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    assert program, "these tests need Chromium on the PATH"
    with sync_playwright() as driver:
        flags = [*QUIET, "--enable-unsafe-swiftshader"]
        yield driver.chromium.launch(executable_path=program, args=flags)


@pytest.fixture
def opened(browser):
    """Opens a file, and afterwards holds it to no error, no dialog and no request."""
    page, faults = browser.new_page(viewport={"width": 1300, "height": 1000}), []
    page.set_default_timeout(120_000)
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("pageerror", faults.append)
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))

    def open_file(path, frame=0):
        own = (path.as_uri(), "data:", "blob:")
        page.on("request", lambda call: call.url.startswith(own) or faults.append(call.url))
        page.goto(path.as_uri())
        page.frames[frame].wait_for_function("window.player")
        return page.frames[frame]

    yield open_file
    page.close()
    assert not faults


def data_of(path):
    return json.loads(re.search(r'application/json">(.*?)</script>', path.read_text()).group(1))


def picture(page):
    return imread(io.BytesIO(page.locator("#viewer").screenshot()))[..., :3]


def coloured_share(page):
    return np.mean(np.ptp(picture(page), axis=-1) > 0.15)


@given(st.lists(st.floats(0, 9), min_size=1, max_size=60), st.integers(1, 20))
def test_thinning_keeps_the_peak_and_the_order(values, count):
    kept = peaks(values, count)
    assert len(kept) == min(count, len(values)) and kept == sorted(set(kept))
    assert max(values[i] for i in kept) == max(values)


def test_a_click_on_a_hand_off_shows_that_step(md, tmp_path, opened):
    settings = {"reference": "emt", "tolerance": 0.15, "spot_checks": 0.05, "interval": 25}
    summary = md(temperature=1200, steps=40, learning={"steps": 10}, **settings)
    page = opened(nnp_uq.report(tmp_path / "run", tmp_path / "run.html"))
    assert str(summary.verdict) in page.inner_text("header") and "0.15" in page.inner_text("h1")
    assert page.locator(".chart .main-svg").count() >= 4 and "eV/Å" in page.inner_text("#key")
    assert page.inner_text("#caption").startswith("step 0") and coloured_share(page) > 0.02
    before = picture(page)

    step = np.flatnonzero(column(tmp_path / "run", "purpose", str) == "handoff")[-1]
    assert step % 25
    marks = page.locator("#timeline .scatterlayer .trace").nth(2).locator(".point")
    marks.last.click(force=True)
    page.wait_for_function(f"byId('caption').textContent.startsWith('step {step}, hand-off')")
    doubt = column(tmp_path / "run", "max_epistemic")[step]
    assert f"epistemic {doubt:.3g}," in page.inner_text("#atom")
    assert np.abs(picture(page) - before).mean() > 1e-3
    page.select_option("#quantity", "aleatoric")
    assert "aleatoric" in page.inner_text("#key")


def test_markup_stays_text_in_a_notebook_too(model_file, tmp_path, opened):
    frames = [labelled(crystal(seed)) for seed in range(3)]
    frames[0].info["config_type"] = MARKUP + "</script>"
    frames[0].arrays["class"] = np.array(["<b>a</b>", "unknown", "c", "c"])
    ase.io.write(file := tmp_path / f"{MARKUP}.xyz", frames)
    (tmp_path / "cell.html").write_text(nnp_uq.view(model_file, file)._repr_html_())
    page = opened(tmp_path / "cell.html", frame=1)
    assert page.inner_text("#caption") == f"frame 0, {MARKUP}</script>"
    assert MARKUP in page.inner_text("#title") and coloured_share(page) > 0.005
    page.select_option("#quantity", "class")
    assert "<b>a</b>" in page.inner_text("#key") and not page.locator("img, #key b").count()


def test_a_campaign_has_a_page(cli, tmp_path, emt_model_file, opened, monkeypatch):
    monkeypatch.setattr("nnp_uq.executors.choice.Processes", lambda *_: Executor())
    ase.io.write(start := tmp_path / "start.xyz", cluster(spread=0.03))
    settings = {"steps": 40, "batch": 3, "rounds": 2, "walkers": 1, "learning": {"steps": 5}}
    nnp_uq.learn(
        tmp_path / "run", structures=start, model=emt_model_file, reference="emt", **settings
    )
    cli("report", "run", "-o", "run.html")
    page = opened(tmp_path / "run.html")
    assert "does not yet meet" in page.inner_text("h1") and coloured_share(page) > 0.02
    page.click("#play")
    page.wait_for_function("byId('caption').textContent.includes('round 2')")


def test_a_thinned_page_keeps_the_peak_and_says_what_it_dropped(md, tmp_path, monkeypatch):
    monkeypatch.setattr("nnp_uq.reports.of_md.MOST_POINTS", 10)
    monkeypatch.setattr("nnp_uq.reports.content._MOST_FRAMES", 7)
    md(steps=100, interval=1, temperature=900)
    doubts = column(tmp_path / "run", "max_epistemic")
    for name, torn in (("steps.csv", "101,40"), ("trajectory.xyz", "13\nProper")):
        with (tmp_path / "run" / name).open("a") as file:  # As a run that is still going has them.
            file.write(torn)
    data = data_of(nnp_uq.report(tmp_path / "run", tmp_path / "run.html"))
    assert max(data["timeline"]["uncertainty"]) == pytest.approx(doubts.max())
    assert f"step {doubts.argmax()}" in [shot["caption"] for shot in data["shots"]]
    assert "91 were dropped" in data["dropped"][0] and "94 were dropped" in data["dropped"][1]
    assert "no verdict" in data["headline"]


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
