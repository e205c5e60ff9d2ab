import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import xmsejax as xj
from tests import oracles
from tests.cases import NOISE_VAR, ORDER, PHI, SAMPLES, THETA0, U, regularized, slow

DESIGN = xj.Design.fir(U, ORDER, NOISE_VAR)
SCALE_TUNED = regularized("TC", decay=0.7)


def test_a_fixed_kernel_has_its_exact_mse():
    P = oracles.kernel("TC", ORDER, 0.2, 0.7)
    gain = oracles.posterior_mean(PHI, np.eye(SAMPLES), P, NOISE_VAR)
    mse = np.sum((gain @ PHI @ THETA0 - THETA0) ** 2) + NOISE_VAR * np.sum(gain**2)
    mse_ml = NOISE_VAR * np.trace(np.linalg.inv(PHI.T @ PHI))
    result = xj.simulate(regularized("TC", scale=0.2, decay=0.7), THETA0, DESIGN, 200_000)
    assert abs(result.delta_mse - (mse - mse_ml)) < 4 * result.std_error
    assert_allclose([result.mse, result.mse_ml], [mse, mse_ml], rtol=0.01)
    assert_allclose(np.trace(DESIGN.covariance), mse_ml)


@pytest.mark.parametrize("criterion", ["eb", *slow("sure", "gcv")])
def test_n_squared_times_the_difference_tends_to_the_xmse(criterion):
    samples, estimator = 4000, regularized("TC", criterion, alpha=0.5, decay=0.7)
    Phi = oracles.regressors(np.random.default_rng(0).normal(size=samples), ORDER)
    limit = xj.xmse_limit(estimator, THETA0, Phi.T @ Phi / samples).total
    design = xj.Design.from_regressors(Phi)
    result = xj.simulate(estimator, THETA0, design, 2_000_000)
    assert samples**2 * result.std_error < 0.02 * abs(limit)
    assert_allclose(samples**2 * result.delta_mse, limit, rtol=0.07)
    assert_allclose(samples**2 * xj.xmse_finite(estimator, THETA0, design).total, limit, rtol=0.05)


def test_the_summary_describes_the_kept_draws():
    result = xj.simulate(SCALE_TUNED, THETA0, DESIGN, 1000, keep=True)
    loss, loss_ml = (np.sum((np.asarray(t) - THETA0) ** 2, axis=1) for t in (result.theta, result.theta_ml))
    assert_allclose([result.mse, result.mse_ml], [loss.mean(), loss_ml.mean()])
    assert_allclose(result.std_error, np.std(loss - loss_ml, ddof=1) / np.sqrt(1000))
    assert_allclose(result.fit, np.mean(100 * (1 - np.sqrt(loss) / np.linalg.norm(THETA0 - THETA0.mean()))))
    assert result.status_counts.tolist() == np.bincount(result.draw_status, minlength=len(xj.Status)).tolist()


@pytest.mark.parametrize(
    ("estimator", "estimate_noise"),
    [
        (SCALE_TUNED, False),
        (regularized("TC", "gcv", decay=0.7), False),
        (SCALE_TUNED, True),
        (regularized("TC"), True),
    ],
    ids=str,
)
def test_each_draw_is_what_estimate_gives(estimator, estimate_noise):
    result = xj.simulate(estimator, THETA0, DESIGN, 1000, keep=True, estimate_noise=estimate_noise)
    unexplained = np.linalg.qr(PHI, mode="complete")[0][:, -1]
    for draw in range(0, 1000, 50):
        y = PHI @ result.theta_ml[draw] + np.sqrt(result.rss[draw]) * unexplained
        single = xj.estimate(estimator, PHI, y, None if estimate_noise else NOISE_VAR)
        assert_allclose(result.theta[draw], single.theta, atol=1e-7)
        assert_allclose(result.hyper["scale"][draw], single.hyper["scale"], rtol=1e-6)


def test_the_residual_is_chi_square():
    rss = np.asarray(xj.simulate(SCALE_TUNED, THETA0, DESIGN, 1000, keep=True).rss)
    assert stats.kstest(rss / NOISE_VAR, stats.chi2(SAMPLES - ORDER).cdf).pvalue > 0.01


def test_one_key_gives_the_same_draws_to_every_estimator_and_chunk_size():
    first = xj.simulate(SCALE_TUNED, THETA0, DESIGN, 1000, key=7, keep=True)
    other = xj.simulate(xj.ML(), THETA0, DESIGN, 300, key=jax.random.key(7), keep=True, chunk_size=64)
    assert_allclose(other.theta, first.theta_ml[:300])
    assert other.delta_mse == 0
    threaded = xj.simulate(SCALE_TUNED, THETA0, DESIGN, 1000, key=jax.random.PRNGKey(7), chunk_size=100)
    assert_allclose([threaded.mse, threaded.std_error], [first.mse, first.std_error], rtol=1e-10)
    assert xj.simulate(SCALE_TUNED, THETA0, DESIGN, 1000, key=8).mse != first.mse


def test_memory_does_not_grow_with_the_replications():
    def memory(replications):
        program = jax.jit(lambda theta0: xj.simulate(SCALE_TUNED, theta0, DESIGN, replications).mse)
        return program.lower(THETA0).compile().memory_analysis().temp_size_in_bytes

    assert memory(10**10) <= memory(10**4) < 2**25


@pytest.mark.parametrize("kind", ["rbg", "unsafe_rbg"])
def test_a_key_whose_draws_would_depend_on_the_chunk_size_is_refused(kind):
    with pytest.raises(ValueError, match="rbg key"):
        xj.simulate(SCALE_TUNED, THETA0, DESIGN, key=jax.random.key(0, impl=kind))
