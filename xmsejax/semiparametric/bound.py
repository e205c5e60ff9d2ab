"""The Cramér-Rao bound for a user's log-density, by quadrature around each sample's mean."""

from collections.abc import Callable
from functools import partial
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from xmsejax._internal import checks
from xmsejax.semiparametric._shapes import Number, Numbers, Square, Theta
from xmsejax.semiparametric._snapshot import Snapshot
from xmsejax.semiparametric.information import Information
from xmsejax.semiparametric.model import Model, jacobian, on_host, per_sample, scalar_function

# A function of y, of theta and of one entry or row of x.
LogDensity = Callable[[jax.Array, jax.Array, jax.Array], ArrayLike]
type Support = tuple[ArrayLike, ArrayLike] | Literal["counts"]
type _Ends = tuple[jax.Array, ...]

_STEP = 1 / 32
_GRID = _STEP * np.arange(-160, 161)
_TOLERANCE = 1e-4
_FAULTS = (
    "log_density does not integrate to 1: it lacks a constant or its exact support, lies far from the mean, "
    "or has a kink elsewhere than at the mean",
    "log_density does not have the model's mean and variance",
    "the score of log_density does not have mean zero, as when its support moves with theta: no bound holds",
    "the information in log_density is infinite, or too rough in y to integrate",
)


def cramer_rao(
    log_density: LogDensity, support: Support, model: Model, theta: Theta
) -> tuple[Square, Numbers]:
    """The inverse of the mean Fisher information, and whether it can be trusted."""
    ends = None
    if not (isinstance(support, str) and support == "counts"):
        if not isinstance(support, tuple | list) or len(support) != 2:
            raise ValueError(f'support must be (low, high) or "counts", got {support!r:.60}')
        ends = tuple(per_sample("support", end, len(model.x)) for end in support)
    function = scalar_function("log_density", log_density, y=(), theta=model.shape, x_t=model.x.shape[1:])
    bound, errors = _integrate(function, ends, model, theta)
    valid: Numbers = np.True_
    for error, fault in zip(on_host(errors), _FAULTS, strict=True):
        valid &= checks.require(error < _TOLERANCE, partial("{} (off by {:.2g})".format, fault, error))
    return bound, valid


def _continuous_rule(mean: Number, spread: Number, ends: _Ends) -> tuple[jax.Array, jax.Array]:
    """A double-exponential rule on each side of the mean. It allows a kink there and a pole at an end."""
    distance = np.exp(np.pi / 2 * np.sinh(_GRID))
    width = _STEP * np.pi / 2 * np.cosh(_GRID) * distance

    def side(end: jax.Array, sign: int) -> tuple[jax.Array, jax.Array]:
        # The distances are squeezed into the room before the end, and measured from whichever is nearer.
        squeeze = 1 / (1 + distance * spread / (sign * (end - mean)))
        from_mean = mean + sign * spread * distance * squeeze
        from_end = end - (end - mean) * squeeze
        return jnp.where(squeeze > 0.5, from_mean, from_end), spread * width * squeeze**2

    return jax.tree.map(lambda *sides: jnp.concatenate(sides), side(ends[0], -1), side(ends[1], 1))


def _counting_rule(mean: Number, spread: Number) -> tuple[jax.Array, jax.Array]:
    """Every count near the mean, or evenly spaced counts if they are spread too widely for that."""
    stride = jnp.ceil(spread / 40)
    nodes = jnp.maximum(jnp.round(mean) - 1024 * stride, 0) + stride * np.arange(2048)
    return nodes, jnp.full_like(nodes, stride)


@jax.jit
def _integrate(
    log_density: Snapshot, ends: _Ends | None, model: Model, theta: Theta
) -> tuple[Square, jax.Array]:
    def one_sample(sample: tuple) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array]:
        x, *placement = sample
        mean, spread, ends = jax.lax.stop_gradient(placement)

        def log_densities(nodes: jax.Array, theta: Theta) -> jax.Array:
            return jax.vmap(log_density, (0, None, None))(nodes, theta.reshape(model.shape), x)

        y, widths = _counting_rule(mean, spread) if ends is None else _continuous_rule(mean, spread, ends)
        # Moving the nodes without mass to one that has it keeps their NaN out of the derivatives.
        logs = log_densities(y, theta)
        inside = (logs > -700) & (logs < jnp.inf)
        y = jnp.where(inside, y, y[jnp.where(inside, logs + jnp.log(widths), -jnp.inf).argmax()])
        masses = jnp.where(inside, widths, 0.0) * jnp.exp(log_densities(y, theta))
        scores = jacobian(partial(log_densities, y), theta)
        z = (y - mean) / spread
        weighted = scores * masses[None]
        # Half the nodes must give the same integral.
        roughness = (weighted * scores) @ (-1.0) ** np.arange(len(y)) * (ends is not None)
        mismatch = jnp.maximum(abs(masses @ z), abs(masses @ z**2 - 1))
        errors = jnp.stack([abs(masses.sum() - 1), mismatch])
        return weighted @ scores.T, abs(weighted.sum(axis=1)), abs(roughness), errors

    samples = model.x, model.mean(theta), jnp.sqrt(model.variance(theta)), ends
    matrices, drift, roughness, errors = jax.lax.map(one_sample, samples, batch_size=32)
    information = Information.from_matrix(matrices.mean(axis=0))
    relative = drift.mean(axis=0) * information.scales, roughness.mean(axis=0) * information.scales**2
    errors = jnp.concatenate([errors.max(axis=0), jnp.stack(relative).max(axis=1)])
    return information.blank(information.inverse()), jax.lax.stop_gradient(errors)
