"""Theorem 2 and Corollary 2.1 for weighting functions other than a kernel's, and explicit estimators."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import xmsejax as xj
from tests.cases import NOISE_VAR, ORDER, PHI, PRIOR_CASES, SIGMA, THETA0, U, Y, regularized

COMPONENTS = ("squared_bias", "variance", "hpe_variance", "total")
DESIGN = xj.Design.fir(U, ORDER, NOISE_VAR)


def ridge_like(theta):
    radius = jnp.linalg.norm(theta)
    return (2 - len(theta)) * jnp.log(radius) + 2 * jnp.log(radius + 0.5 / radius)


def mean_size(theta):
    return jnp.sqrt(jnp.mean(theta**2))


def marginal_cost(theta, eta, V):
    S = eta["sd"] ** 2 * jnp.eye(len(theta)) + V
    return theta @ jnp.linalg.solve(S, theta) + jnp.linalg.slogdet(S)[1]


def gaussian(theta, eta):
    return xj.priors.Gaussian()(theta, eta["sd"])


RIDGE_BY_COST = xj.EmpiricalBayes(gaussian, xj.Minimize(marginal_cost, {"sd": xj.Free(1e-3, 1e3)}))


@pytest.mark.parametrize(
    ("name", "estimator"),
    [
        ("student_t", xj.Bayes(xj.priors.StudentT(nu=3, scale=0.8))),
        ("matches_limit_ridge_eb", xj.Bayes(ridge_like)),
        ("matches_limit_ridge_eb", xj.TuningFreeRidge(1.0, 0.5)),
    ],
)
def test_reference_values(name, estimator):
    case = PRIOR_CASES[name]
    result = xj.xmse_limit(estimator, case["theta0"], case["Sigma"], case["noise_var"])
    assert result.status == xj.Status.OK
    for field in COMPONENTS:
        assert_allclose(getattr(result, field), case["expected"][field], rtol=1e-8)


def test_tuning_free_ridge_has_the_xmse_of_eb_for_any_constants():
    rng = np.random.default_rng(0)
    for theta0, constants in zip(
        rng.normal(size=(10, 5)), [(1, 0), (0, 1), *rng.uniform(size=(8, 2))], strict=True
    ):
        total = xj.xmse_limit(xj.TuningFreeRidge(*constants), theta0, np.eye(5)).total
        assert_allclose(total, -5 / np.sum(theta0**2))


def test_a_gaussian_weighting_with_a_cost_is_eb_ridge():
    ours, theirs = (xj.xmse_limit(e, THETA0, SIGMA) for e in (RIDGE_BY_COST, regularized("Ridge")))
    assert_allclose([getattr(ours, f) for f in COMPONENTS], [getattr(theirs, f) for f in COMPONENTS])
    ours, theirs = (xj.estimate(e, PHI, Y) for e in (RIDGE_BY_COST, regularized("Ridge")))
    assert_allclose(ours.theta, theirs.theta, atol=1e-6)
    assert_allclose(ours.hyper["sd"] ** 2, theirs.hyper["scale"], rtol=1e-6)


def test_sampling_at_large_n_confirms_a_tuned_student_t():
    samples, estimator = 2000, xj.EmpiricalBayes(xj.priors.StudentT(), mean_size, points=256)
    design = xj.Design.fir(np.random.default_rng(0).normal(size=samples), ORDER)
    limit = xj.xmse_limit(estimator, THETA0, design.Sigma)
    assert abs(limit.hpe_variance) > 0.2 * abs(limit.total)
    sampled = xj.delta_mse(estimator, THETA0, design, draws=512)
    assert_allclose(samples**2 * sampled.value, limit.total, rtol=0.04)


@pytest.mark.parametrize(
    "prior", [xj.priors.Laplace(0.3), xj.priors.StudentT(2, 0.3), xj.priors.ElasticNet(2, 3, 0.7)], ids=str
)
def test_the_estimate_is_the_posterior_mean(prior):
    """With orthonormal regressors the posterior factorises, so a line integral gives each entry."""
    grid = np.linspace(-8, 8, 16001)
    log_prior = np.asarray(prior.standard(grid / prior.scale))
    expected = special.softmax(log_prior - (grid - THETA0[:, None]) ** 2 / (2 * NOISE_VAR), axis=1) @ grid
    result = xj.estimate(xj.Bayes(prior), np.eye(ORDER), THETA0, NOISE_VAR)
    assert result.status == xj.Status.OK
    assert_allclose(result.theta, expected, atol=0.02)
    assert 0.1 < np.linalg.norm(result.theta - expected) / result.integration_error < 4


@pytest.mark.parametrize("size", [0.01, 1.0, 1e4])
def test_steins_weighting_has_its_closed_form(size):
    y = size * THETA0
    half, k = y @ y / 2, ORDER / 2 - 1
    shrinkage = k * special.gammainc(k + 1, half) / special.gammainc(k, half) / half
    result = xj.estimate(xj.Bayes(xj.priors.Stein()), np.eye(ORDER), y, 1.0)
    assert_allclose(y - result.theta, shrinkage * y, rtol=1e-5)


def test_an_integral_that_misses_its_tolerance_says_so():
    needles = xj.Bayes(lambda theta: 40 * jnp.cos(9 * theta).sum())
    assert xj.estimate(needles, np.eye(ORDER), THETA0, 1.0).status == xj.Status.IMPRECISE


@pytest.mark.parametrize("prior", [xj.priors.Laplace(), lambda theta: -jnp.linalg.norm(theta[2:3])])
def test_a_kink_is_a_status(prior):
    assert xj.xmse_finite(xj.Bayes(prior), THETA0, DESIGN).status == xj.Status.OK
    result = xj.xmse_finite(xj.Bayes(prior), THETA0 * (np.arange(ORDER) != 2), DESIGN)
    assert result.status == xj.Status.NOT_DIFFERENTIABLE
    assert np.isnan(result.total)


def test_james_stein_has_its_exact_risk():
    design = xj.Design.from_regressors(np.eye(ORDER))
    risk = -((ORDER - 2) ** 2) * special.hyp1f1(1, ORDER / 2, -2 * THETA0 @ THETA0) / (ORDER - 2)
    result = xj.simulate(xj.JamesStein(), 2 * THETA0, design, 100_000)
    assert abs(result.delta_mse - risk) < 4 * result.std_error < 0.05


def test_a_linear_estimator_is_exact_once_the_dropped_term_is_added():
    estimator, V = xj.Explicit(lambda theta: 0.8 * theta), NOISE_VAR * np.linalg.inv(PHI.T @ PHI)
    exact = 0.04 * THETA0 @ SIGMA @ THETA0 - 0.36 * np.trace(SIGMA @ V)
    result = xj.xmse_finite(estimator, THETA0, DESIGN, weight=SIGMA)
    assert_allclose(result.total + result.dropped, exact)
    assert_allclose(xj.delta_mse(estimator, THETA0, DESIGN, weight=SIGMA).value, exact, rtol=1e-6)
    with pytest.raises(ValueError, match="no XMSE limit"):
        xj.xmse_limit(estimator, THETA0, SIGMA)


def test_a_priors_parameter_is_differentiable():
    def total(scale):
        return xj.xmse_limit(xj.Bayes(xj.priors.StudentT(3, scale)), THETA0, SIGMA).total

    assert_allclose(jax.grad(total)(0.8), (total(0.80001) - total(0.79999)) / 2e-5, rtol=1e-6)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: xj.priors.Laplace(0), "scale must be positive"),
        (lambda: xj.Bayes(3.0), "log_prior must be a function"),
        (lambda: xj.xmse_limit(xj.Bayes(jnp.square), THETA0, SIGMA), "must return one number"),
        (lambda: xj.EmpiricalBayes(gaussian, marginal_cost), "pass Minimize"),
        (lambda: xj.Minimize(marginal_cost, xj.Free(0)), "two finite bounds"),
        (lambda: xj.TuningFreeRidge(0, 0), "C1 \\+ C2 must be positive"),
        (lambda: xj.xmse_finite(xj.ML(), THETA0, DESIGN, weight=-SIGMA), "weight must be positive semi"),
    ],
)
def test_bad_input(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_a_minimum_close_to_a_bound_keeps_its_digits():
    def log_prior(theta, eta):
        return -(theta @ theta / eta + ORDER * jnp.log(eta)) / 2

    rule, tiny = xj.Minimize(lambda *both: -log_prior(*both), xj.Free(0, 10)), 1e-4 * THETA0
    result = xj.xmse_limit(xj.EmpiricalBayes(log_prior, rule), tiny, SIGMA, 1e-8)
    assert result.status == xj.Status.OK
    assert_allclose(result.hyper["eta"], np.mean(tiny**2), rtol=1e-9)


def test_a_stiff_gaussian_weighting_has_the_finite_xmse_of_its_kernel():
    lags, kernel = np.arange(20), xj.kernels.SS(decay=0.95)
    K = np.asarray(kernel.matrix(20, scale=1.0))
    precision = np.linalg.inv(K)

    def log_prior(theta, eta):
        return -(theta @ precision @ theta / eta + 20 * jnp.log(eta)) / 2

    def cost(theta, eta, V):
        return theta @ jnp.linalg.solve(eta * K + V, theta) + jnp.linalg.slogdet(eta * K + V)[1]

    by_prior = xj.EmpiricalBayes(log_prior, xj.Minimize(cost, xj.Free(1e-8, 1e8)), points=256)
    problem = (
        0.8 * 0.9**lags * np.cos(2.8 * lags),
        xj.Design.fir(np.random.RandomState(0).normal(size=50), 20),
    )
    ours, theirs = (xj.xmse_finite(each, *problem) for each in (by_prior, xj.Regularized(kernel)))
    assert ours.status == xj.Status.OK
    assert_allclose(
        [getattr(ours, f) for f in COMPONENTS], [getattr(theirs, f) for f in COMPONENTS], rtol=1e-4
    )


def test_the_finite_xmse_of_a_narrow_prior_is_that_of_its_posterior_mean():
    grid, prior = np.linspace(-8, 8, 16001), xj.priors.StudentT(3, 0.3)
    weights = special.softmax(
        prior.standard(grid / 0.3)[None] - (grid - THETA0[:, None]) ** 2 / (2 * NOISE_VAR), axis=1
    )
    mean = weights @ grid
    result = xj.xmse_finite(xj.Bayes(prior), THETA0, xj.Design.from_regressors(np.eye(ORDER), NOISE_VAR))
    assert_allclose(result.squared_bias, np.sum((mean - THETA0) ** 2), rtol=0.05)
    # Tweedie's formula: the posterior variance is the noise variance times the mean's slope.
    assert_allclose(result.variance, 2 * np.sum(weights @ grid**2 - mean**2 - NOISE_VAR), rtol=0.05)
