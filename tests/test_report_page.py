"""The report in a browser."""

import io
import re
import shlex
import shutil

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, fcc111
from ase.constraints import FixAtoms
from matplotlib.image import imread

import nnp_uq
from nnp_uq.calculators import NNPCalculator
from nnp_uq.executors.executor import Executor
from nnp_uq.runs.folder import RunFolder
from tests.browser import opened
from tests.runs import column
from tests.systems import alloy, cluster, crystal, labelled, salt

MARKUP = "<img src=x onerror=alert(1)><!--<script>$data"


def calls_shown(report):
    rows = [row.split("\t") for row in report.text("#calls").splitlines()]
    return {name.split(" (")[0]: int(count) for count, name in rows}


def errors_of(frame):
    """Of each atom of a saved frame, from EMT anew."""
    truth = labelled(frame).get_forces(apply_constraint=False)
    return np.linalg.norm(frame.get_forces(apply_constraint=False) - truth, axis=1)


def test_a_held_run_opens_with_its_measured_accuracy_and_saves_what_it_shows(
    md, tmp_path, report_of
):
    md(steps=11, interval=1, temperature=600)
    verdict = nnp_uq.audit(run := tmp_path / "run", reference="emt", tolerance=2.0)
    assert verdict.result == "held"
    frames = ase.io.read(run / "trajectory.xyz", ":")
    errors = np.array([errors_of(frame) for frame in frames])
    step = column(run, "max_epistemic").argmax()
    atom = int(frames[step].arrays["epistemic"].argmax())
    with report_of(run) as report:
        assert report.text("h1") == "The forces kept to the tolerance of 2 eV/Å."
        assert f"nnp-uq export {run} -o " in report.text("body")
        stated = float(report.text(".figure .value").removesuffix(" meV/Å")) / 1000
        assert stated == pytest.approx(np.sqrt(np.mean(errors**2) / 3), rel=0.1)
        assert calls_shown(report) == {"reference calls": 12, "audit checks": 12}
        assert re.search(rf"step {step} \(label \d+\): atom {atom} ", report.text("#opening"))
        assert report.text("#caption").startswith(f"Step {step} ")
        for _ in report.widths():
            on_screen = report.assert_fits_with_mark_on(atom)

        rows = report.save_table("checks")
        saved = [float(row["largest force error (eV/Å)"]) for row in rows]
        np.testing.assert_allclose(saved, errors.max(axis=1), rtol=1e-4)
        assert b"Random checks" in report.save("checks", "SVG")
        assert (
            np.ptp(imread(io.BytesIO(report.save("errors", "PNG")))[..., :3], axis=-1).max() > 0.2
        )
        assert report.page.locator(".chart").count() == report.page.locator(".card .save").count()
        rows = report.save_table("save-view")
        positions = [[float(row[f"{axis} (Å)"]) for axis in "xyz"] for row in rows]
        np.testing.assert_allclose(positions, frames[step].positions, atol=1e-3)
        saved = [float(row["force error (eV/Å)"]) for row in rows]
        np.testing.assert_allclose(saved, errors[step], rtol=0.01)
        picture = imread(io.BytesIO(report.save("save-view", "PNG")))[..., :3]
        inked = [np.sum(each.min(axis=-1) < 0.9) for each in (picture[::2, ::2], on_screen)]
        assert 1 < inked[0] / inked[1] < 1.5  # The same atoms, and the key.

        licences = report.page.text_content("#licences")
        for holder in ("University of Pittsburgh", "chemiscope developers", "Plotly", "OpenJS"):
            assert holder in licences
        assert licences.count("Redistribution and use") == 2 and "./src/" not in licences


def test_a_violated_slab_opens_on_its_worst_error_and_can_be_handled(md, tmp_path, report_of):
    slab = alloy(fcc111("Cu", (3, 3, 3), a=3.75, vacuum=8.0), 0, 0.03)
    slab.positions[4, 2] -= 0.6  # The worst error by far, on an atom that does not count.
    slab.set_constraint(FixAtoms(range(9)))
    Atoms(slab, info={}).write(tmp_path / "slab.xyz")
    md(
        name="my run",
        structure=tmp_path / "slab.xyz",
        steps=5,
        interval=1,
        allow_extrapolation=True,
    )
    verdict = nnp_uq.audit(run := tmp_path / "my run", reference="emt", tolerance=0.01)
    assert verdict.result == "violated"
    errors = np.array([errors_of(frame) for frame in ase.io.read(run / "trajectory.xyz", ":")])
    assert errors[:, :9].max() > errors[:, 9:].max()
    errors[:, :9] = 0
    step, atom = map(int, np.unravel_index(errors.argmax(), errors.shape))
    with report_of(run) as report:
        assert "did not keep to the tolerance of 0.01" in report.text("header.bad h1")
        assert f"{run}-again" in shlex.split(report.text("#command"))
        assert report.text("#caption").startswith(f"Step {step} ")
        assert report.text("#atom").startswith(f"Largest error: atom {atom} ")
        for _ in report.widths():
            before = report.assert_fits_with_mark_on(atom)
        # The cell is whole: its ink joins its highest corner to its lowest.
        rows = np.flatnonzero((before.min(axis=-1) < 0.9).any(axis=1))
        assert len(rows) == np.ptp(rows) + 1 > 0.7 * len(before)

        report.page.hover("#overlay")
        top = report.page.evaluate("scrollY")
        report.tab.mouse.wheel(0, 40)
        report.page.wait_for_function(f"scrollY > {top}")
        np.testing.assert_allclose(report.picture(), before, atol=0.02)
        report.press("#zoom-in")
        assert np.abs(report.picture() - before).mean() > 0.005
        report.page.drag_and_drop("#overlay", "#overlay", target_position={"x": 40, "y": 60})
        report.press("#reset")
        np.testing.assert_allclose(report.picture(), before, atol=0.02)
        report.page.drag_and_drop("#overlay", "#overlay", target_position={"x": 200, "y": 20})
        report.assert_fits_with_mark_on(atom)


def test_every_point_of_a_running_run_leads_to_its_frame_or_names_another(md, tmp_path, report_of):
    def copy_in_mid_run(record):
        if record.step == 50:
            shutil.copytree(tmp_path / "run", run)
            for name, torn in (("steps.csv", "51,40"), ("trajectory.xyz", "13\nProper")):
                with (run / name).open("a") as file:
                    file.write(torn)

    run, settings = tmp_path / "going", {"reference": "emt", "learn": False, "spot_checks": 0.5}
    md(temperature=900, steps=50, interval=25, threshold=0.02, progress=copy_in_mid_run, **settings)
    last = RunFolder(run).read_checkpoint().step
    purposes, errors = (column(tmp_path / "run", name, str) for name in ("purpose", "force_error"))
    steps = {kind: np.flatnonzero(purposes[: last + 1] == kind) for kind in ("handoff", "spot", "")}
    with report_of(run) as report:
        assert "still going" in report.text("h1") and "--config" in report.text("#command")
        counts = {"hand-off": len(steps["handoff"]), "spot check": len(steps["spot"])}
        shown = {name.removesuffix("s"): count for name, count in calls_shown(report).items()}
        assert shown == {"reference call": sum(counts.values()), **counts}
        charts = {"errors": "handoff", "learning": "handoff", "checks": "spot"}
        for _, (chart, kind) in zip(report.widths(), charts.items(), strict=True):
            own = errors[steps[kind]].astype(float)
            tooltip = report.click_point(chart, [*counts][kind == "spot"] + "s", int(own.argmax()))
            step = int(tooltip.split()[1])  # of that point, or of one that covers it
            assert step in steps[kind] and float(errors[step]) >= np.median(own)
            assert f"largest force error: {float(errors[step]):.3g} eV/Å" in tooltip
            assert report.text("#caption").startswith(f"Step {step} ")
            assert report.page.is_hidden("#stand-in")
            assert 0 <= round(report.page.locator("#stage").bounding_box()["y"]) < 600
        assert "2.5 × uncertainty" in report.text("#errors")

        step = int(next(step for step in steps[""] if step % 25))
        report.click_point("timeline", "worst atom", step)
        shown = int(report.text("#caption").split()[1])
        held = [0, 25, *steps["handoff"], *steps["spot"]]
        assert abs(shown - step) == np.abs(np.array(held) - step).min()
        assert f"Step {step} has no frame of its own here. This is step {shown}" in report.text(
            "#stand-in"
        )


@pytest.mark.slow
def test_an_atom_deep_inside_ten_thousand_is_laid_open(md, tmp_path, report_of):
    atoms = bulk("Cu", a=3.75, cubic=True).repeat((14, 14, 13))
    atoms.symbols[::4] = "Au"
    atoms.positions[np.abs(atoms.get_scaled_positions() - 0.5).sum(axis=1).argmin()] += 0.7
    atoms.write(tmp_path / "large.xyz")
    md(structure=tmp_path / "large.xyz", steps=1, interval=1, allow_extrapolation=True)
    step = column(tmp_path / "run", "max_epistemic").argmax()
    frame = ase.io.read(tmp_path / "run" / "trajectory.xyz", step)
    atom = int(frame.arrays["epistemic"].argmax())
    assert len(frame) > 10_000 and np.abs(frame.get_scaled_positions()[atom] - 0.5).max() < 0.2
    with report_of(tmp_path / "run") as report:
        assert f"is step {step}: atom {atom} " in report.text("#opening")
        for _ in report.widths():
            cut = report.assert_fits_with_mark_on(atom)
        assert "cut away" in report.text("#atom")
        report.page.uncheck("#cut")
        assert np.abs(report.assert_fits_with_mark_on(atom) - cut).mean() > 0.005


@pytest.mark.slow
def test_a_tumbling_molecule_fits_and_its_atoms_are_marked_as_asked(
    model_file, tmp_path, report_of
):
    frames, worst, calculator = [], [], NNPCalculator(model_file, backend="native")
    for stretch, axis, angle in ((1, "y", 90), (1.15, "z", 90), (1.25, "z", 0), (1, "x", 0)):
        atoms = Atoms("Cu5Au4", [(1.9 * stretch * i, 1.5 * (i % 2), 0.1 * i * i) for i in range(9)])
        atoms.rotate(angle, axis)
        atoms.translate([10 * len(frames), 0, 0])
        calculator.get_forces(atoms)
        results = calculator.results
        frames.append(atoms)
        worst.append({name: int(results[name].argmax()) for name in ("epistemic", "aleatoric")})
    with report_of(model_file, structures=frames, backend="native") as report:
        named = re.search(r"atom (\d) \(\w+\) of frame (\d)", report.text("h1"))
        assert report.text("#caption") == f"Frame {named[2]}"
        report.assert_fits_with_mark_on(int(named[1]))
        for _ in report.widths():
            for index, atoms in enumerate(worst):
                report.go_to_frame(index)
                report.assert_fits_with_mark_on(atoms["epistemic"])

        index = next(i for i, atoms in enumerate(worst) if len(set(atoms.values())) == 2)
        report.go_to_frame(index)
        report.page.select_option("#quantity", "aleatoric")
        assert f"(aleatoric): atom {worst[index]['aleatoric']} " in report.text("#atom")
        report.assert_fits_with_mark_on(worst[index]["aleatoric"])

        clicked = next(atom for atom in range(9) if all(atom not in w.values() for w in worst))
        report.page.click("#overlay", position=report.place_of_atom(clicked))
        report.go_to_frame((index + 1) % 4)
        report.page.select_option("#quantity", "element")
        assert report.text("#atom").startswith(f"Marked: atom {clicked} ")
        assert report.page.get_attribute("#key", "aria-label") == "element: Cu, Au"
        picture = report.assert_fits_with_mark_on(clicked)
        red, green, blue = np.moveaxis(picture, -1, 0)
        hues = (green / np.maximum(red, 0.01))[(red > 0.5) & (blue < 0.3)]
        assert np.mean(np.abs(hues - 0.64) < 0.03) > 0.2 < np.mean(np.abs(hues - 0.82) < 0.03)
        report.page.click("#overlay", position={"x": 3, "y": 3})
        assert report.text("#atom").startswith("Most uncertain")


def test_the_bound_waits_to_be_asked_for_and_a_double_click_undoes_a_zoom(
    md, cli, tmp_path, report_of
):
    md(reference="emt", learn=False, steps=60, interval=1)
    said, run = cli("md", "--config", "run/run.yaml", "-o", "run"), tmp_path / "run"
    bound = f"at most {nnp_uq.inspect(run)['verdict']['upper_bound']:.2%}"
    assert "an estimated" in said and bound not in said and "nnp-uq audit run" in said
    asked = cli("audit", "run", "--checks", 0)
    assert bound in asked and "differs from the estimate" in asked
    with report_of(run) as report:
        assert "Over the tolerance" in report.text("header") and bound not in report.text("body")
        report.page.click("#bound summary")
        assert re.search(f"{bound} .* differs from the estimate", report.text("#bound"))

        step = int(np.argmax(column(run, "purpose", str) == ""))
        report.go_to_frame(step)
        report.page.select_option("#quantity", "error")
        assert report.key() == "force error (eV/Å): not known"
        assert "is not known" in report.text("#atom") and "Most uncertain" in report.text("#atom")

        report.tab.set_viewport_size({"width": 700, "height": 600})
        report.page.wait_for_function("document.querySelector('#timeline svg').clientWidth < 700")
        mouse, point = report.tab.mouse, ("timeline", "worst atom", 30)
        span = "document.querySelector('#timeline .chart').layout.xaxis.range"
        whole, (x, y) = report.page.evaluate(span), report.place_of_point(*point)
        mouse.move(x - 100, y)
        mouse.down()
        mouse.move(x + 100, y, steps=3)
        mouse.up()
        report.page.wait_for_function(f"{span}[0] > {whole[0]}")
        report.point(*point)
        report.tab.wait_for_timeout(1000)
        mouse.dblclick(*report.place_of_point(*point))
        report.tab.wait_for_timeout(1000)
        assert report.page.evaluate(span) == pytest.approx(whole)
        assert report.text("#caption") == f"Step {step}"


def test_a_salt_is_coloured_by_charge(salt_model_file, tmp_path, report_of):
    ase.io.write(tmp_path / "salt.xyz", salt(0, 0.05))
    with report_of(salt_model_file, structures=tmp_path / "salt.xyz") as report:
        report.page.select_option("#quantity", "charge")
        key = report.page.get_attribute("#key", "aria-label")
        assert key == "charge (e): 1, 0.5, 0, -0.5, -1"
        picture = report.picture()
        assert (
            min((sign * (picture[..., 0] - picture[..., 2]) > 0.3).mean() for sign in (1, -1))
            > 0.005
        )


def test_a_campaign_names_its_rounds_and_opens_in_colour(tmp_path, report_of, monkeypatch):
    monkeypatch.setattr("nnp_uq.executors.choice.Processes", lambda *_: Executor())
    ase.io.write(start := tmp_path / "start.xyz", cluster(spread=0.03))
    settings = {"steps": 40, "batch": 3, "rounds": 2, "walkers": 1, "learning": {"steps": 5}}
    summary = nnp_uq.learn(tmp_path / "run", structures=start, reference="emt", **settings)
    worst = {each.number: f"{each.worst_error or 0:.3g} eV/Å" for each in summary.rounds}
    with report_of(tmp_path / "run") as report:
        assert "does not yet meet" in report.text("h1")
        total, *parts = calls_shown(report).values()
        assert total == sum(parts) == summary.reference_calls
        assert re.search(f"round 2, .* {worst[2]}", report.text("#caption"))
        assert np.mean(np.ptp(report.picture(), axis=-1) > 0.15) > 0.05
        assert report.page.locator("#timeline .annotation").all_text_contents() == [
            "round 1",
            "round 2",
        ]
        for _ in report.widths():
            assert report.click_point("learning", "RMSE", 0).startswith("Round 1")
            assert re.search(f"round 1, .* {worst[1]}", report.text("#caption"))
            assert "Round 1 has no frame of its own" in report.text("#stand-in")
        report.press("#play")
        report.page.wait_for_function("byId('caption').textContent.includes('round 2')")


def test_users_text_stays_text_in_a_notebook_its_command_and_its_csv(browser, model_file, tmp_path):
    atoms, names = labelled(crystal()), ["<b>a</b>", "unknown", '=1+"1",', "-c"]
    atoms.info["config_type"] = MARKUP + "</script>"
    atoms.arrays["class"] = np.array(names)
    atoms.write(file := tmp_path / f"{MARKUP}'.xyz", format="extxyz")
    (tmp_path / "cell.html").write_text(nnp_uq.view(model_file, file)._repr_html_())
    with opened(browser, tmp_path / "cell.html", frame=1) as report:
        assert report.text("#caption") == f"Frame 0, {MARKUP}</script>"
        assert MARKUP in report.text("#title")
        assert shlex.split(report.text("#command"))[-1] == str(file)
        report.page.click("#copy")
        assert report.text("#copy") == "Copied"
        assert report.page.evaluate("String(getSelection())") == report.text("#command")
        report.page.select_option("#quantity", "class")
        assert report.text("#atom").startswith("Most uncertain: atom")
        assert names[0] in report.page.get_attribute("#key", "aria-label")
        assert not report.page.locator("img, #atom b").count()
        saved = [row["class"] for row in report.save_table("save-view")]
        assert saved == [*names[:2], f"'{names[2]}", "'-c"]
