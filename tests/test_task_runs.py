"""What all tasks share: the result comes first, and stands only while its labels do."""

import json
import time

import ase.io
import pytest
from ase.calculators.emt import EMT

import nnp_uq
from nnp_uq.active.loop import Loop
from nnp_uq.data.store import LabelStore
from nnp_uq.errors import InputError
from nnp_uq.model.file import load_model
from nnp_uq.training.trainer import Trainer
from tests.runs import RELEASED
from tests.systems import cluster


def relaxed(folder, **settings):
    return nnp_uq.relax(cluster(), folder, reference=EMT(), **{"learn": False} | settings)


def test_the_result_is_printed_and_saved_before_a_fit_that_is_interrupted(
    cli, tmp_path, monkeypatch
):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Loop, "learn", interrupted)
    ase.io.write(tmp_path / "a.xyz", cluster())
    said = cli("relax", "a.xyz", "-o", "run", "--reference", "emt", status=130)
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert summary["status"] == "finished" and f"Relaxed to {summary['energy']:.5f}" in said
    cli("relax", "a.xyz", "-o", "run", "--reference", "emt", "--no-learn")
    assert not (tmp_path / "run/model.nnp").exists()


def test_the_closing_fit_ends_within_its_time(tmp_path, monkeypatch):
    """On a clock that only a step of training moves, by 50 ms."""
    step, steps = Trainer.step, []
    monkeypatch.setattr(Trainer, "step", lambda *given: steps.append(0) or step(*given))
    monkeypatch.setattr(time, "monotonic", lambda: 0.05 * len(steps))
    found = relaxed(tmp_path, learn=True)
    assert 5 < found.seconds["training"] <= 10
    assert len(load_model(tmp_path / "model.nnp").replay) == found.reference_calls


def test_a_result_falls_with_its_label_and_with_no_other(tmp_path):
    found = relaxed(tmp_path)
    (row,) = found.label_rows
    assert LabelStore(tmp_path / "labels.db").get(row).frame.energy == found.energy
    nnp_uq.exclude(tmp_path, 2)
    assert nnp_uq.inspect(tmp_path)["energy"] == found.energy
    nnp_uq.exclude(tmp_path, row)
    for summary in (nnp_uq.inspect(tmp_path), json.loads((tmp_path / "summary.json").read_text())):
        assert (summary["status"], summary["energy"]) == ("stopped", None)
    assert not (tmp_path / "relaxed.xyz").exists()
    assert "There is no result yet" in nnp_uq.view(tmp_path).page
    again = relaxed(tmp_path)
    assert row not in again.label_rows and again.energy == pytest.approx(found.energy, abs=2e-3)


def test_another_runs_labels_cost_no_call(tmp_path):
    first = relaxed(tmp_path / "first", fmax=0.05)
    alone = relaxed(tmp_path / "alone", fmax=0.005)
    helped = relaxed(tmp_path / "helped", fmax=0.005, labels=tmp_path / "first")
    assert helped.reference_calls <= alone.reference_calls - first.reference_calls + 2
    assert helped.energy == pytest.approx(alone.energy, abs=1e-3)
    settings = {"reference": EMT(), "learn": False, "labels": tmp_path / "helped/labels.db"}
    modes = nnp_uq.vibrations(tmp_path / "helped/relaxed.xyz", tmp_path / "modes", **settings)
    assert set(modes.calls) == {"mode"}


def test_labels_of_another_level_are_not_borrowed(tmp_path):
    with pytest.raises(InputError, match="levels of theory"):
        relaxed(tmp_path / "run", labels=RELEASED / "v1/stores/ccecp.db")
    assert not (tmp_path / "run").exists()


def test_a_pause_without_progress_does_not_ask_to_be_requeued(cli, tmp_path):
    ase.io.write(tmp_path / "a.xyz", cluster())
    said = cli("relax", "a.xyz", "-o", "run", "--reference", "emt", "--minutes", 1e-5, status=3)
    assert "nothing was done" in said
