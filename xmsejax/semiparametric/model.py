"""A user's mean and variance over all the samples, and the checks on them."""

import contextlib
from collections.abc import Callable
from dataclasses import field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from xmsejax._internal import checks
from xmsejax._pytree import record
from xmsejax.semiparametric._snapshot import Snapshot, snapshot
from xmsejax.semiparametric.information import Information

Moment = Callable[[Any, Any], Any]
MAX_DERIVATIVES = 2 * 10**8


@record
class Model:
    """Here theta is always a vector. The user's functions get it in the ``shape`` that the user gave."""

    x: jax.Array
    mean_at: Snapshot
    variance_at: Snapshot
    shape: tuple[int, ...] = field(metadata={"static": True})

    def mean(self, theta: jax.Array) -> jax.Array:
        return jax.vmap(self.mean_at, (None, 0))(theta.reshape(self.shape), self.x)

    def variance(self, theta: jax.Array) -> jax.Array:
        return jax.vmap(self.variance_at, (None, 0))(theta.reshape(self.shape), self.x)

    def slopes(self, theta: jax.Array) -> tuple[jax.Array, jax.Array]:
        """``μ′/√λ`` and ``λ′/λ``, with the samples along the last axis."""
        variance = self.variance(theta)[None]
        return jacobian(self.mean, theta) / jnp.sqrt(variance), jacobian(self.variance, theta) / variance


def scalar_function(name: str, function: Any, **shapes: tuple[int, ...]) -> Snapshot:
    """A user's function of arguments with these names and shapes, checked to return one number."""
    if not callable(function):
        raise ValueError(f"{name} must be a function of ({', '.join(shapes)}), got {function!r:.60}")

    def call(*arguments: Any) -> jax.Array:
        value = function(*arguments)
        if value is None or jnp.size(value := jnp.asarray(value)) != 1 or jnp.iscomplexobj(value):
            raise ValueError(f"{name} must return one real number for one sample, got {value!r:.80}")
        return value.astype("float64").reshape(())

    examples = [np.ones(shape) for shape in shapes.values()]
    try:
        # JAX would read theta[2] of a pair as theta[1], but NumPy raises. Its other errors mean nothing here.
        with np.errstate(all="ignore"), contextlib.suppress(AttributeError, TypeError, ValueError):
            jax.eval_shape(lambda: function(*examples))
    except IndexError as error:
        raise ValueError(f"{name} reads past the end of its arguments, of shapes {shapes}: {error}") from None
    return snapshot(function, call, *examples)


def jacobian(function: Callable[[jax.Array], Any], theta: jax.Array) -> Any:
    """The derivatives with the parameters along the first axis, which keeps the samples contiguous."""
    return jax.vmap(lambda direction: jax.jvp(function, (theta,), (direction,))[1])(jnp.eye(len(theta)))


def check_model(mean: Moment, variance: Moment, name: str, theta: Any, x: Any) -> tuple[Model, Any, Any]:
    """The model, the argument ``name`` as a vector, and whether the model is valid there."""
    theta, x = checks.as_floats(name, theta, 0, 1), checks.as_floats("x", x, 1, 2)
    checks.as_count(f"the length of {name}", theta.size, 1, checks.MAX_ORDER)
    checks.as_count("samples times parameters", len(x) * theta.size, 1, MAX_DERIVATIVES)
    valid, shapes = (
        checks.finite(name, theta) & checks.finite("x", x),
        {"theta": theta.shape, "x_t": x.shape[1:]},
    )
    functions = scalar_function("mean", mean, **shapes), scalar_function("variance", variance, **shapes)
    model = Model(x, *functions, theta.shape)
    return model, theta.ravel(), valid & check_point(model, name, theta.ravel())


def check_point(model: Model, name: str, theta: Any) -> Any:
    """Whether every sample has a finite mean, a positive variance and finite derivatives at ``theta``."""
    mean, variance, smooth = on_host(_inspect(model, theta))
    xp = checks.namespace(mean)
    valid = _each(xp.isfinite(mean), lambda t: f"mean must be finite at {name}, but is {mean[t]}")
    valid &= _each(
        (variance > 0) & (variance < np.inf),
        lambda t: f"variance must be positive and finite at {name}, but is {variance[t]}",
    )
    return valid & _each(smooth, lambda t: f"mean and variance must have finite derivatives at {name}")


def check_moments(skewness: Any, kurtosis: Any, samples: int) -> tuple[Any, Any, Any]:
    """Skewness and kurtosis for each sample, and whether a distribution can have them."""
    skewness, kurtosis = per_sample("skewness", skewness, samples), per_sample("kurtosis", kurtosis, samples)
    valid = checks.finite("skewness", skewness) & checks.finite("kurtosis", kurtosis)
    valid &= _each(
        kurtosis > 1 + skewness**2,
        lambda t: (
            "impossible moments: kurtosis (3 for a Gaussian) must exceed 1 + skewness², "
            f"but kurtosis is {kurtosis[t]} and skewness is {skewness[t]}"
        ),
    )
    return skewness, kurtosis, valid


def per_sample(name: str, value: Any, samples: int) -> Any:
    array = checks.as_floats(name, value, 0, 1)
    if array.shape not in ((), (samples,)):
        raise ValueError(f"{name} must be one number or one for each of {samples} samples, got {len(array)}")
    return checks.namespace(array).broadcast_to(array, (samples,))


@jax.jit
def identifiable_at(model: Model, theta: jax.Array) -> jax.Array:
    """For each parameter, whether the mean and the variance together determine it near ``theta``."""
    return Information.of(*model.slopes(theta)).identifiable


def require_identifiable(identifiable: Any) -> None:
    identifiable = on_host(identifiable)
    checks.require(
        identifiable.all(),
        lambda: (
            f"theta is unidentifiable: its entries {np.flatnonzero(~identifiable).tolist()} can change with "
            "no effect on the mean or the variance, to float64 precision; drop a parameter, or vary or "
            "centre x"
        ),
    )


def on_host(tree: Any) -> Any:
    """NumPy arrays unless traced, so that checks compile nothing."""
    return tree if checks.is_traced(tree) else jax.device_get(tree)


def _each(holds: Any, message: Callable[[int], str]) -> Any:
    return checks.require(holds.all(), lambda: f"{message(int(holds.argmin()))} (sample {holds.argmin()})")


@jax.jit
def _inspect(model: Model, theta: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    smooth = jnp.isfinite(jnp.concatenate(model.slopes(theta))).all(axis=0)
    return jax.lax.stop_gradient((model.mean(theta), model.variance(theta), smooth))
