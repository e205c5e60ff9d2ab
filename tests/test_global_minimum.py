"""Rough systems give costs with several local minima. ``benchmarks/global_minimum.py`` runs more draws."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg

import xmsejax as xj
from tests import cases, oracles
from tests.cases import REFERENCE, regularized, slow
from xmsejax._internal.arrays import batched
from xmsejax.solver import grid

ROUGH = REFERENCE["finite_ss20_eb"]
THETA0, PHI = np.array(ROUGH["theta0"]), oracles.regressors(np.array(ROUGH["u"]), 20)
CASES = [("SS", {"decay": 0.95}, 1000, 1), ("TC", {}, 200, 150), ("DC", {}, 40, 40)]


@pytest.mark.parametrize("criterion", ["eb", *slow("sure", "gcv")])
@pytest.mark.parametrize(("name", "fixed", "draws", "points"), CASES)
def test_estimate_is_as_low_as_a_dense_search(criterion, name, fixed, draws, points):
    Y = PHI @ THETA0 + np.random.default_rng(0).normal(size=(draws, len(PHI)))
    estimator = regularized(name, criterion, **fixed)
    result = jax.vmap(lambda y: xj.estimate(estimator, PHI, y, 1.0))(Y)
    search = oracles.DenseSearch(name, fixed, criterion, PHI, Y)
    assert np.mean(search.gaps(result.hyper, search.lowest(points, polish=False)) < 1e-3) >= 0.999
    assert result.converged.all()


@pytest.mark.parametrize(
    ("criterion", "name", "fixed", "draws", "points"),
    [(criterion, *CASES[0]) for criterion in ("eb", "sure", "gcv")]
    + slow(("gcv", *CASES[1]), ("sure", *CASES[2])),
)
def test_simulate_is_as_low_as_a_dense_search(criterion, name, fixed, draws, points):
    design = xj.Design.from_regressors(PHI)
    result = xj.simulate(regularized(name, criterion, **fixed), THETA0, design, draws, key=3, keep=True)
    search = oracles.DenseSearch(name, fixed, criterion, PHI, np.asarray(result.theta_ml) @ PHI.T)
    search.rss = np.asarray(result.rss)
    assert np.mean(search.gaps(result.hyper, search.lowest(points, polish=False)) < 1e-3) >= 0.999
    assert result.converged


LONG_PHI = oracles.regressors(np.random.default_rng(0).normal(size=300), 100)
LONG_THETA, LONG_NOISE = 0.8 ** np.arange(100), np.random.default_rng(1).normal(size=300)


def test_pure_noise_ends_at_scale_zero():
    result = xj.estimate(regularized("TC"), LONG_PHI, LONG_NOISE, 1.0)
    assert result.hyper["scale"] == 0
    assert not result.theta.any()
    assert result.status == xj.Status.AT_BOUND


def exact_eb_cost(y, K, scale):
    """(8b) by a Cholesky factor, with no eigenvalues, which keeps every decade of a steep kernel."""
    R = np.linalg.qr(np.c_[LONG_PHI, y], mode="r")[:-1]
    factor = np.linalg.cholesky(scale * R[:, :-1] @ K @ R[:, :-1].T + np.eye(100))
    return np.sum(linalg.solve_triangular(factor, R[:, -1], lower=True) ** 2 + 2 * np.log(np.diag(factor)))


def test_a_decay_that_underflows_still_finds_its_minimum():
    y, K = LONG_PHI @ LONG_THETA + LONG_NOISE, oracles.kernel("SS", 100, decay=0.05)
    result = xj.estimate(regularized("SS", decay=0.05), LONG_PHI, y, 1.0)
    lowest = min(exact_eb_cost(y, K, scale) for scale in np.geomspace(1, 1e40, 200))
    assert exact_eb_cost(y, K, float(result.hyper["scale"])) < lowest + 1e-3
    assert np.isfinite(result.theta).all()
    assert result.status == xj.Status.OK


@pytest.mark.parametrize(("criterion", "gain"), [("eb", 1e3), ("gcv", 1.0)])
def test_a_minimum_beyond_reach_is_not_called_converged(criterion, gain):
    result = xj.estimate(
        regularized("SS", criterion, decay=0.05), LONG_PHI, LONG_PHI @ LONG_THETA * gain + LONG_NOISE, 1.0
    )
    assert np.isfinite(result.theta).all()
    assert result.status == xj.Status.ILL_CONDITIONED


def test_a_kernel_of_rank_one_recovers_an_exponential():
    y = LONG_PHI @ LONG_THETA + LONG_NOISE
    result = xj.estimate(regularized("DC", "sure", correlation=1.0), LONG_PHI, y, 1.0)
    np.testing.assert_allclose(result.theta, LONG_THETA, atol=0.03)
    assert result.status == xj.Status.OK


@pytest.mark.slow
def test_a_valley_that_rounding_ends_is_not_called_ok():
    """SURE sends this length to infinity, and this correlation to 1, each with an ever larger scale."""
    design = xj.Design.fir(cases.U, cases.ORDER, cases.NOISE_VAR)
    for alpha in 0.8 + 1e-5 * np.arange(8):
        result = xj.estimate(regularized("SE", "sure", alpha), cases.PHI, cases.Y, cases.NOISE_VAR)
        assert result.status == xj.Status.AT_BOUND
        assert xj.xmse_finite(regularized("DC", "sure", alpha), cases.THETA0, design).status != xj.Status.OK


@pytest.mark.parametrize("xp", [np, jnp])
def test_a_grid_is_refined_where_a_minimum_hides_beside_another_and_not_elsewhere(xp):
    hidden = np.array([29.0, 34.0, 45.0])

    def scanned():
        def visit(points):
            x = 56 * points
            return xp.minimum((x - 32) ** 2, (x - hidden[None]) ** 2 - 0.5), None

        return grid.scan(xp, visit, lambda nodes: None, 1, np.full(3, 3.0), 8).values

    values = batched(scanned)()
    assert_allclose(values.argmin(axis=0), hidden)
    assert_allclose(values.min(axis=0), -0.5)
    assert np.isfinite(values).sum(axis=0).max() < 28
