"""A user's own estimator class, against the built-in estimators that do the same."""

import jax
import jax.numpy as jnp
import pytest
from numpy.testing import assert_allclose

import xmsejax as xj
from tests.cases import NOISE_VAR, ORDER, PHI, SIGMA, THETA0, U, Y, regularized

DESIGN = xj.Design.fir(U, ORDER, NOISE_VAR)


class Ridge(xj.Estimator):
    alpha: float = 1.0

    bounds = {"scale": xj.Free(1e-6, 1e3)}  # noqa: RUF012

    def _marginal(self, data, eta):
        return data.covariance + eta["scale"] * jnp.eye(data.order)

    def cost(self, data, eta):
        S = self._marginal(data, eta)
        return data.theta_ml @ jnp.linalg.solve(S, data.theta_ml) + self.alpha * jnp.linalg.slogdet(S)[1]

    def shift(self, data, eta):
        return -data.covariance @ jnp.linalg.solve(self._marginal(data, eta), data.theta_ml)


class Stein(xj.Estimator):
    def choose(self, data):
        return data.theta_ml @ data.theta_ml

    def shift(self, data, eta):
        return (2 - data.order) * data.covariance @ data.theta_ml / eta


@pytest.mark.parametrize(
    ("own", "built_in"), [(Ridge(0.7), regularized("Ridge", alpha=0.7)), (Stein(), xj.JamesStein())]
)
def test_it_gives_what_the_built_in_estimator_gives(own, built_in):
    _, ours, theirs = xj.compare({"own": own, "built in": built_in}, THETA0, DESIGN, draws=256).rows
    assert_allclose(ours["xmse"], theirs["xmse"], rtol=1e-6)
    assert abs(ours["delta_mse"] - theirs["delta_mse"]) < 2 * theirs["std_error"]
    assert_allclose(*(xj.xmse_limit(each, THETA0, SIGMA).total for each in (own, built_in)), rtol=1e-6)
    assert_allclose(*(xj.estimate(each, PHI, Y).theta for each in (own, built_in)), rtol=1e-6)


def test_a_formula_for_eta_has_its_own_share_of_the_variance():
    result, energy = xj.xmse_finite(Stein(), THETA0, DESIGN), THETA0 @ THETA0
    pull = DESIGN.covariance @ THETA0
    assert_allclose(result.hyper["eta"], energy)
    assert_allclose(result.hpe_variance, 4 * (ORDER - 2) * pull @ pull / energy**2)


def test_its_fields_are_differentiable():
    ours, theirs = (
        jax.grad(lambda alpha, make=make: xj.xmse_limit(make(alpha), THETA0, SIGMA).total)(0.7)
        for make in (Ridge, regularized("Ridge").with_alpha)
    )
    assert_allclose(ours, theirs, rtol=1e-6)


class Unfinished(xj.Estimator):
    pass


class Scalar(xj.Estimator):
    def shift(self, data, eta):
        return data.noise_var


class Undeclared(xj.Estimator):
    def __init__(self):
        self.weight = 1.0


@pytest.mark.parametrize(
    ("kind", "error", "message"),
    [
        (Unfinished, ValueError, r"must define shift\(self, data, eta\)"),
        (Scalar, ValueError, r"returns shape \(\), but theta has shape \(6,\)"),
        (Undeclared, AttributeError, "declare weight as a field"),
    ],
)
def test_a_mistake_is_named(kind, error, message):
    with pytest.raises(error, match=message):
        xj.xmse_finite(kind(), THETA0, DESIGN)


class WithoutBounds(Stein):
    choose = xj.Estimator.choose

    def cost(self, data, eta):
        return eta


class WithText(Stein):
    mode: str = "soft"


class CostOfEachTap(Ridge):
    def cost(self, data, eta):
        return eta["scale"] * data.theta_ml


class ReadsResidual(xj.Estimator):
    def shift(self, data, eta):
        return data.rss * data.theta_ml


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (WithoutBounds, "needs bounds"),
        (WithText, "xj.static"),
        (CostOfEachTap, "one number"),
        (ReadsResidual, "use xmse_finite"),
    ],
)
def test_a_subtler_mistake_is_named(kind, message):
    with pytest.raises(ValueError, match=message):
        xj.xmse_limit(kind(), THETA0, SIGMA)


def test_no_setting_is_dropped_in_silence():
    with pytest.raises(TypeError, match="needs an annotation"):
        type("Heavier", (Ridge,), {"alpha": 5.0})
    with pytest.raises(TypeError, match="name of an inherited method"):
        type("Clash", (Ridge,), {"__annotations__": {"tune": float}})
    with pytest.raises(TypeError, match="no field penalty"):
        Ridge().replace(penalty=2.0)
    with pytest.raises(ValueError, match="Regularized itself"):
        type("Own", (xj.Regularized,), {})(xj.kernels.TC(), alpha="auto")


class Linear(xj.Estimator):
    alpha: float

    def shift(self, data, eta):
        return -self.alpha * data.theta_ml


def test_a_field_named_alpha_may_be_zero():
    slope = jax.grad(lambda alpha: xj.delta_mse(Linear(alpha), THETA0, DESIGN).value)(0.0)
    assert_allclose(slope, -2 * jnp.trace(DESIGN.covariance), rtol=0.01)
