import json
import subprocess
import sys
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase.build import molecule

import nnp_uq
from nnp_uq.calculators import NNPCalculator
from nnp_uq.cli.options import configured
from nnp_uq.data.store import LabelStore
from nnp_uq.errors import InputError
from nnp_uq.executors.settings import ExecutorSettings
from nnp_uq.reference.naming import Reference
from nnp_uq.training.settings import TrainSettings
from nnp_uq.workflows.rounds.settings import LearnSettings
from nnp_uq.workflows.run_settings import MDSettings
from nnp_uq.workflows.tasks.properties import PropertiesSettings
from tests.systems import CountingEMT, cluster, data_set

ROOT = Path(__file__).parents[1]


def test_from_structures_to_dynamics(cli, cli_process, tmp_path):
    ase.io.write(tmp_path / "bare.xyz", [cluster(seed) for seed in range(25)])
    assert "25 labels computed" in cli("label", "bare.xyz", "-o", "l.db", "--reference", "emt")
    assert "held out" in cli("train", "l.db", "-o", "m.nnp", "--minutes", "0.05")
    facts = json.loads(cli("inspect", "m.nnp", "--json"))
    assert (facts["elements"], facts["level_of_theory"]) == (["Cu", "Au"], {"program": "emt"})
    flags = ["--model", "m.nnp", "--steps", 5, "--temperature", 300, "--timestep", 2]
    assert "reference calls 0" in cli_process("md", "bare.xyz", "-o", "run", *flags)
    assert (tmp_path / "run/timeline.png").stat().st_size > 10_000
    stopped = cli(
        "md", "-o", "run", "--config", "run/run.yaml", "--steps", 9, "--threshold", 0, status=3
    )
    assert "Stopped at step 6" in stopped


def test_evaluate_prints_stores_and_draws(cli, tmp_path, model_file):
    frames = data_set(12, first_seed=900)
    frames[0].info["config_type"] = "[bold]$x^$[/red]"
    ase.io.write(tmp_path / "a.xyz", frames)
    printed = cli("evaluate", model_file, "a.xyz", "--json", "a.json", "--plot", "a.png")
    assert "[bold]" in printed and "Spearman" in printed
    scores, calculator = json.loads((tmp_path / "a.json").read_text()), NNPCalculator(model_file)
    gold = [(calculator.get_forces(f) - f.get_forces())[f.numbers == 79] for f in frames]
    expected = np.abs(np.concatenate(gold)).mean()
    assert scores["by_element"]["Au"]["force_mae"] == pytest.approx(expected, rel=1e-3)
    assert scores["by_config_type"]["crystal"]["frames"] == 8
    assert (tmp_path / "a.png").stat().st_size > 10_000


def test_bad_input_gets_one_message_and_changes_nothing(cli, tmp_path, model_file):
    molecule("OH").write(tmp_path / "radical.xyz")
    (tmp_path / "mine.nnp").write_text("precious")
    run = ["md", "radical.xyz", "-o", "run", "--steps", 1, "--temperature", 1, "--timestep", 1]
    for arguments, message in [
        (["train", "radical.xyz", "-o", "mine.nnp"], "exists"),
        ([*run, "--reference", "pbe/sto-3g"], "do not fit"),
        ([*run, "--model", model_file], "has not seen H, O"),
        ([*run, "--model", "mine.nnp"], "damaged"),
    ]:
        (line,) = cli(*arguments, status=1).splitlines()
        assert message in line
    assert sorted(path.name for path in tmp_path.iterdir()) == ["mine.nnp", "radical.xyz"]
    assert (tmp_path / "mine.nnp").read_text() == "precious"


def test_predictions_keep_the_labels_apart(model_file, unseen_file, tmp_path):
    nnp_uq.predict(model_file, unseen_file, tmp_path / "out.xyz")
    frame, calculator = ase.io.read(tmp_path / "out.xyz", 1), NNPCalculator(model_file)
    np.testing.assert_allclose(frame.get_forces(), calculator.get_forces(frame), atol=1e-4)
    np.testing.assert_allclose(
        frame.arrays["epistemic"], calculator.results["epistemic"], rtol=0.02
    )
    original, kept = (nnp_uq.evaluate(model_file, f) for f in (unseen_file, tmp_path / "out.xyz"))
    np.testing.assert_array_equal(original.forces[0], kept.forces[0])
    np.testing.assert_allclose(original.stresses[0], kept.stresses[0])


def test_labelling_skips_failures_and_resumes(tmp_path):
    ase.io.write(tmp_path / "a.xyz", [cluster(seed) for seed in range(4)])
    first = nnp_uq.label(tmp_path / "a.xyz", tmp_path / "out.xyz", CountingEMT(fail_from=3))
    assert (first.computed, list(first.failed)) == (2, [2, 3])
    assert len(LabelStore(first.store)) == 2
    second = nnp_uq.label(tmp_path / "a.xyz", tmp_path / "out.xyz", CountingEMT())
    assert (second.computed, second.reused) == (2, 2)
    assert nnp_uq.inspect(tmp_path / "out.xyz")["frames_with"]["forces"] == 4


def test_xtb_takes_charge_and_spin(tmp_path):
    molecule("H2O").write(tmp_path / "water.xyz")
    nnp_uq.label(tmp_path / "water.xyz", tmp_path / "neutral.db", "xtb")
    nnp_uq.label(tmp_path / "water.xyz", tmp_path / "ion.db", "xtb", charge=1, spin=1)
    neutral, ion = (LabelStore(tmp_path / name).frames()[0] for name in ("neutral.db", "ion.db"))
    assert ion.energy > neutral.energy + 10
    with pytest.raises(InputError, match="do not fit"):
        nnp_uq.label(tmp_path / "water.xyz", tmp_path / "bad.db", "xtb", charge=1)


def runs_without_a_program(path):
    return Reference.named(str(path)).calculator.endswith(("PySCFCalculator", "TBLite"))


READY = sorted(filter(runs_without_a_program, ROOT.glob("calculators/*.yaml")))


@pytest.mark.parametrize("path", READY, ids=lambda p: p.name)
@pytest.mark.slow
def test_ready_references_pull_a_stretched_bond_together(path):
    atoms = molecule("H2")
    atoms.set_distance(0, 1, 1.0)
    if "periodic" in path.name:
        atoms.cell, atoms.pbc = (2.5, 2.5, 3.5), True
    pull = Reference.named(str(path)).build().get_forces(atoms)[0] @ atoms.get_distance(
        0, 1, vector=True
    )
    assert 1 < pull < 6


@pytest.mark.parametrize("path", sorted(ROOT.glob("workflows/*.yaml")), ids=lambda p: p.name)
def test_ready_run_files_are_valid(path):
    if path.name.startswith("train"):
        assert TrainSettings.parse(configured(path, {})).shape
    elif "cluster" in path.name:
        assert ExecutorSettings.parse({"cluster": path}).cluster.jobs
    elif "crystal" in path.name:
        assert PropertiesSettings.parse(configured(path, {"reference": "emt"})).only
    elif "rounds" in path.name:
        assert LearnSettings.parse(configured(path, {})).structures[0].exists()
    else:
        flags = {} if "structure:" in path.read_text() else {"structure": path, "model": path}
        assert MDSettings.parse(configured(path, flags)).structure.exists()


def test_help_imports_no_heavy_library():
    code = "import sys, nnp_uq.cli.app; print({'torch', 'ase', 'pyscf'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
