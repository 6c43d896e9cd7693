import math

import ase.io
import numpy as np
import pytest
from ase.calculators.emt import EMT
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

import nnp_uq
from nnp_uq.active.checks import CheckPlan
from nnp_uq.active.policy import Policy
from nnp_uq.active.steering import Steering
from nnp_uq.calculators import NNPCalculator
from nnp_uq.data.store import LabelStore
from nnp_uq.errors import InputError
from nnp_uq.runs.folder import RunFolder
from nnp_uq.uncertainty.tolerance import Verdict
from tests.runs import column, counting
from tests.systems import CountingEMT, cluster


def verdict(good, bad=0, failed=0, **options):
    return Verdict.of([0.1] * good + [0.3] * bad + [math.nan] * failed, 0.25, **options)


def test_one_percent_takes_299_clean_checks():
    assert (verdict(0).checks_needed, verdict(298).checks_needed) == (299, 1)
    assert (verdict(298).result, verdict(299).result) == ("not established", "held")
    assert verdict(299).upper_bound == pytest.approx(1 - 0.05 ** (1 / 299))


@given(st.integers(1, 900), st.integers(0, 12))
def test_the_verdict_is_that_of_the_exact_binomial_test(good, bad):
    found = verdict(good, bad)
    less, greater = (binomtest(bad, good + bad, 0.01, side) for side in ("less", "greater"))
    assert found.upper_bound == pytest.approx(less.proportion_ci().high)
    assert (found.result == "held") == (less.pvalue <= 0.05)
    assert (found.result == "violated") == (greater.pvalue < 0.05)
    if found.result == "not established":
        assert verdict(good + found.checks_needed, bad).result == "held"
        assert verdict(good + found.checks_needed - 1, bad).result != "held"


def test_a_failed_check_counts_against_both_conclusions():
    assert verdict(299, failed=20).result == "not established"


def test_checking_every_step_leaves_no_doubt():
    assert (verdict(50, steps=50).result, verdict(49, 1, steps=50).result) == ("held", "violated")


@pytest.mark.parametrize("ratio", [1.5, 3.0, 8.0])
def test_the_threshold_follows_how_far_errors_outrun_uncertainties(ratio):
    random, steering, misses = np.random.default_rng(0), Steering(), []
    for step in range(3000):
        threshold = steering.threshold(0.25)
        error = threshold * ratio * random.lognormal(0, 0.35)
        steering.observe(threshold, error)
        misses += [error > 0.25] * (step > 100)
    # These steps lie at the threshold itself, where the risk is highest.
    assert 0.005 < np.mean(misses) < 0.08


@pytest.mark.parametrize("wait", [300, 100, 30])
def test_frequent_handoffs_do_not_raise_the_share_of_misses(wait):
    # Each hand-off follows ten steps near the threshold. The other steps are safe.
    random, steering, misses = np.random.default_rng(0), Steering(), 0
    for _ in range(2000):
        threshold = steering.threshold(0.25)
        error, *near = threshold * 3 * random.lognormal(0, 0.35, 11)
        steering.observe(threshold, error, wait)
        misses += sum(each > 0.25 for each in near)
    assert 0.001 < misses / (2000 * wait) < 0.01


def test_lucky_handoffs_do_not_lift_the_threshold_past_a_calibrated_atoms_error():
    steering = Steering()
    for _ in range(100):
        steering.observe(0.1, 0.01)
    assert steering.threshold(0.25) < 0.25 / math.sqrt(8 / math.pi)


def test_a_slowly_growing_uncertainty_is_checked_long_before_the_tolerance_is_missed():
    # A warming crystal, whose errors are 20 times its uncertainty.
    steering, accepted = Steering(), []
    steering.start(0.001)
    for uncertainty in np.geomspace(0.001, 0.05, 400):
        if uncertainty <= steering.threshold(0.25):
            accepted.append(20 * uncertainty)
        else:
            steering.observe(uncertainty, 20 * uncertainty)
    assert 0.1 < max(accepted) < 0.25


def test_a_runs_recorded_scores_replay_its_policy(md, tmp_path):
    md(reference="emt", temperature=400, steps=200, learn=False, max_handoff_share=1)
    policy, folder = Policy(None, 0.25, CheckPlan(steps=200)), RunFolder(tmp_path / "run")
    entries, purposes = folder.entries(), set()
    for record in folder.records(200):
        decision = policy.decide(record.step, record.max_epistemic, 0.0)
        assert decision.purpose == record.purpose
        assert decision.threshold == pytest.approx(record.threshold)
        if record.label_row:
            policy.observe(decision.purpose, entries[record.label_row - 1].miss, decision.wait)
        purposes.add(decision.purpose)
    assert purposes == {None, "spot", "handoff"}


def test_the_waits_between_handoffs_are_stored_and_steer_a_later_run(adaptive, tmp_path):
    calculator = adaptive(threshold=None, spot_checks=0, learn=False)
    for seed, spread in enumerate([0.03, 0.03, 0.3, 0.3, 0.03, 0.3]):
        calculator.get_forces(cluster(seed, spread))
    entries = LabelStore(tmp_path / "labels.db").entries()
    assert [each.wait for each in entries if each.purpose == "handoff"] == [2, 0, 1]
    again = adaptive(threshold=None, spot_checks=0, learn=False)
    again.get_forces(cluster(0, 0.03))
    assert again.threshold == calculator.threshold


def test_an_overconfident_model_is_found_out_by_spot_checks(adaptive):
    class Stiffer(EMT):
        def calculate(self, *arguments):
            super().calculate(*arguments)
            energy = 2 * self.results["energy"] - usual
            self.results.update(
                energy=energy, free_energy=energy, forces=2 * self.results["forces"]
            )

    Stiffer.__name__, usual = "EMT", EMT().get_potential_energy(cluster(0, 0.05))
    calculator = adaptive(reference=Stiffer(), threshold=None, spot_checks=0.2, learn=False)
    purposes = []
    for seed in range(40):  # The first is the least familiar, and sets the first threshold.
        calculator.get_forces(cluster(seed, 0.05 if seed else 0.06))
        purposes.append(calculator.results.get("purpose"))
    assert purposes.index("spot") < purposes.index("handoff")
    assert set(purposes[-10:]) == {"handoff"}
    assert calculator.verdict().result == "violated"
    again = adaptive(reference=Stiffer(), threshold=None, learn=False)
    again.get_forces(cluster(39, 0.05))  # It is stored, so it adds no score.
    assert again.threshold == calculator.threshold


def test_a_threshold_and_a_tolerance_exclude_each_other(adaptive, md):
    with pytest.raises(InputError, match="not both"):
        adaptive(tolerance=0.2)
    with pytest.raises(InputError, match="needs a reference"):
        md(tolerance=0.2)


def test_spot_checks_are_scored_before_they_are_learned(md, tmp_path, emt_model_file):
    summary = md(reference="emt", spot_checks=0.05, steps=100, learning={"steps": 5})
    purposes = column(tmp_path / "run", "purpose", str)
    assert 0 < summary.spot_checks == summary.verdict.checks == sum(purposes == "spot") < 15
    assert (summary.verdict.tolerance, summary.verdict.result) == (0.25, "not established")
    first = LabelStore(tmp_path / "run/labels.db").get(1)
    forces = NNPCalculator(emt_model_file).get_forces(first.frame.atoms)
    worst = np.linalg.norm(forces - first.frame.forces, axis=1).max()
    assert first.miss.error == pytest.approx(worst, abs=1e-5)


def test_an_audit_checks_the_forces_that_were_used(md, tmp_path):
    md(steps=400, interval=1, temperature=150)
    run = tmp_path / "run"
    with pytest.raises(InputError, match="without a reference"):
        nnp_uq.audit(run)
    assert nnp_uq.audit(run, reference="emt", checks=20).checks_needed == 279
    found = nnp_uq.audit(run, reference="emt")
    assert (found.result, found.checks) == ("held", 299)
    assert nnp_uq.inspect(run)["verdict"]["result"] == "held"

    steps = [entry.step for entry in LabelStore(run / "labels.db").entries()]
    assert len(set(steps)) == 299 and 120 < np.mean(steps[:20]) < 280
    frames = ase.io.read(run / "trajectory.xyz", ":")
    errors = [frames[step].get_forces() - EMT().get_forces(frames[step]) for step in steps]
    assert found.worst_error == pytest.approx(np.linalg.norm(errors, axis=2).max(), abs=1e-6)
    assert nnp_uq.audit(run, tolerance=found.worst_error / 3, checks=0).result == "violated"
    assert md(steps=420, interval=1, temperature=150).verdict.checks == 0


def test_an_audit_skips_the_references_steps_and_counts_its_failures(md, tmp_path):
    settings = {"threshold": 0.08, "temperature": 2500, "learn": False, "interval": 1}
    summary = md(reference=counting(), max_handoff_share=1, **settings)
    assert 0 < summary.handoffs < 35
    failing = CountingEMT(fail_from=3)
    found = nnp_uq.audit(tmp_path / "run", reference=failing, tolerance=9)
    assert found.checks == 41 - summary.handoffs and found.result == "not established"
