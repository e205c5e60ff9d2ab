"""Random datasets of a known system, drawn as sufficient statistics: n + 1 numbers in place of N."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from xmsejax._internal import checks
from xmsejax._internal.autodiff import zero_non_finite
from xmsejax.design import Design
from xmsejax.estimators.estimate import estimated_noise_var
from xmsejax.estimators.problems import Statistics

# Keys belong to blocks of draws, so a draw depends only on its index, however the work is chunked.
BLOCK = 64
MAX_REPLICATIONS = BLOCK * 2**32


def as_key(key: Any) -> jax.Array:
    """A typed JAX key from a key of either style or an integer seed."""
    if isinstance(key, jax.Array) and jnp.issubdtype(key.dtype, jax.dtypes.prng_key) and key.ndim == 0:
        return key
    dtype, shape = getattr(key, "dtype", type(key)), getattr(key, "shape", ())
    if shape == (2,) and dtype == np.uint32:
        return jax.random.wrap_key_data(key)
    if checks.is_traced(key) and shape == () and jnp.issubdtype(dtype, jnp.integer):
        return jax.random.key(key)
    if isinstance(key, int | np.integer) and 0 <= key < 2**63:
        return jax.random.key(int(key))
    raise ValueError(f"key must be one jax.random key or a non-negative integer seed, got {key!r:.60}")


def draw_noise(key: jax.Array, first_block: Any, blocks: int, design: Design) -> tuple[jax.Array, jax.Array]:
    """``z − R θ0``, with the draws along the last axis, and the independent ``rss``."""
    spare_rows = design.n_samples - design.order

    def draw_block(index: jax.Array) -> tuple[jax.Array, jax.Array]:
        normal_key, rss_key = jax.random.split(jax.random.fold_in(key, index))
        chi_square = jax.random.chisquare(rss_key, jnp.maximum(spare_rows, 1), (BLOCK,))
        return jax.random.normal(normal_key, (design.order, BLOCK)), jnp.where(spare_rows > 0, chi_square, 0)

    noise, chi_square = jax.vmap(draw_block, out_axes=(1, 0))(first_block + jnp.arange(blocks))
    # Without the barrier, XLA repeats the inverse error function for each use of the noise.
    noise = jax.lax.optimization_barrier(noise).reshape(design.order, -1)
    return jnp.sqrt(design.noise_var) * noise, design.noise_var * chi_square.ravel()


def noise_free(theta0: jax.Array, design: Design) -> Statistics:
    """The statistics at their means."""
    z = design.R @ zero_non_finite(theta0)
    return Statistics(design.R, z, design.mean_rss, design.noise_var, design.n_samples)


def datasets(
    theta0: jax.Array, design: Design, noise: jax.Array, rss: jax.Array, estimate_noise: bool
) -> Statistics:
    """The statistics that an estimator sees, for draws from ``draw_noise``."""
    z, noise_var = (design.R @ theta0)[:, None] + noise, design.noise_var
    if estimate_noise:
        mean_square = (jnp.sum(z**2, axis=0) + rss) / design.n_samples
        noise_var = estimated_noise_var(rss, design.n_samples - design.order, mean_square)
    return Statistics(design.R, z, rss, noise_var, design.n_samples)
