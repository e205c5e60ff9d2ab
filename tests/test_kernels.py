import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag

import xmsejax as xj
from tests import oracles
from tests.cases import NOISE_VAR, ORDER, PHI, Y, floats
from xmsejax import kernels

SHAPES = {
    "Ridge": {},
    "CS": {},
    "DI": {"decay": 0.8},
    "TC": {"decay": 0.8},
    "SS": {"decay": 0.8},
    "HF": {"decay": 0.8},
    "DC": {"decay": 0.8, "correlation": -0.6},
    "SE": {"length": 1.7},
}


@pytest.mark.parametrize("name", SHAPES)
def test_entries_whether_fixed_or_tuned(name):
    kind, expected = getattr(kernels, name), oracles.kernel(name, ORDER, 2.5, **SHAPES[name])
    assert_allclose(kind(scale=2.5, **SHAPES[name]).matrix(ORDER), expected, rtol=1e-13)
    assert_allclose(kind().matrix(ORDER, scale=2.5, **SHAPES[name]), expected, rtol=1e-13)
    assert list(kind().tuned) == ["scale", *SHAPES[name]]


def test_combined_kernels_prefix_their_parts():
    hyper = {"0.scale": 2.0, "1.scale": 3.0}
    tc, ridge = kernels.TC(decay=0.5), kernels.Ridge()
    assert_allclose((tc + ridge).matrix(4, **hyper), oracles.kernel("TC", 4, 2.0, 0.5) + 3 * np.eye(4))
    blocks = kernels.BlockDiagonal(tc, ridge, orders=[3, 1]).matrix(4, **hyper)
    assert_allclose(blocks, block_diag(oracles.kernel("TC", 3, 2.0, 0.5), 3.0))


def test_fixed_values_are_leaves():
    assert jax.tree.leaves(kernels.DC(decay=0.9, correlation=xj.Free(0, 0.5))) == [0.9]


def test_own_kernel_and_criterion_need_no_derivative():
    def entry(k, l, decay):
        return decay ** jnp.maximum(k, l)

    def cost(terms, alpha):
        return terms.quadratic + alpha * terms.logdet

    own = xj.estimate(
        xj.Regularized(kernels.Custom(entry, decay=xj.Free(0.1, 0.99)), cost), PHI, Y, NOISE_VAR
    )
    built_in = xj.estimate(xj.Regularized(kernels.TC()), PHI, Y, NOISE_VAR)
    assert_allclose(own.theta, built_in.theta, rtol=1e-7)
    assert floats(own.hyper) == pytest.approx(floats(built_in.hyper), rel=1e-7)


def test_a_subclass_may_write_its_entries_in_jax():
    class Own(kernels.TC):
        def entry(self, k, l, decay):
            return jnp.zeros((k.size, k.size)).at[k - 1, l - 1].set(decay ** jnp.maximum(k, l))

    own, built_in = (xj.estimate(xj.Regularized(kind()), PHI, Y, NOISE_VAR) for kind in (Own, kernels.TC))
    assert_allclose(own.theta, built_in.theta, rtol=1e-7)
