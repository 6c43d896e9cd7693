"""What a script's calculators leave, and how several get along on one store."""

import numpy as np
import pytest
from ase import units
from ase.calculators.emt import EMT
from ase.md.langevin import Langevin
from ase.mep import NEB
from ase.optimize import FIRE

import nnp_uq
from nnp_uq.calculators import NNPCalculator
from nnp_uq.data.store import LabelStore, fingerprint
from nnp_uq.errors import InputError
from nnp_uq.model.file import load_model
from tests.runs import column, stored
from tests.systems import CountingEMT, cluster, crystal


def test_the_images_of_a_band_share_one_model_and_skip_no_label(adaptive, emt_model_file, tmp_path):
    images = [cluster(0, 0.03) for _ in range(4)] + [cluster(1, 0.3)]
    (band := NEB(images, method="improvedtangent")).interpolate()
    for image in images:
        image.calc = adaptive(threshold=0.05, learning={"steps": 5})
    FIRE(band, logfile=None).run(steps=2)
    labels, model = stored(tmp_path / "labels.db"), load_model(tmp_path / "labels.nnp")
    assert sum(image.calc.reference_calls > 0 for image in images) > 1
    assert len(labels) == sum(image.calc.reference_calls for image in images)
    assert set(labels) <= {fingerprint(frame.atoms) for frame in model.replay}
    assert model.history.updates == len(labels)
    probe = cluster(7, 0.01)
    for image in images:  # Each takes up what the others have learned.
        image.calc.threshold = 1e9
        expected = NNPCalculator(model).get_forces(probe)
        np.testing.assert_allclose(image.calc.get_forces(probe), expected, atol=1e-5)
    steps = column(tmp_path / "labels.run", "step", int)
    assert steps.tolist() == list(range(len(steps)))


def test_one_calculators_label_serves_another(adaptive):
    first, second = adaptive(learn=False), adaptive(learn=False)
    second.get_forces(cluster(0, 0.03))
    np.testing.assert_array_equal(*(each.get_forces(cluster(5, 0.3)) for each in (first, second)))
    assert (first.reference.calls, second.reference.calls) == (1, 0)


def test_a_script_gets_an_answer_an_audit_and_a_report(adaptive, cli, tmp_path):
    atoms, errors = crystal(1, 0.05), []
    settings = {"threshold": None, "tolerance": 1.0, "steps": 400, "learn": False}
    atoms.calc = calculator = adaptive(reference=EMT(), **settings)
    options = {"temperature_K": 300, "friction": 0.1, "fixcm": False}
    dynamics = Langevin(atoms, 4 * units.fs, rng=np.random.default_rng(0), **options)
    for _ in range(400):
        dynamics.step()
        if calculator.results["source"] == "nnp":
            errors.append(atoms.get_forces() - EMT().get_forces(atoms.copy()))
    truth, summary = np.sqrt(np.mean(np.square(errors))), calculator.summary()
    low, high = summary.accuracy.force_rmse_interval
    assert (
        17 <= summary.accuracy.checks <= 21
        and low / 1.25 < truth < 1.25 * high
        and high < 1.8 * low
    )
    assert calculator.verdict().checks == summary.verdict.checks == summary.accuracy.checks
    assert "force RMSE" in calculator.conclusion() and "nnp-uq audit" in calculator.conclusion()

    assert f"of {summary.verdict.checks + 60} random checks" in cli(
        "audit", "labels.db", "--checks", 60
    )
    found = nnp_uq.inspect(tmp_path / "labels.db")["run"]
    assert found["audit_calls"] == 60 and found["accuracy"]["force_rmse"] == pytest.approx(
        truth, rel=0.1
    )
    assert nnp_uq.inspect(tmp_path)["accuracy"] == found["accuracy"]
    assert "RMSE" in nnp_uq.report(tmp_path / "labels.db", tmp_path / "page.html").read_text()


def test_an_audit_asks_for_a_reference_that_it_cannot_build(adaptive):
    calculator = adaptive(learn=False)
    calculator.get_forces(cluster(0, 0.03))
    with pytest.raises(InputError, match="give a reference"):
        nnp_uq.audit(calculator.labels)
    assert nnp_uq.audit(calculator.labels, reference=CountingEMT()).checks == 1


def test_the_record_of_a_deleted_store_is_not_continued(adaptive, tmp_path):
    adaptive(learn=False).get_forces(cluster(5, 0.3))
    (tmp_path / "labels.db").unlink()
    again = adaptive(learn=False)
    again.get_forces(cluster(0, 0.03))
    assert (again.summary().handoffs, len(LabelStore(again.labels))) == (0, 0)
