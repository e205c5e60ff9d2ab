"""Autodiff against the paper's hand-derived formulas."""

import numpy as np
import pytest
from numpy.linalg import inv
from numpy.testing import assert_allclose

import xmsejax as xj
from tests import oracles
from tests.cases import ORDER, SIGMA, THETA0, regularized

S2, S = 0.7, inv(SIGMA)


def tc_derivatives(scale, decay):
    """The TC kernel with its first and second derivatives in (scale, decay), by hand."""
    m = np.maximum.outer(np.arange(1, ORDER + 1), np.arange(1, ORDER + 1))
    slope, bend = m * decay ** (m - 1), m * (m - 1) * decay ** (m - 2.0)
    return scale * decay**m, [decay**m, scale * slope], [[0 * slope, slope], [slope, scale * bend]]


def paper_objects(criterion, alpha, scale, decay):
    """The gradient of W, then A and B of (32) or (33), and b, b′ and b′_η of (22) to (24)."""
    P, dP, d2P = tc_derivatives(scale, decay)
    Pi, t, pairs = inv(P), THETA0, [(k, l) for k in range(2) for l in range(2)]
    dPi = [-Pi @ d @ Pi for d in dP]
    d2Pi = {(k, l): -dPi[l] @ dP[k] @ Pi - Pi @ d2P[k][l] @ Pi - Pi @ dP[k] @ dPi[l] for k, l in pairs}
    if criterion == "eb":
        slope = [t @ dPi[k] @ t + alpha * np.trace(Pi @ dP[k]) for k in range(2)]
        A = [t @ d2Pi[k, l] @ t + alpha * np.trace(Pi @ d2P[k][l] + dPi[l] @ dP[k]) for k, l in pairs]
        B = [2 * t @ d for d in dPi]
    else:
        slope = [2 * S2**2 * (t @ Pi @ S @ d @ t - alpha * np.trace(S @ d)) for d in dPi]
        A = [
            2
            * S2**2
            * (t @ (dPi[l] @ S @ dPi[k] + Pi @ S @ d2Pi[k, l]) @ t - alpha * np.trace(S @ d2Pi[k, l]))
            for k, l in pairs
        ]
        B = [2 * S2**2 * t @ (Pi @ S @ d + d @ S @ Pi) for d in dPi]
    b_eta = np.stack([-S2 * S @ d @ t for d in dPi], axis=1)
    return np.array(slope), np.reshape(A, (2, 2)), np.array(B), -S2 * S @ Pi @ t, -S2 * S @ Pi, b_eta


@pytest.mark.parametrize("criterion", ["eb", "sure", "gcv"])
@pytest.mark.parametrize("alpha", [0.6, 1.0, 1.7])
def test_matrices_of_22_to_24_with_32_and_33(criterion, alpha):
    result = xj.xmse_limit(regularized("TC", criterion, alpha), THETA0, SIGMA, S2)
    slope, A, B, b, b_theta, b_eta = paper_objects(
        criterion, alpha, *map(float, map(result.hyper.get, ("scale", "decay")))
    )
    D = -inv(A) @ B
    xvar, xvar_hpe = S2 * b_theta @ S, S2 * b_eta @ D @ S

    assert result.status == xj.Status.OK
    assert_allclose(inv(A) @ slope, 0, atol=1e-8)
    expected = {"A": A, "B": B, "D": D, "xbias": b, "xvar": xvar + xvar.T, "xvar_hpe": xvar_hpe + xvar_hpe.T}
    for name, value in expected.items():
        assert_allclose(getattr(result, name), value, atol=1e-8 * abs(value).max(), rtol=0, err_msg=name)


def test_corollary_2_5_without_its_misprinted_factor():
    result = xj.xmse_limit(regularized("TC"), THETA0, SIGMA, S2)
    _, A, B, _, _, b_eta = paper_objects(
        "eb", 1.0, float(result.hyper["scale"]), float(result.hyper["decay"])
    )
    assert_allclose(result.hpe_variance, S2**2 * np.trace(S @ B.T @ inv(A) @ B @ S), rtol=1e-8)
    assert_allclose(result.B @ S, -2 / S2 * b_eta.T, rtol=1e-8)
    assert result.hpe_variance > 0


@pytest.mark.parametrize("scale", [0.05, 3.0])
def test_14c_for_a_fixed_kernel(scale):
    Pi = inv(oracles.kernel("DC", ORDER, scale, 0.7, 0.4))
    result = xj.xmse_limit(regularized("DC", scale=scale, decay=0.7, correlation=0.4), THETA0, SIGMA, S2)
    assert_allclose(result.squared_bias, S2**2 * np.sum((S @ Pi @ THETA0) ** 2), rtol=1e-10)
    assert_allclose(result.variance, -2 * S2**2 * np.trace(S @ S @ Pi), rtol=1e-10)
    assert result.hpe_variance == 0
    assert result.status == xj.Status.OK


def random_covariance(rng):
    factor = rng.normal(size=(ORDER, 2 * ORDER)) * rng.lognormal(size=(ORDER, 1))
    return factor @ factor.T / (2 * ORDER)


def sure_hpe(theta0, K, Sigma, alpha):
    estimator = xj.Regularized(xj.kernels.Fixed(K), "sure", alpha)
    return float(xj.xmse_limit(estimator, theta0, Sigma, S2).hpe_variance)


@pytest.mark.parametrize("seed", range(10))
def test_a12_on_random_problems(seed):
    rng = np.random.default_rng(seed)
    theta0, K, Sigma, alpha = (
        rng.normal(size=ORDER),
        random_covariance(rng),
        random_covariance(rng),
        rng.lognormal(),
    )
    Ki, Si = inv(K), inv(Sigma)
    pull = Ki @ theta0
    expected = (
        4 * alpha * S2**2 * np.trace(Si @ Ki) * (pull @ Si @ Ki @ Si @ Si @ pull) / (pull @ Si @ pull) ** 2
    )
    assert_allclose(sure_hpe(theta0, K, Sigma, alpha), expected, rtol=1e-7)


@pytest.mark.parametrize("seed", range(10))
def test_corollary_2_7_tuning_costs_with_a_white_input_or_ridge(seed):
    rng = np.random.default_rng(seed)
    assert sure_hpe(rng.normal(size=ORDER), random_covariance(rng), np.eye(ORDER), 1.0) > 0
    assert sure_hpe(rng.normal(size=ORDER), np.eye(ORDER), random_covariance(rng), 1.0) > 0


@pytest.mark.parametrize("criterion", ["eb", "sure"])
def test_corollary_2_7_with_a_diagonal_kernel(criterion):
    powers, alpha = np.linspace(0.5, 3, ORDER), 0.8
    result = xj.xmse_limit(regularized("Diagonal", criterion, alpha), THETA0, np.diag(powers), S2)
    assert result.status == xj.Status.OK
    assert_allclose(result.hyper["scale"], THETA0**2 / alpha, rtol=1e-7)
    assert_allclose(result.hpe_variance, np.sum(4 * alpha * S2**2 / (THETA0 * powers) ** 2), rtol=1e-7)


def test_least_squares_has_no_excess():
    assert xj.xmse_limit(xj.ML(), THETA0, SIGMA).total == 0


def test_a_kernel_with_no_digits_left_says_so():
    result = xj.xmse_limit(regularized("SE", length=5.0), np.cos(np.arange(20)), np.eye(20))
    assert result.status == xj.Status.ILL_CONDITIONED
    assert not result.converged


def test_a_sum_whose_second_part_is_idle_has_the_xmse_of_its_first():
    TC, theta0 = xj.kernels.TC(decay=0.8), 0.8 ** np.arange(12)
    both, alone = (
        xj.xmse_limit(xj.Regularized(kernel, "sure"), theta0, np.eye(12))
        for kernel in (TC + xj.kernels.DI(decay=0.8), TC)
    )
    assert both.status == xj.Status.AT_BOUND
    assert both.hyper["1.scale"] == 0
    assert_allclose(both.total, alone.total, rtol=1e-8)
