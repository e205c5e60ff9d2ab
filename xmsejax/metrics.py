"""The paper's scores."""

from typing import Any

import jax
import jax.numpy as jnp

from xmsejax._internal import checks


def fit_percent(estimate: Any, truth: Any) -> jax.Array:
    """FIT: ``100 (1 − ‖estimate − truth‖ / ‖truth − mean truth‖)``, for one estimate or one in each row."""
    estimate, truth = checks.as_floats("estimate", estimate, 1, 2), checks.as_floats("truth", truth, 1)
    if estimate.shape[-1] != len(truth):
        raise ValueError(f"estimate has {estimate.shape[-1]} entries, but truth has {len(truth)}")
    return fit_of_distance(
        jnp.linalg.norm(estimate - jnp.broadcast_to(truth, estimate.shape), axis=-1), truth
    )


def fit_of_distance(distance: jax.Array, truth: jax.Array) -> jax.Array:
    return 100 * (1 - distance / jnp.linalg.norm(truth - truth.mean()))


def acc(prediction: Any, reference: Any) -> jax.Array:
    """``100 (1 − |prediction − reference| / |reference|)``, entry by entry. 100 is exact."""
    prediction, reference = jnp.broadcast_arrays(jnp.asarray(prediction), jnp.asarray(reference))
    return 100 * (1 - abs(prediction - reference) / abs(reference))
