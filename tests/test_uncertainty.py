import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from nnp_uq.uncertainty import NIG, Leverage, RandomFourierFeatures, bound_spectral_norm, metrics
from nnp_uq.uncertainty.calibration import Calibration, Score
from nnp_uq.uncertainty.misfit import MisfitHead

positive = st.floats(0.05, 20)


@given(nu=positive, excess=positive, beta=positive, size=st.sampled_from([1, 3]))
def test_the_likelihood_is_students_t(nu, excess, beta, size):
    alpha, residual = 1 + excess, np.array([0.3, -1.2, 2.0])[:size]
    law = NIG(*torch.tensor([nu, alpha, beta], dtype=torch.float64))
    student = stats.multivariate_t(np.zeros(size), beta * (1 + nu) / (nu * alpha), df=2 * alpha)
    loss = law.negative_log_likelihood(torch.from_numpy(residual))
    assert loss.item() == pytest.approx(-student.logpdf(residual))
    variance = stats.t(2 * alpha, scale=np.sqrt(student.shape[0, 0])).var()
    assert (law.aleatoric_variance + law.epistemic_variance).item() == pytest.approx(variance)


def test_leverage_is_the_hat_value_of_each_groups_regression():
    random = np.random.default_rng(0)
    features, groups = random.normal(2, 1, (60, 5)), np.arange(60) % 2
    leverage = Leverage(5, groups=3, dtype=torch.float64)
    leverage.fit(torch.tensor(features), torch.tensor(groups))
    design = np.c_[features[groups == 1], np.ones(30)]
    hat = np.diag(design @ np.linalg.pinv(design))
    found = leverage(torch.tensor(features), torch.tensor(groups))
    np.testing.assert_allclose(found[groups == 1], hat * 30 / 5, rtol=1e-4)
    assert leverage(torch.tensor(features[:1]), torch.tensor([2])) > 1e5


@pytest.mark.parametrize("count", [30, 110])
def test_a_scarce_group_sees_a_change_in_its_faintest_features(count):
    """As when an adsorbate's atom meets a new partner at the edge of its cutoff."""
    generator, groups = torch.Generator().manual_seed(0), torch.tensor([0] * 4000 + [1] * count)
    features = torch.randn(len(groups) + 100, 60, generator=generator) * 0.7 ** torch.arange(60)
    leverage, ones = Leverage(60, groups=2), torch.ones(100, dtype=torch.long)
    leverage.fit(features[:-100], groups)
    usual, changed = features[-100:], features[-100:] + 0.01 * (torch.arange(60) == 59)
    assert leverage(changed, ones).median() > 10 * leverage(usual, ones).median()


def test_a_scarce_group_does_not_drown_the_others_but_a_nearly_empty_one_stays_in_doubt():
    generator = torch.Generator().manual_seed(0)
    groups = torch.repeat_interleave(torch.tensor([600, 44, 3]))
    leverage = Leverage(40, groups=3)
    leverage.fit(torch.randn(len(groups), 40, generator=generator), groups)
    fresh = torch.randn(500, 40, generator=generator)
    common, scarce, rare = (leverage(fresh, torch.full((500,), g)).median() for g in range(3))
    assert common == pytest.approx(1.07, abs=0.1)
    assert common < scarce < 4 * common and rare > 1000 * common


def test_the_head_finds_a_variance_that_depends_on_its_input():
    generator = torch.Generator().manual_seed(0)
    cue = torch.rand(4000, 1, generator=generator)
    residuals = torch.randn(4000, 3, generator=generator) * 0.1 * 4**cue
    head = MisfitHead(1)
    head.fit(cue, torch.zeros(4000, dtype=torch.int64), residuals, steps=300)
    probe = torch.tensor([[0.2], [0.8]])
    variance = head(probe, torch.zeros(2, dtype=torch.int64))[1] * head.level
    np.testing.assert_allclose(variance.sqrt(), 0.1 * 4 ** probe[:, 0], rtol=0.12)


def synthetic_scores(frames, seed):
    random = np.random.default_rng(seed)
    groups = np.arange(20) % 2
    for _ in range(frames):
        raw = random.uniform(1, 3, 20)
        errors = random.normal(size=(20, 3)) * (raw * np.where(groups, 0.3, 0.1))[:, None]
        yield Score(groups, raw, np.linalg.norm(errors, axis=1), random.normal(0, 0.5))


def test_calibration_recovers_scales_and_covers_new_errors():
    calibration = Calibration.fit(list(synthetic_scores(200, 0)), groups=2)
    np.testing.assert_allclose(calibration.scales, [0.1, 0.3], rtol=0.05)
    for level in (0.5, 0.9):
        assert calibration.bound_factor(level) == pytest.approx(stats.chi(3).ppf(level), rel=0.04)
    score = next(synthetic_scores(1, 1))
    deviations = calibration.scales[score.groups] * score.raw
    assert calibration.total_deviation(score.groups, deviations) == pytest.approx(0.5, rel=0.25)


def test_too_few_frames_give_an_infinite_bound():
    eight, nine = (Calibration.fit(list(synthetic_scores(count, 0)), 2) for count in (8, 9))
    assert eight.bound_factor(0.9) == nine.bound_factor(0.95) == np.inf > nine.bound_factor(0.9)


def test_one_far_outlier_does_not_make_the_rest_confident():
    scores = list(synthetic_scores(20, 0))
    scores[0] = scores[0]._replace(raw=1e4 * scores[0].raw)
    assert Calibration.fit(scores, 2).scales[1] > 0.2


def test_fourier_features_approximate_a_gaussian_kernel():
    features = RandomFourierFeatures(2, 20_000, 2.0, torch.Generator().manual_seed(0))
    near, far = features(torch.tensor([[0.0, 0.0], [2.0, 1.0]]))
    assert (near @ far).item() == pytest.approx(np.exp(-5 / 8), abs=0.03)


def test_the_spectral_bound_shrinks_only_what_passes_it():
    weights = torch.diag_embed(torch.tensor([[8.0, 1.0], [2.0, 1.0]]))
    bound_spectral_norm(weights, 4.0)
    np.testing.assert_allclose(weights.diagonal(dim1=1, dim2=2), [[4, 0.5], [2, 1]])


def test_metrics_against_counting():
    random = np.random.default_rng(0)
    error = random.random(200)
    doubt = error + random.normal(0, 0.2, 200)
    worst = error >= np.sort(error)[-10]
    assert metrics.auroc(doubt, error) == pytest.approx((doubt[worst, None] > doubt[~worst]).mean())
    assert metrics.spearman(np.ones(200), error) is None
    left = metrics.remaining_rmse(np.array([3, 1, 2, 9]), np.array([1, 4, 4, 99]), np.ones(4), 0.25)
    assert left == pytest.approx(3**0.5)
