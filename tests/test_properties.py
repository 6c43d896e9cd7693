"""`properties` and `learn --broad`, from a primitive cell."""

import csv
import shutil

import ase.io
import numpy as np
import pytest
from ase.build import bulk, fcc111, molecule
from ase.calculators.emt import EMT

import nnp_uq
from nnp_uq.calculators import NNPCalculator
from nnp_uq.data.store import LabelStore
from nnp_uq.errors import InputError
from nnp_uq.model.file import load_model
from tests.browser import chromium, opened
from tests.systems import Cheap, alloy

QUICK = {"learning": {"steps": 25}, "varied_cells": 40, "supercell_atoms": 27, "rounds": 1}
QUICK |= {"only": ["lattice", "elasticity", "phonons", "surfaces"], "workers": 1}


def copper(folder, **settings):
    return nnp_uq.properties(bulk("Cu"), folder, **{"reference": EMT()} | QUICK | settings)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Stopped twice on its way."""
    folder = tmp_path_factory.mktemp("crystal") / "run"
    for budget in (25, 45):
        stopped = copper(folder, max_calls=budget)
        assert stopped.status == "stopped" and not stopped.properties
    assert "There is no result yet" in nnp_uq.view(folder).page
    assert copper(folder).status == "finished"
    return folder


def test_from_nothing_the_table_has_the_references_numbers_and_a_model_that_is_near(run):
    summary = nnp_uq.inspect(run)
    table = summary["properties"]
    assert {row["source"] for row in table.values()} == {"reference"} and summary["stable"]
    assert np.abs(EMT().get_stress(bulk("Cu", a=table["a"]["value"]))).max() < 3e-4
    assert (
        np.abs(NNPCalculator(run / "model.nnp").get_stress(bulk("Cu", a=table["a"]["model"]))).max()
        < 1e-4
    )
    for name, row in table.items():
        assert row["model"] == pytest.approx(row["value"], rel=0.1), name
    assert summary["calls"]["varied"] == 40 and summary["labelled_atoms"] < 400
    with (run / "properties.csv").open() as file:
        assert {r["name"]: float(r["value"]) for r in csv.DictReader(file)} == {
            name: row["value"] for name, row in table.items()
        }


def test_a_repeat_costs_no_call_and_an_excluded_label_is_computed_again(run, tmp_path):
    run, before = shutil.copytree(run, tmp_path / "run"), nnp_uq.inspect(run)
    nnp_uq.exclude(run, before["label_rows"][-1])
    assert not (run / "properties.csv").exists()
    again = copper(run)
    assert again.reference_calls == before["reference_calls"] + 1
    assert {k: row["value"] for k, row in again.properties.items()} == pytest.approx(
        {k: row["value"] for k, row in before["properties"].items()}
    )


def test_a_model_alone_marks_every_number_and_names_what_is_unfamiliar(model_file, cli, tmp_path):
    ase.io.write(tmp_path / "alloy.cif", alloy(bulk("Cu", a=3.75, cubic=True), 0, 0))
    said = cli("properties", "alloy.cif", "-o", "a", "--model", model_file, "--only", "lattice")
    summary = nnp_uq.inspect(tmp_path / "a")
    assert "which nothing has checked" in said and summary["stable"] is None
    assert "crystal at -2%" in summary["unfamiliar"]
    for row in summary["properties"].values():
        assert row["source"] == "nnp" and row["value"] == row["model"]
    assert "Unlike the model" in nnp_uq.view(tmp_path / "a").page


def test_a_model_that_does_not_know_the_crystal_gives_no_table(model_file, tmp_path):
    summary = nnp_uq.properties(bulk("Cu"), tmp_path, model=model_file)
    assert summary.status == "stopped" and "finds no lattice" in summary.reason


def test_what_is_too_large_is_the_models_and_a_disagreement_is_named(run, tmp_path):
    own = {"only": ["lattice", "phonons", "phases"], "max_atoms": 8, "learn": False}
    summary = copper(tmp_path, model=run / "model.nnp", **own)
    sources = {name: row["source"] for name, row in summary.properties.items()}
    assert (sources["a"], sources["phonon_mean"]) == ("reference", "nnp")
    assert max(map(len, LabelStore(tmp_path / "labels.db").frames())) == 2
    row = summary.properties["phase_bcc"]
    assert abs(row["model"] - row["value"]) > 0.002 and "phase_bcc" in summary.differing


def test_an_unstable_crystal_gets_no_defects(run, tmp_path):
    settings = QUICK | {"only": ["elasticity", "defects"], "model": run / "model.nnp"}
    atoms = bulk("Cu", "sc", a=2.4)
    summary = nnp_uq.properties(atoms, tmp_path, reference=EMT(), learn=False, **settings)
    assert summary.stable is False and "vacancy_Cu" not in summary.properties
    assert "(Pm-3m) is unstable" in nnp_uq.view(tmp_path).page


def test_the_page_leads_from_a_row_and_from_a_point_to_its_structure(run, tmp_path):
    with chromium() as browser, opened(browser, nnp_uq.report(run, tmp_path / "a.html")) as report:
        assert f"{nnp_uq.inspect(run)['properties']['a']['value']:.4f}" in report.text("#table")
        report.page.click("#table >> text=surface_110")
        assert report.text("#caption").startswith("Surface 110")
        assert "Crystal at +2%" in report.point("state", "the model", -1)
        assert "Γ" in report.text("#dispersion")


@pytest.mark.parametrize(
    ("atoms", "settings", "cause"),
    [
        (molecule("H2O"), {}, "periodic in all three"),
        (bulk("Cu"), {"only": ["phonon"]}, "phonons"),
        (bulk("Cu"), {"reference": None}, "give a model, a reference, or both"),
        (bulk("Si"), {"reference": "gfn1"}, "spacing of k-points"),
    ],
)
def test_what_it_cannot_take_is_refused_before_any_call(atoms, settings, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        nnp_uq.properties(atoms, tmp_path / "run", **{"reference": "emt"} | settings)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_a_teacher_labels_more_cells_than_the_reference(tmp_path):
    summary = copper(tmp_path, teacher=Cheap(), only=["lattice"], varied_cells=20)
    assert summary.teacher_calls > summary.reference_calls
    assert summary.properties["a"]["model"] == pytest.approx(3.5896, rel=3e-3)


@pytest.mark.slow
def test_a_model_that_misses_many_numbers_gets_a_finer_network(tmp_path):
    settings = {"only": ["lattice", "phonons"], "varied_cells": 24, "learning": {"steps": 8}}
    for rounds, functions in ((1, 5), (2, 16)):
        assert copper(tmp_path, rounds=rounds, **settings).status == "finished"
        assert load_model(tmp_path / "model.nnp").shape.radial_basis == functions
    large = [each for each in LabelStore(tmp_path / "labels.db").frames() if len(each) == 27]
    assert sum(np.abs(each.forces).mean() > 0.1 for each in large) == 1  # the disturbed one


@pytest.mark.slow
def test_broad_rounds_give_a_surface_that_dynamics_does_not(tmp_path):
    ase.io.write(tmp_path / "cu.xyz", bulk("Cu", a=3.59, cubic=True) * (2, 1, 1))
    slab, crystal = fcc111("Cu", (1, 1, 6), a=3.59, vacuum=8), bulk("Cu", a=3.59)
    settings = {"structures": tmp_path / "cu.xyz", "reference": "emt", "rounds": 3, "batch": 2}
    settings |= {"steps": 30, "walkers": 1, "workers": 1, "learning": {"steps": 40}}
    summary = nnp_uq.learn(tmp_path / "broad", broad=True, varied_cells=80, **settings)
    nnp_uq.learn(tmp_path / "plain", **settings)
    broad, plain, truth = (
        each.get_potential_energy(slab) - 6 * each.get_potential_energy(crystal)
        for each in (
            *(NNPCalculator(tmp_path / f"{n}/model.nnp") for n in ("broad", "plain")),
            EMT(),
        )
    )
    assert summary.calls["varied"] == 80 and "varied cells" in nnp_uq.view(tmp_path / "broad").page
    assert broad == pytest.approx(truth, rel=0.1) and plain != pytest.approx(truth, rel=0.2)
