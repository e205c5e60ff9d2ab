from functools import partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import xmsejax as xj
from tests import oracles
from tests.cases import NOISE_VAR, ORDER, PHI, SAMPLES, THETA0, Y, floats, regularized
from xmsejax import kernels
from xmsejax.criteria import CRITERIA
from xmsejax.linalg.dense import Dense
from xmsejax.linalg.rays import ray_along
from xmsejax.linalg.reduction import reduce_rows

SINUSOID = np.sin(0.7 * np.subtract.outer(np.arange(SAMPLES), np.arange(ORDER)))


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("seed", range(4))
def test_every_route_to_a_criterion_equals_its_n_by_n_definition(criterion, seed):
    rng = np.random.default_rng(seed)
    alpha, noise_var, scale = rng.lognormal(size=3)
    K, Phi = oracles.kernel("SS", ORDER, decay=rng.uniform(0.3, 0.99)), SINUSOID if seed == 0 else PHI
    data = reduce_rows(Phi, Y)[0].replace(noise_var=np.asarray(noise_var))
    routes = [
        Dense(data, scale * K).terms,
        jax.jit(lambda P: Dense(data, P).terms)(scale * K),
        ray_along(data.replace(z=data.z[None]), K[None]).at(np.full((1, 1, 1), scale / noise_var)).terms,
    ]
    expected = oracles.cost(criterion, Phi, Y, scale * K, noise_var, alpha)
    for terms in routes:
        assert_allclose(np.ravel(CRITERIA[criterion].cost(terms, alpha)), expected, rtol=1e-10)


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("alpha", [0.4, 2.0])
def test_is_the_posterior_mean_at_the_minimum_of_the_n_by_n_cost(criterion, alpha):
    result = xj.estimate(regularized("TC", criterion, alpha), PHI, Y, NOISE_VAR)
    hyper = floats(result.hyper)

    def cost(x):
        return oracles.cost(
            criterion, PHI, Y, oracles.kernel("TC", ORDER, np.exp(x[0]), x[1]), NOISE_VAR, alpha
        )

    best = optimize.differential_evolution(cost, [(-5, 8), (0.01, 0.999)], rng=0, tol=1e-4)
    assert cost([np.log(hyper["scale"]), hyper["decay"]]) <= best.fun + 1e-9
    assert_allclose(
        result.theta, oracles.posterior_mean(PHI, Y, oracles.kernel("TC", ORDER, **hyper), NOISE_VAR)
    )
    assert result.status == xj.Status.OK


def test_least_squares_and_remark_3():
    theta, rss, *_ = np.linalg.lstsq(PHI, Y)
    result = xj.estimate(xj.ML(), PHI.tolist(), Y.tolist())
    assert_allclose(result.theta, theta)
    assert_allclose(result.noise_var, rss[0] / (SAMPLES - ORDER))
    estimated = xj.estimate(regularized("TC"), PHI, Y)
    assert_allclose(estimated.theta, xj.estimate(regularized("TC"), PHI, Y, result.noise_var).theta)


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize(("input_unit", "output_unit"), [(1e-9, 1e9), (1e9, 1e-9), (1e9, 1e9)])
def test_units_do_not_matter(criterion, input_unit, output_unit):
    estimator = regularized("TC", criterion)
    scaled = xj.estimate(estimator, PHI * input_unit, Y * output_unit, NOISE_VAR * output_unit**2)
    assert_allclose(scaled.theta * input_unit / output_unit, xj.estimate(estimator, PHI, Y, NOISE_VAR).theta)


def test_noise_free_data_give_the_system():
    result = xj.estimate(regularized("TC"), PHI, PHI @ THETA0)
    assert_allclose(result.theta, THETA0, rtol=1e-9)
    assert result.converged


def test_no_signal_gives_zero_on_a_bound():
    result = xj.estimate(regularized("TC"), PHI, np.zeros(SAMPLES))
    assert not result.theta.any()
    assert result.status == xj.Status.AT_BOUND


def test_a_rank_deficient_design_is_regularized():
    y = SINUSOID @ THETA0 + (Y - PHI @ THETA0)
    result = xj.estimate(regularized("TC"), SINUSOID, y)
    P = oracles.kernel("TC", ORDER, **floats(result.hyper))
    residual = y - SINUSOID @ np.linalg.lstsq(SINUSOID, y)[0]
    assert_allclose(result.noise_var, residual @ residual / (SAMPLES - 2))
    assert_allclose(result.theta, oracles.posterior_mean(SINUSOID, y, P, result.noise_var), atol=1e-10)
    assert result.converged


def test_fewer_rows_than_parameters():
    result = xj.estimate(regularized("TC", decay=0.6), PHI[5:9], Y[5:9], NOISE_VAR)
    P = oracles.kernel("TC", ORDER, **floats(result.hyper))
    assert_allclose(result.theta, oracles.posterior_mean(PHI[5:9], Y[5:9], P, NOISE_VAR))


@pytest.mark.parametrize(
    ("kernel", "name", "bound"),
    [
        (kernels.TC(decay=xj.Free(0.9, 0.95)), "decay", 0.9),
        (kernels.TC(decay=0.6, scale=xj.Free(high=0.1)), "scale", 0.1),
        (kernels.TC(scale=xj.Free(low=100)), "scale", 100),
    ],
    ids=str,
)
def test_a_users_bound_holds(kernel, name, bound):
    result = xj.estimate(xj.Regularized(kernel), PHI, Y, NOISE_VAR)
    assert float(result.hyper[name]) == pytest.approx(bound, rel=1e-12)
    assert result.status == xj.Status.AT_BOUND


@pytest.mark.parametrize(
    "kernel",
    [
        kernels.TC(scale=2.0),
        kernels.TC() + kernels.HF(decay=0.7),
        kernels.BlockDiagonal(kernels.TC(), kernels.DI()),
        kernels.Diagonal(),
    ],
    ids=str,
)
def test_other_kernels_match_a_general_global_optimiser(kernel):
    result = xj.estimate(xj.Regularized(kernel), PHI, Y, NOISE_VAR)
    is_scale = np.array([free.is_scale for free in kernel.ranges(ORDER)])
    build = jax.jit(lambda vector: kernel.at(ORDER, vector))

    def cost(P):
        return oracles.cost("eb", PHI, Y, np.asarray(P), NOISE_VAR, 1.0)

    bounds = [(-12, 6) if scale else (0.01, 0.999) for scale in is_scale]
    best = optimize.differential_evolution(
        lambda x: cost(build(np.where(is_scale, np.exp(x), x))), bounds, rng=0, tol=1e-3
    )
    assert cost(kernel.matrix(ORDER, **result.hyper)) <= best.fun + 1e-6
    assert result.converged


STEEP = kernels.DC(1e-8, 0.9, scale=1e41)


@pytest.mark.parametrize("Phi", [PHI, PHI * (np.arange(ORDER) != 3)], ids=["full rank", "an idle tap"])
def test_a_steep_kernel_at_a_huge_scale_loses_no_digits(Phi):
    """SURE and GCV often choose such a kernel, which is nearly a choice of order."""
    expected, _ = oracles.exact_posterior(np.asarray(STEEP.matrix(ORDER)), Phi, Y, NOISE_VAR)
    assert_allclose(xj.estimate(xj.Regularized(STEEP), Phi, Y, NOISE_VAR).theta, expected, atol=1e-9)


def test_the_derivative_under_a_steep_kernel_is_its_linear_map():
    jacobian = jax.jacfwd(lambda y: xj.estimate(xj.Regularized(STEEP), PHI, y, NOISE_VAR).theta)(Y)
    _, covariance = oracles.exact_posterior(np.asarray(STEEP.matrix(ORDER)), PHI, Y, NOISE_VAR)
    assert_allclose(jacobian, covariance @ PHI.T / NOISE_VAR, atol=1e-9)


def test_a_singular_kernel_that_was_rounded_still_gives_its_estimate():
    shape = np.cos(np.arange(ORDER))
    K = np.outer(shape, shape)
    assert np.linalg.eigvalsh(K.round(12))[0] < -1e-13
    result = xj.estimate(xj.Regularized(kernels.Fixed(K.round(12), scale=1.0)), PHI, Y, NOISE_VAR)
    response = PHI @ shape
    assert_allclose(result.theta, shape * (response @ Y) / (response @ response + NOISE_VAR), atol=1e-8)


def test_the_derivative_keeps_its_digits_with_a_poor_input_and_slight_noise():
    noise, step = 1e-8 * np.random.default_rng(0).normal(size=(2, SAMPLES))
    Phi = SINUSOID + 1e-6 * PHI

    def theta(y):
        return xj.estimate(regularized("TC", "gcv", decay=0.7), Phi, y).theta

    y = Phi @ THETA0 + noise
    slope = (theta(y + 1e-2 * step) - theta(y - 1e-2 * step)) / 2e-2
    assert_allclose(jax.jvp(theta, (y,), (step,))[1], slope, atol=1e-3 * abs(slope).max())


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("noise", [1e-1, 1e-7])
def test_the_gradient_with_fewer_rows_than_parameters_is_that_of_complex_steps(seed, noise):
    rng = np.random.default_rng(seed)
    Phi, weights = rng.normal(size=(12, 20)), rng.normal(size=20)
    y, turn = Phi @ 0.8 ** np.arange(20) + noise * rng.normal(size=12), rng.normal(size=Phi.shape)

    def by_definition(decay, step):
        return weights @ oracles.posterior_mean(
            Phi + step * turn, y, oracles.kernel("TC", 20, 2.0, decay), noise**2
        )

    gradient, status = _gradient_in_the_decay(0.8, 0.0, Phi, turn, y, noise**2, weights)
    assert status == xj.Status.OK
    expected = by_definition(0.8 + 1e-30j, 0).imag / 1e-30, by_definition(0.8, 1e-30j).imag / 1e-30
    assert_allclose(gradient, expected, rtol=1e-6)


@jax.jit
@partial(jax.grad, argnums=(0, 1), has_aux=True)
def _gradient_in_the_decay(decay, step, Phi, turn, y, noise_var, weights):
    result = xj.estimate(regularized("TC", decay=decay, scale=2.0), Phi + step * turn, y, noise_var)
    return weights @ result.theta, result.status


@pytest.mark.parametrize("noise", [1e-1, 1e-6])
def test_the_gradient_of_a_tuned_estimate_at_deficient_rank_matches_differences(noise):
    y = SINUSOID @ THETA0 + noise * np.random.default_rng(0).normal(size=SAMPLES)

    def function(decay):
        return xj.estimate(regularized("TC", decay=decay), SINUSOID, y).theta @ np.arange(ORDER)

    assert_allclose(jax.grad(function)(0.7), (function(0.7001) - function(0.6999)) / 2e-4, rtol=1e-5)


def test_a_change_of_phi_that_raises_its_rank_moves_the_estimate_as_its_definition_says():
    estimator, P = regularized("TC", decay=0.7, scale=2.0), oracles.kernel("TC", ORDER, 2.0, 0.7)
    _, slope = jax.jvp(lambda Phi: xj.estimate(estimator, Phi, Y, NOISE_VAR).theta, (SINUSOID,), (PHI,))
    assert_allclose(slope, oracles.posterior_mean(SINUSOID + 1e-30j * PHI, Y, P, NOISE_VAR).imag / 1e-30)


def test_without_spare_rows_the_noise_variance_maximises_the_marginal_likelihood():
    rng = np.random.default_rng(0)
    Phi = rng.normal(size=(30, 40))
    y = Phi @ 0.6 ** np.arange(40) + 0.2 * rng.normal(size=30)
    with xj.uncompiled():
        result = xj.estimate(regularized("TC", decay=0.6), Phi, y)

    def cost(x):
        return oracles.cost("eb", Phi, y, oracles.kernel("TC", 40, np.exp(x[0]), 0.6), np.exp(x[1]), 1.0)

    best = optimize.minimize(cost, [0, -3], method="Nelder-Mead")
    assert_allclose([result.hyper["scale"], result.noise_var], np.exp(best.x), rtol=5e-3)
