"""The page of every kind of run in a browser: stopped, and then finished by its own command."""

import re

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, molecule

import nnp_uq
from nnp_uq.cli.options import configured
from nnp_uq.data.store import LabelStore
from nnp_uq.errors import ReferenceFailed
from nnp_uq.executors.executor import Executor
from tests.systems import CountingEMT, cluster, hop

QUICK = {"reference": "emt", "learning": {"steps": 5}, "workers": 1}
TASK = QUICK | {"learn": False}


@pytest.fixture(autouse=True)
def _in_this_process(monkeypatch):
    monkeypatch.setattr("nnp_uq.executors.choice.Processes", lambda *_: Executor())


@pytest.fixture
def saved(tmp_path):
    def save(atoms, name="given"):
        ase.io.write(path := tmp_path / f"{name}.xyz", atoms)
        return path

    return save


def assert_stopped(report, cause):
    """It leads with the stop and its cause, and the command comes before any figure."""
    headline = report.text("h1")
    assert headline.startswith("The run stopped") and cause in headline
    assert "bad" in report.page.get_attribute("header", "class")
    assert "audit" not in report.text("#next")
    assert report.text("header").index("Next.") < len(headline + report.text("#reason")) + 20
    return report.command()


def assert_finished(report, result):
    assert result in report.text("h1") and "The run" not in report.text("h1")
    assert report.page.locator("#timeline .chart").count() and np.ptp(report.picture()) > 0.5


def test_md_shows_the_structure_and_the_handoffs_that_spent_its_budget(
    md, cli, tmp_path, report_of
):
    summary = md(temperature=900, threshold=0.02, reference="emt", learn=False, max_calls=4)
    run, step = tmp_path / "run", summary.steps + 1
    with report_of(run, "stopped") as report:
        command = assert_stopped(report, f"at step {step} of 40: the budget of 4 reference calls")
        assert report.text("#caption") == f"Step {step}, at which the run ended"
        rows = report.save_table("save-view")
        positions = [[float(row[f"{axis} (Å)"]) for axis in "xyz"] for row in rows]
        np.testing.assert_allclose(positions, ase.io.read(run / "stopped.xyz").positions, atol=1e-3)
        uncertainties = [float(row["epistemic uncertainty (eV/Å)"]) for row in rows]
        assert max(uncertainties) > 0.02  # which is why it needed a call
        report.assert_fits_with_mark_on(int(np.argmax(uncertainties)))
        labels = LabelStore(run / "labels.db").labels()
        shown = [row.split("\t") for row in report.text("#handoffs").splitlines()[1:]]
        assert [row[2] for row in shown] == [f"{e.miss.error:.3g}" for e in labels[::-1]]
        report.page.click(f"#handoffs >> text={shown[0][0]}")
        assert report.text("#caption").startswith(f"Step {labels[-1].query.step} (label 4)")
    cli(*command)
    with report_of(run, "finished") as report:
        assert_finished(report, "accuracy")
        assert not report.page.locator("#handoffs").count()


def test_a_model_alone_that_stops_at_step_0_has_a_page(md, cli, saved, tmp_path, report_of):
    summary = md(structure=saved(cluster(5, 0.4)), steps=1, timestep=0.1, learning={"steps": 5})
    atom = int(re.match(r"step 0: atom (\d+)", summary.reason)[1])
    with report_of(tmp_path / "run", "stopped") as report:
        command = assert_stopped(report, f"at step 0 of 1: atom {atom} ")
        assert "unfamiliar" not in report.text("header") and report.page.is_hidden("#bound")
        assert f"stopped the run is step 0: atom {atom} " in report.text("#opening")
        report.assert_fits_with_mark_on(atom)
    cli(*["emt" if word == "REF" else word for word in command])
    assert nnp_uq.inspect(tmp_path / "run")["status"] == "finished"


def test_runs_that_stop_before_any_label_say_why(md, saved, tmp_path, report_of):
    md(model=None, reference="emt", max_calls=0)
    with report_of(tmp_path / "run", "md") as report:
        assert_stopped(report, "at step 0 of 40: the budget of 0")
        assert report.key() == "element: Cu, Au" and "uncertain" not in report.text("#atom")
    nnp_uq.relax(cluster(), tmp_path / "relax", max_calls=0, **TASK)
    with report_of(tmp_path / "relax", "relax") as report:
        assert "the budget of 0" in report.text("header.bad h1")
        assert "repeat the call in your script with a larger max_calls" in report.text("#next")
        assert report.page.is_hidden("#command") and report.page.is_hidden("#structure")


def test_a_script_has_a_page_before_its_first_step_and_after(adaptive, tmp_path, report_of):
    with pytest.raises(ReferenceFailed):
        adaptive(reference=CountingEMT(1, RuntimeError("no")), threshold=0.0).get_forces(cluster())
    with report_of(tmp_path / "labels.db", "stopped") as report:
        assert "no force call" in report.text("h1") and report.page.is_hidden("#structure")
    adaptive(threshold=0.0, learn=False).get_forces(cluster())
    with report_of(tmp_path / "labels.db", "finished") as report:
        assert_finished(report, "accuracy")


@pytest.mark.slow
def test_regions_have_numbers_in_their_cores_alone(cli, saved, tmp_path, report_of):
    box, run = bulk("Cu", a=3.59, cubic=True) * 4, tmp_path / "run"
    del box[100]
    settings = {"structure": saved(box), "region_atoms": 40, "steps": 4, "interval": 2}
    settings |= {"temperature": 700, "timestep": 5, "tolerance": 1.0, "spot_checks": 1.0}
    nnp_uq.run_md(run, max_calls=3, **QUICK | settings | {"learning": {"steps": 40}})
    with report_of(run, "stopped") as report:
        command = assert_stopped(report, "at step 0 of 4: the budget of 3")
    cli(*command)
    with report_of(run, "finished") as report:
        assert_finished(report, "force")
    budget = nnp_uq.inspect(run)["reference_calls"] + 3
    longer = {"steps": 6, "threshold": 0.01, "max_calls": budget}
    nnp_uq.run_md(run, **configured(run / "run.yaml", longer))
    labels = [e for e in LabelStore(run / "labels.db").labels() if e.query.purpose == "handoff"]
    with report_of(run, "handed-off") as report:
        assert re.search(rf"{len(labels)}\s+regions? handed off \(cut", report.text("#calls"))
        tooltip = report.click_point("places-y", "regions handed off", -1)
        row = int(re.search(r"label (\d+)", tooltip)[1])
        label = LabelStore(run / "labels.db").get(row)
        assert f"(label {row})" in report.text("#caption")
        region, forecast = label.query.region, label.query.forecast
        core, errors = region.box_atoms[region.core], forecast.forces - label.frame.forces
        errors = np.linalg.norm(errors, axis=1)[region.core]
        uncertain = int(core[forecast.epistemic[region.core].argmax()])
        assert f"Most uncertain in the region's core: atom {uncertain} " in report.text("#atom")

        report.page.select_option("#quantity", "error")
        assert f"core: atom {core[errors.argmax()]} " in report.text("#atom")
        assert report.key().endswith("not known")
        rows = report.save_table("save-view")
        cells = {int(row["atom"]): row["force error (eV/Å)"] for row in rows}
        known = {atom: float(text) for atom, text in cells.items() if text}
        assert known == pytest.approx(dict(zip(core, errors, strict=True)), rel=0.01)

        report.page.select_option("#quantity", "part")
        red, _, blue = np.moveaxis(report.assert_mark_on(uncertain), -1, 0)
        assert np.mean(red - blue > 0.3) > 0.001 < np.mean(blue - red > 0.3)
        assert report.page.is_checked("#cut")


def test_learn_says_why_it_ended(cli, saved, emt_model_file, tmp_path, report_of):
    settings = {"steps": 20, "batch": 2, "walkers": 1, "rounds": 1, "model": emt_model_file}
    run, start = tmp_path / "run", saved(cluster(spread=0.03))
    for _ in range(2):  # The first pauses, and the second has got no further.
        nnp_uq.learn(run, structures=start, minutes=1e-5, **QUICK | settings)
    with report_of(run, "stopped") as report:
        command = assert_stopped(report, "nothing was done")
    cli(*command)
    with report_of(run, "finished") as report:
        assert_finished(report, "does not yet meet the tolerance")
        assert "round" in report.text("#reason")


def test_relax_says_its_target(cli, saved, tmp_path, report_of):
    nnp_uq.relax(saved(cluster()), run := tmp_path / "run", fmax=0.04, max_calls=3, **TASK)
    with report_of(run, "stopped") as report:
        command = assert_stopped(report, "the budget of 3")
        assert "under 0.04 eV/Å" in report.text("#figures")
    cli(*command)
    summary = nnp_uq.inspect(run)
    with report_of(run, "finished") as report:
        assert_finished(report, "Relaxed to")
        assert "under 0.04 eV/Å" in report.text("#figures")
        assert "target of 0.04 eV/Å" in report.text("#timeline .legend")
        assert report.text("#caption").startswith(f"Label {summary['label_rows'][0]},")
        last = report.save_table("timeline")[summary["label_rows"][0] - 1]
        assert float(last["force (eV/Å)"]) == pytest.approx(summary["max_force"])
        assert "uncertain" not in report.text("#atom")


def test_neb_shows_the_path_that_it_has(cli, saved, tmp_path, report_of):
    ends, run = [*map(saved, hop(), ("start", "end"))], tmp_path / "run"
    nnp_uq.neb(*ends, run, images=3, max_calls=2, **TASK)
    with report_of(run, "ends") as report:
        assert_stopped(report, "the budget of 2")
        assert report.page.locator("#timeline .annotation").all_text_contents() == ["start"]
    whole = nnp_uq.neb(*ends, tmp_path / "whole", images=3, **TASK)
    nnp_uq.neb(*ends, run, images=3, max_calls=whole.reference_calls - whole.calls["mode"], **TASK)
    with report_of(run, "stopped") as report:
        command = assert_stopped(report, "the budget of")
        rows = [row for row in report.save_table("timeline") if row["series"] == "estimated"]
        energies = [float(row["energy (eV)"]) for row in rows]
        assert energies == pytest.approx(whole.energies, abs=0.05)
        assert report.text("#caption") == "Image 2, estimated"
    cli(*command)
    with report_of(run, "finished") as report:
        assert_finished(report, "The barrier is")
    assert not (run / "band.xyz").exists()


def test_each_vibration_moves_and_can_be_reached(cli, saved, tmp_path, report_of):
    settings, run = TASK | {"reference": "xtb"}, tmp_path / "run"
    nnp_uq.relax(molecule("CH4"), tmp_path / "relax", fmax=1e-3, **settings)
    nnp_uq.vibrations(
        tmp_path / "relax/relaxed.xyz", run, max_calls=10, temperature=300, **settings
    )
    with report_of(run, "stopped") as report:
        command = assert_stopped(report, "the budget of 10")
    cli(*command)
    frequencies = (summary := nnp_uq.inspect(run))["frequencies"]
    assert np.ptp(frequencies[:3]) < 10
    with report_of(run, "finished") as report:
        assert report.text("#play") == "Pause"
        report.press("#play")
        assert_finished(report, "Gibbs energy")
        assert f"entropy {1000 * summary['entropy']:.4f} ± " in report.text("#details")
        row = report.text("#table").splitlines()[-1].split("\t")
        expected = [np.ceil(summary["frequency_errors"][-1]), summary["intensities"][-1]]
        assert [float(text) for text in row[2:]] == pytest.approx(expected, abs=0.051)

        still = report.picture()
        np.testing.assert_allclose(report.picture(), still, atol=0.02)
        report.page.evaluate("player.scene.displace(1)")
        assert np.abs(report.picture() - still).mean() > 0.002
        rest = report.place_of_atom(1)
        report.press("#play")
        assert any(report.place_of_atom(1) != rest for _ in range(100))
        report.press("#play")

        tooltip = report.point("timeline", "modes", -1)
        assert f"frequency: {frequencies[int(tooltip[5]) - 1]:.0f} cm⁻¹" in tooltip
        reached = set()
        for _ in range(3):
            report.click_point("timeline", "modes", 0)
            reached.add(report.text("#caption").split(",")[0])
        assert reached == {"Mode 1", "Mode 2", "Mode 3"}
        report.page.click("#table >> text=mode 8")
        assert report.text("#caption") == f"Mode 8, {frequencies[7]:.0f} cm⁻¹"


@pytest.mark.slow
def test_profile(cli, saved, tmp_path, report_of):
    dimer, run = saved(Atoms("Cu2", [(0, 0, 0), (0, 0, 2.2)])), tmp_path / "run"
    settings = {"coordinate": "distance 0 1", "range": (2.1, 2.3), "temperature": 300}
    settings |= {"steps": 400, "checks": 3, "windows": 3, "learning": {"steps": 40}}
    nnp_uq.profile(dimer, run, max_calls=3, **QUICK | settings)
    with report_of(run, "stopped") as report:
        command = assert_stopped(report, "the budget of 3")
    cli(*command)
    with report_of(run, "finished") as report:
        assert_finished(report, "free energy")


@pytest.mark.slow
def test_properties(cli, saved, tmp_path, report_of):
    settings = {"varied_cells": 40, "only": ["lattice"], "rounds": 1, "learning": {"steps": 25}}
    nnp_uq.properties(saved(bulk("Cu")), run := tmp_path / "run", max_calls=25, **QUICK | settings)
    with report_of(run, "stopped") as report:
        command = assert_stopped(report, "the budget of 25")
    cli(*command)
    with report_of(run, "finished") as report:
        assert_finished(report, "numbers from the reference")
