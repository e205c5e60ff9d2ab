"""A user's mean and variance over all the samples, and the checks on them."""

import contextlib
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from xmsejax._internal import checks
from xmsejax._internal.arrays import is_traced, namespace
from xmsejax._internal.module import Module, static
from xmsejax.semiparametric._shapes import Moments, Numbers, PerSample, Slopes, Theta
from xmsejax.semiparametric._snapshot import Snapshot, snapshot
from xmsejax.semiparametric.information import Information

# A function of theta and of one entry or row of x.
Moment = Callable[[jax.Array, jax.Array], ArrayLike]
MAX_DERIVATIVES = 2 * 10**8


class Model(Module):
    """Here theta is always a vector. The user's functions get it in the ``shape`` that the user gave."""

    x: jax.Array
    mean_at: Snapshot
    variance_at: Snapshot
    shape: tuple[int, ...] = static()

    def mean(self, theta: Theta) -> PerSample:
        return jax.vmap(self.mean_at, (None, 0))(theta.reshape(self.shape), self.x)

    def variance(self, theta: Theta) -> PerSample:
        return jax.vmap(self.variance_at, (None, 0))(theta.reshape(self.shape), self.x)

    def slopes(self, theta: Theta) -> tuple[Slopes, Slopes]:
        """``μ′/√λ`` and ``λ′/λ``, with the samples along the last axis."""
        variance = self.variance(theta)[None]
        return jacobian(self.mean, theta) / jnp.sqrt(variance), jacobian(self.variance, theta) / variance


def scalar_function(name: str, function: Callable[..., ArrayLike], **shapes: tuple[int, ...]) -> Snapshot:
    """A user's function of arguments with these names and shapes, checked to return one number."""
    if not callable(function):
        raise ValueError(f"{name} must be a function of ({', '.join(shapes)}), got {function!r:.60}")

    def call(*arguments: jax.Array) -> jax.Array:
        value = function(*arguments)
        if value is None or jnp.size(array := jnp.asarray(value)) != 1 or jnp.iscomplexobj(array):
            raise ValueError(f"{name} must return one real number for one sample, got {value!r:.80}")
        return array.astype("float64").reshape(())

    examples = [np.ones(shape) for shape in shapes.values()]
    try:
        # JAX would read theta[2] of a pair as theta[1], but NumPy raises. Its other errors mean nothing here.
        with np.errstate(all="ignore"), contextlib.suppress(AttributeError, TypeError, ValueError):
            jax.eval_shape(lambda: function(*examples))
    except IndexError as error:
        raise ValueError(f"{name} reads past the end of its arguments, of shapes {shapes}: {error}") from None
    return snapshot(function, call, *examples)


def jacobian[T](function: Callable[[Theta], T], theta: Theta) -> T:
    """The derivatives with the parameters along the first axis, which keeps the samples contiguous."""
    return jax.vmap(lambda direction: jax.jvp(function, (theta,), (direction,))[1])(jnp.eye(len(theta)))


def check_model(
    mean: Moment, variance: Moment, name: str, theta: ArrayLike, x: ArrayLike
) -> tuple[Model, Numbers, Numbers]:
    """The model, the argument ``name`` as a vector, and whether the model is valid there."""
    point = checks.as_floats(name, theta, 0, 1)
    samples = checks.as_floats("x", x, 1, 2)
    checks.as_count(f"the length of {name}", point.size, 1, checks.MAX_ORDER)
    checks.as_count("samples times parameters", len(samples) * point.size, 1, MAX_DERIVATIVES)
    valid = checks.finite(name, point) & checks.finite("x", samples)
    shapes = {"theta": point.shape, "x_t": samples.shape[1:]}
    mean_at = scalar_function("mean", mean, **shapes)
    variance_at = scalar_function("variance", variance, **shapes)
    model = Model(samples, mean_at, variance_at, point.shape)
    return model, point.ravel(), valid & check_point(model, name, point.ravel())


def check_point(model: Model, name: str, theta: Numbers) -> Numbers:
    """Whether every sample has a finite mean, a positive variance and finite derivatives at ``theta``."""
    mean, variance, smooth = on_host(_inspect(model, theta))
    xp = namespace(mean)
    valid = _each(xp.isfinite(mean), lambda t: f"mean must be finite at {name}, but is {mean[t]}")
    valid &= _each(
        (variance > 0) & (variance < np.inf),
        lambda t: f"variance must be positive and finite at {name}, but is {variance[t]}",
    )
    return valid & _each(smooth, lambda t: f"mean and variance must have finite derivatives at {name}")


def check_moments(skewness: ArrayLike, kurtosis: ArrayLike, samples: int) -> tuple[Moments, Numbers]:
    """Skewness and kurtosis for each sample, and whether a distribution can have them."""
    third = per_sample("skewness", skewness, samples)
    fourth = per_sample("kurtosis", kurtosis, samples)
    valid = checks.finite("skewness", third) & checks.finite("kurtosis", fourth)
    valid &= _each(
        fourth > 1 + third**2,
        lambda t: (
            "impossible moments: kurtosis (3 for a Gaussian) must exceed 1 + skewness², "
            f"but kurtosis is {fourth[t]} and skewness is {third[t]}"
        ),
    )
    return (third, fourth), valid


def per_sample(name: str, value: ArrayLike, samples: int) -> Numbers:
    """One value for each sample, from one number or from that many."""
    array = checks.as_floats(name, value, 0, 1)
    if array.shape not in ((), (samples,)):
        raise ValueError(f"{name} must be one number or one for each of {samples} samples, got {len(array)}")
    return namespace(array).broadcast_to(array, (samples,))


@jax.jit
def identifiable_at(model: Model, theta: Theta) -> jax.Array:
    """For each parameter, whether the mean and the variance together determine it near ``theta``."""
    return Information.of(*model.slopes(theta)).identifiable


def require_identifiable(identifiable: jax.Array) -> None:
    """Raise if a concrete parameter has no effect of its own on the model."""
    identifiable = on_host(identifiable)
    checks.require(
        identifiable.all(),
        lambda: (
            f"theta is unidentifiable: its entries {np.flatnonzero(~identifiable).tolist()} can change with "
            "no effect on the mean or the variance, to float64 precision; drop a parameter, or vary or "
            "centre x"
        ),
    )


def on_host[T](tree: T) -> T:
    """NumPy arrays unless traced, so that checks compile nothing."""
    return tree if is_traced(tree) else jax.device_get(tree)


def _each(holds: Numbers, message: Callable[[int], str]) -> Numbers:
    return checks.require(holds.all(), lambda: f"{message(int(holds.argmin()))} (sample {holds.argmin()})")


@jax.jit
def _inspect(model: Model, theta: Theta) -> tuple[jax.Array, jax.Array, jax.Array]:
    smooth = jnp.isfinite(jnp.concatenate(model.slopes(theta))).all(axis=0)
    return jax.lax.stop_gradient((model.mean(theta), model.variance(theta), smooth))
