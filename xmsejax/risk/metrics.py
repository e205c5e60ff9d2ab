"""The paper's scores."""

import jax
lazy from numpy.typing import ArrayLike

from xmsejax._internal import checks
from xmsejax._internal.arrays import Scalar, Vector, batched, namespace


@batched
def fit_percent(estimate: ArrayLike, truth: ArrayLike) -> jax.Array:
    """FIT: ``100 (1 − ‖estimate − truth‖ / ‖truth − mean truth‖)``, for one estimate or one in each row."""
    estimates = checks.as_floats("estimate", estimate, 1, 2)
    target = checks.as_floats("truth", truth, 1)
    if estimates.shape[-1] != len(target):
        raise ValueError(f"estimate has {estimates.shape[-1]} entries, but truth has {len(target)}")
    distances = namespace(estimates, target).linalg.norm(estimates - target, axis=-1)
    return jax.device_put(fit_of_distance(distances, target))


def fit_of_distance(distance: Scalar, truth: Vector) -> Scalar:
    return 100 * (1 - distance / namespace(truth).linalg.norm(truth - truth.mean()))


@batched
def acc(prediction: ArrayLike, reference: ArrayLike) -> jax.Array:
    """``100 (1 − |prediction − reference| / |reference|)``, entry by entry. 100 is exact."""
    predicted, true = map(namespace(prediction, reference).asarray, (prediction, reference))
    return jax.device_put(100 * (1 - abs(predicted - true) / abs(true)))
