"""What each estimator minimises: the mean of one term for each sample."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from xmsejax.semiparametric.model import Model, jacobian


class Likelihood(NamedTuple):
    """The Gaussian cost (2)."""

    model: Model
    y: jax.Array

    def terms(self, theta: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Each sample's cost, and the size of the numbers whose rounding it inherits."""
        error, variance = self.y - self.model.mean(theta), self.model.variance(theta)
        weighted = error / variance
        terms = (error * weighted + jnp.log(variance)) / 2
        return terms, 1 + abs(terms) + abs(weighted * self.y)

    def slopes(self, theta: jax.Array) -> tuple[jax.Array, ...]:
        """Their mean outer products sum to the expected Hessian."""
        mean, variance = self.model.slopes(theta)
        return mean, variance / 2**0.5

    def noise_level(self, theta: jax.Array) -> jax.Array:
        """The size of the residuals, in the units of ``slopes``."""
        return jnp.ones(())


class Squares(NamedTuple):
    """The cost (4), for given standard deviations."""

    model: Model
    y: jax.Array
    spread: jax.Array

    @classmethod
    def at(cls, model: Model, y: jax.Array, theta: jax.Array) -> Squares:
        return cls(model, y, jnp.sqrt(model.variance(theta)))

    def terms(self, theta: jax.Array) -> tuple[jax.Array, jax.Array]:
        residual = (self.y - self.model.mean(theta)) / self.spread
        return residual**2 / 2, residual**2 + abs(residual * self.y / self.spread)

    def slopes(self, theta: jax.Array) -> tuple[jax.Array, ...]:
        return (jacobian(self.model.mean, theta) / self.spread[None],)

    def noise_level(self, theta: jax.Array) -> jax.Array:
        return jnp.sqrt(2 * self.terms(theta)[0].mean())


class TwoMoments(NamedTuple):
    """Least squares on ``y`` and ``(y − centre)²`` together, weighted by their inverse covariance ``C⁻¹``.

    ``centre`` and ``spread`` come from a first pass. There the gradient is ``−DᵀC⁻¹ [e, e² − λ]``, the
    optimal estimating function. That may have several roots or none, whereas this cost can be descended.
    """

    model: Model
    y: jax.Array
    centre: jax.Array
    spread: jax.Array
    skewness: jax.Array
    kurtosis: jax.Array

    @classmethod
    def at(cls, model: Model, y: jax.Array, theta: jax.Array, skewness: Any, kurtosis: Any) -> TwoMoments:
        return cls(model, y, model.mean(theta), jnp.sqrt(model.variance(theta)), skewness, kurtosis)

    def terms(self, theta: jax.Array) -> tuple[jax.Array, jax.Array]:
        first, second = self._residuals(theta)
        terms = jnp.where(self.model.variance(theta) > 0, (first**2 + second**2) / 2, jnp.inf)
        return terms, (1 + terms) * (1 + abs(self.y) / self.spread)

    def slopes(self, theta: jax.Array) -> tuple[jax.Array, ...]:
        return tuple(jacobian(self._residuals, theta))

    def noise_level(self, theta: jax.Array) -> jax.Array:
        return jnp.ones(())

    def _residuals(self, theta: jax.Array) -> tuple[jax.Array, jax.Array]:
        mean = self.model.mean(theta)
        first = (self.y - mean) / self.spread
        expected = self.model.variance(theta) + (mean - self.centre) ** 2
        second = ((self.y - self.centre) ** 2 - expected) / self.spread**2 - self.skewness * first
        return first, second / jnp.sqrt(self.kurtosis - 1 - self.skewness**2)


Cost = Likelihood | Squares | TwoMoments


def residual_moments(model: Model, y: jax.Array, theta: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The sample skewness and kurtosis of the standardised residuals."""
    residuals = (y - model.mean(theta)) / jnp.sqrt(model.variance(theta))
    residuals -= residuals.mean()
    power = jnp.mean(residuals**2)
    residuals /= jnp.sqrt(jnp.where(power > 0, power, 1.0))
    skewness = jnp.mean(residuals**3)
    # Residuals with only two values reach the limit, where the weights would be infinite.
    return skewness, jnp.maximum(jnp.mean(residuals**4), 1.01 + skewness**2)
