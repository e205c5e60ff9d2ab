"""A local minimum inside a box, by safeguarded Newton steps. Rescaling the cost changes nothing."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

_TOLERANCE = 1e-6


class Evaluation(NamedTuple):
    value: jax.Array
    """Infinite at a point to avoid."""
    rounding: jax.Array
    """The error to expect in ``value``."""
    aux: Any = None


class LocalMinimum(NamedTuple):
    x: jax.Array
    evaluation: Evaluation
    converged: jax.Array
    settled: jax.Array
    """Whether ``x`` itself is known. If not, a converged search ended where the cost is flat to rounding."""


class _State(NamedTuple):
    x: jax.Array
    evaluation: Evaluation
    trial: jax.Array
    gradient: jax.Array
    hessian: jax.Array
    radius: jax.Array
    flat: jax.Array
    settled: jax.Array
    done: jax.Array
    steps: jax.Array


def equilibrate(hessian: jax.Array, free: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Scales, zero for variables that are not ``free``, and the scaled Hessian with a unit diagonal."""
    curvature = jax.lax.stop_gradient(abs(jnp.diagonal(hessian)))
    scales = jnp.where(free, jnp.where(curvature > 0, curvature, 1.0) ** -0.5, 0.0)
    scaled = jnp.where(jnp.outer(free, free), hessian * scales[:, None] * scales[None, :], jnp.eye(len(free)))
    return scales, scaled


def minimize(
    evaluate: Callable[[jax.Array], Evaluation],
    start: jax.Array,
    low: jax.Array,
    high: jax.Array,
    like: Any = None,
    differentiate: Callable[..., Any] = jax.grad,
) -> LocalMinimum:
    """Minimise from ``start``, in coordinates where a step of 1 is large.

    ``like`` is a sample of ``aux``. ``differentiate`` is ``jax.grad`` or ``jax.jacfwd``.
    """

    def gradient_with_evaluation(x: jax.Array) -> tuple[jax.Array, tuple]:
        gradient, evaluation = differentiate(lambda x: ((each := evaluate(x)).value, each), has_aux=True)(x)
        return gradient, (gradient, evaluation)

    def iterate(old: _State) -> _State:
        hessian, (gradient, evaluation) = jax.jacfwd(gradient_with_evaluation, has_aux=True)(old.trial)
        accepted = evaluation.value <= old.evaluation.value + old.evaluation.rounding
        accepted &= jnp.isfinite(evaluation.value) & jnp.isfinite(hessian).all()
        x, evaluation, gradient, hessian = jax.tree.map(
            lambda new, kept: jnp.where(accepted, new, kept),
            (old.trial, evaluation, gradient, hessian),
            (old.x, old.evaluation, old.gradient, old.hessian),
        )
        last = old.trial - old.x
        length = abs(last).max()
        radius = jnp.where(accepted, jnp.maximum(old.radius, 2 * length), length / 4)
        step_within = _newton_step(x, gradient, hessian, low, high)
        full, step = step_within(1.0), step_within(radius)

        # Beside a bound, a cost can change on the scale of the distance to it.
        room = jnp.minimum(x - low, high - x)
        tolerance = _TOLERANCE * jnp.where((room > 0) & (room < 1), room, 1.0)
        settled = (abs(full) < tolerance).all()
        flat = -gradient @ full <= 4 * evaluation.rounding
        # On a cost that is flat to rounding, go on only while the steps shrink or keep their direction.
        wandering = flat & (step @ last <= 0) & (abs(step).max() > length / 2) & (old.steps > 0)
        done = settled | wandering | (radius < tolerance.min() / 10)
        trial = _advance(x, step, low, high)
        x = jnp.where(settled, trial, x)
        return _State(x, evaluation, trial, gradient, hessian, radius, flat, settled, done, old.steps + 1)

    size, no = len(start), jnp.asarray(False)
    unknown = Evaluation(jnp.asarray(jnp.inf), jnp.zeros(()), like)
    first = _State(
        start, unknown, start, jnp.zeros(size), jnp.eye(size), jnp.asarray(2.0), no, no, no, jnp.asarray(0)
    )
    end = jax.lax.while_loop(lambda state: ~state.done & (state.steps < 120 + 4 * size), iterate, first)
    converged = (end.settled | end.flat) & jnp.isfinite(end.evaluation.value)
    return LocalMinimum(end.x, end.evaluation, converged, end.settled)


def _newton_step(
    x: jax.Array, gradient: jax.Array, hessian: jax.Array, low: jax.Array, high: jax.Array
) -> Callable[[Any], jax.Array]:
    """A descent step as a function of the trust radius, which limits each eigen-direction by itself."""
    pinned = ((x <= low) & (gradient >= 0)) | ((x >= high) & (gradient <= 0))
    scales, scaled = equilibrate(hessian, ~pinned)
    curvatures, vectors = jnp.linalg.eigh(scaled)
    directions = scales[:, None] * vectors
    lengths = -(gradient @ directions) / jnp.maximum(abs(curvatures), 1e-14)
    reach = jnp.maximum(abs(directions).max(axis=0), 1e-300)

    def within(radius: Any) -> jax.Array:
        clipped = jnp.clip(lengths, -radius / reach, radius / reach)
        # Near equal curvatures, each direction mixes in the flattest variable, and clipping stalls them all.
        shortened = lengths / jnp.maximum(abs(directions @ lengths).max() / radius, 1)
        fall, rival = (abs(curvatures) @ (part * (lengths - part / 2)) for part in (clipped, shortened))
        step = directions @ jnp.where(rival > 2 * fall, shortened, clipped)
        return jnp.where(((x <= low) & (step < 0)) | ((x >= high) & (step > 0)), 0.0, step)

    return within


def _advance(x: jax.Array, step: jax.Array, low: jax.Array, high: jax.Array) -> jax.Array:
    """Go along ``step`` and stop exactly on the first bound; clipping would turn the step out of a valley."""
    wall = jnp.where(step < 0, low, high)
    room = jnp.where(step == 0, jnp.inf, (wall - x) / step)
    fraction = jnp.minimum(room.min(), 1.0)
    return jnp.where(room <= fraction, wall, x + fraction * step)
