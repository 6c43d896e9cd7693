"""The random checks, and the answer with which a run ends."""

import math

import ase.io
import numpy as np
import pytest
from ase.calculators.emt import EMT
from hypothesis import given
from hypothesis import strategies as st

import nnp_uq
from nnp_uq.active.checks import CheckPlan
from nnp_uq.cli.display import Pace
from nnp_uq.runs.folder import RunFolder
from nnp_uq.runs.tally import Audit
from nnp_uq.uncertainty.accuracy import Accuracy, Approach, Population, Sample
from tests.systems import cluster, crystal


@given(st.integers(200, 30_000), st.integers(0, 99))
def test_a_run_of_any_length_gets_about_twenty_checks_spread_over_it(steps, seed):
    plan = CheckPlan(steps=steps, seed=seed)
    drawn = [step for step in range(steps + 1) if plan.draws(step, 0.0)]
    assert 20 <= len(drawn) <= 23 and np.diff([0, *drawn, steps]).max() <= steps / 10


@pytest.mark.parametrize(("steps", "step"), [(400, 7), (None, 3), (None, 700)])
def test_a_step_is_drawn_with_the_chance_that_is_stated(steps, step):
    chance = CheckPlan(steps=steps).chance(step)
    count = sum(CheckPlan(steps=steps, seed=seed).draws(step, 0.0) for seed in range(20_000))
    assert abs(count - 20_000 * chance) < 4 * math.sqrt(20_000 * chance)


def made_up_run(power, size):
    """Errors that grow with the uncertainty, not quite as the estimate assumes."""
    random = np.random.default_rng(0)
    epistemic = 0.03 * random.lognormal(0, 0.3, 5000)
    forces = size * (epistemic / 0.03) ** power * random.lognormal(0, 0.3, 5000)
    columns = epistemic, 4 * forces * random.lognormal(0, 0.15, 5000), forces
    population = Population()
    for each in epistemic:
        population.add(each)
    return np.array([*columns, 0.02 * forces * random.normal(size=5000)]).T, population


@pytest.mark.parametrize(("power", "size"), [(0.5, 0.02), (1.2, 0.02), (0.85, 0.05)])
@pytest.mark.parametrize("count", [20, 300])
def test_the_intervals_hold_the_truth(power, size, count):
    (steps, population), random, held = made_up_run(power, size), np.random.default_rng(1), []
    truths = *np.sqrt(np.mean(steps[:, 2:] ** 2, 0)), np.mean(steps[:, 1] > 0.25)
    for _ in range(60):
        checks = [(Sample(*row), 1.0) for row in random.choice(steps, count, replace=False)]
        found = Accuracy.of(checks, population, 0.25)
        ends = found.force_rmse_interval, found.energy_rmse_interval, found.missed_share_interval
        held.append([low <= truth <= high for truth, (low, high) in zip(truths, ends, strict=True)])
        assert ends[0][1] / ends[0][0] < (2.5 if count == 20 else 1.2) and ends[2][1] < 0.7
    assert np.mean(held, 0).min() >= 0.85


def test_the_force_interval_holds_where_a_few_steps_have_much_of_the_error():
    (steps, population), random, held = made_up_run(0.85, 0.02), np.random.default_rng(1), []
    steps[random.random(len(steps)) < 0.05, 2] *= 2.5
    truth = np.sqrt(np.mean(steps[:, 2] ** 2))
    for _ in range(200):
        checks = [(Sample(*row), 1.0) for row in random.choice(steps, 20, replace=False)]
        held.append(truth <= Accuracy.of(checks, population, 0.25).force_rmse_interval[1])
    assert np.mean(held) >= 0.9


def test_an_excursion_that_only_a_hand_off_met_widens_the_intervals():
    """Seventy steps have ten times the error that their uncertainty suggests."""
    (steps, population), random = made_up_run(0.85, 0.02), np.random.default_rng(1)
    usual = [Approach(Sample(*row), 30) for row in steps[100:130]]
    steps[:70] = 0.05, 0.8, 0.3, 0.02
    truths = np.sqrt(np.mean(steps[:, 2:] ** 2, 0))
    checks = [(Sample(*row), 1.0) for row in random.choice(steps[70:], 20, replace=False)]

    def tops(approaches):
        found = Accuracy.of(checks, population, 0.25, approaches)
        return np.array([found.force_rmse_interval[1], found.energy_rmse_interval[1]])

    assert all(tops([]) < truths) and tops(usual) == pytest.approx(tops([]), rel=0.02)
    assert tops([*usual, Approach(Sample(*steps[0]), 70)]) == pytest.approx(truths, rel=0.15)


def test_a_run_keeps_the_steps_that_led_to_each_hand_off(md, tmp_path):
    ase.io.write(tmp_path / "start.xyz", crystal(1, 0.05))
    settings = {"temperature": 300, "final_temperature": 3000, "steps": 200, "timestep": 4}
    md(reference="emt", learn=False, max_handoff_share=1, **settings)
    folder = RunFolder(tmp_path / "run")
    records, tally = list(folder.records(200)), folder.read_tally()
    assert tally.approaches
    for row, (handoff, count) in tally.approaches:
        (own,) = (record for record in records if record.label_row == row)
        before = records[own.step - count : own.step]
        scaled = own.force_error * own.threshold / own.max_epistemic
        assert own.purpose == "handoff" and handoff.error == pytest.approx(scaled)
        assert all(r.source == "nnp" and r.max_epistemic > r.threshold / 2 for r in before)
    row, (handoff, count) = tally.approaches[0]
    plain = tally.accuracy(0.25, Audit(), ())
    tally.approaches[0] = row, Approach(handoff._replace(force_rmse=10.0), count)
    assert tally.accuracy(0.25, Audit(), ()).force_rmse_interval[1] > 0.5
    assert (
        tally.accuracy(0.25, Audit(), {row}).force_rmse_interval[1]
        < 2 * plain.force_rmse_interval[1]
    )


def test_twenty_small_errors_do_not_rule_out_a_rare_large_one():
    checks = [(Sample(0.01, 0.02 + 0.001 * index, 0.005, 0.001), 1.0) for index in range(20)]
    population = Population()
    for _ in range(5000):
        population.add(0.01)
    found = Accuracy.of(checks, population, 0.25)
    assert found.missed_share < 1e-4 and 0.01 < found.missed_share_interval[1] < 0.03


def test_checking_every_step_gives_the_truth():
    steps, population = made_up_run(0.0, 0.02)[0][:12], Population()
    for epistemic in steps[:, 0]:
        population.add(epistemic)
    found = Accuracy.of([(Sample(*row), 1.0) for row in steps], population, 0.08)
    truth, missed = np.sqrt(np.mean(steps[:, 2] ** 2)), np.mean(steps[:, 1] > 0.08)
    assert (found.force_rmse, *found.force_rmse_interval) == pytest.approx([truth] * 3)
    assert (found.missed_share, *found.missed_share_interval) == pytest.approx([missed] * 3)


def test_checks_count_in_inverse_proportion_to_their_chance():
    population = Population()
    for _ in range(10**4):
        population.add(0.03)
    rare, common = Sample(0.03, 0.1, 0.03, 0.001), Sample(0.03, 0.1, 0.01, 0.001)
    found = Accuracy.of([(rare, 9.0)] * 5 + [(common, 1.0)] * 5, population, 0.25)
    assert found.force_rmse == pytest.approx(math.sqrt(0.9 * 0.03**2 + 0.1 * 0.01**2), rel=0.01)


def test_a_steered_run_holds_its_tolerance_and_says_truly_how_accurate_it_was(md, tmp_path):
    settings = {"temperature": 300, "final_temperature": 1500, "steps": 400, "interval": 1}
    settings |= {"timestep": 12, "friction": 0.05}  # One lapse is then not many steps.
    tolerance = 0.25
    ase.io.write(tmp_path / "start.xyz", crystal(1, 0.05) * (2, 1, 1))

    def errors_of(name):
        frames = ase.io.read(tmp_path / name / "trajectory.xyz", ":")
        own = [frame for frame in frames if frame.info["source"] == "nnp"]
        return np.linalg.norm([f.get_forces() - EMT().get_forces(f.copy()) for f in own], axis=2)

    md("alone", **settings)
    assert np.mean(errors_of("alone").max(1) > tolerance) > 0.05  # It has something to hold.
    summary = md(reference="emt", tolerance=tolerance, learn=False, max_handoff_share=1, **settings)
    errors, found = errors_of("run"), nnp_uq.inspect(tmp_path / "run")["accuracy"]
    missed = np.mean(errors.max(1) > tolerance)
    assert summary.status == "finished" and missed <= 0.01 and len(errors) > 80
    assert 4 <= found["checks"] == summary.calls["spot"]
    low, high = found["force_rmse_interval"]  # One run in twenty is a little outside.
    assert low / 1.25 < np.sqrt(np.mean(errors**2) / 3) < 1.25 * high < 3 * low
    assert found["missed_share_interval"][0] <= missed <= found["missed_share_interval"][1]
    assert sum(summary.calls.values()) == summary.reference_calls


def test_a_model_alone_says_how_much_was_unfamiliar(md, cli, tmp_path, caplog):
    ase.io.write(tmp_path / "start.xyz", crystal(1, 0.05))
    assert md("calm", temperature=100).familiarity.unfamiliar_share == 0 and not caplog.text
    ase.io.write(tmp_path / "start.xyz", cluster(5, 0.4))
    found = md(temperature=4000, allow_extrapolation=True).familiarity
    assert found.unfamiliar_share > 0.5 and found.first_unfamiliar_step == 0
    assert "Do not rely on this run" in caplog.text
    printed = cli("md", "-o", "run", "--config", "run/run.yaml")
    assert "Warning: " in printed and "nnp-uq audit run --reference REF" in printed


@pytest.mark.parametrize(
    "seconds_at",
    [
        lambda done: 240 * done,
        lambda done: 240 * done**0.25,
        lambda done: 60 * done + 180 * min(50 * done, 1),
    ],
    ids=["steady", "ever faster", "slow start"],
)
def test_the_time_left_is_honest_or_absent(seconds_at):
    pace, told = Pace(), []
    for done in np.linspace(0, 0.95, 2000):
        pace.note(seconds_at(done), done)
        if (left := pace.seconds_left()) is not None:
            told.append(left / (240 - seconds_at(done)))
    assert all(0.6 < ratio < 1.5 for ratio in told)
    assert len(told) > 1500 or seconds_at(0.5) != 120
