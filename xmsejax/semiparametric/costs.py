"""What each estimator minimises: the mean of one term for each sample."""

import jax
import jax.numpy as jnp

from xmsejax._internal.module import Module
from xmsejax.semiparametric._shapes import Moments, Number, PerSample, Slopes, Theta
from xmsejax.semiparametric.model import Model, jacobian


class Likelihood(Module):
    """The Gaussian cost (2)."""

    model: Model
    y: PerSample

    def terms(self, theta: Theta) -> tuple[PerSample, PerSample]:
        """Each sample's cost, and the size of the numbers whose rounding it inherits."""
        error = self.y - self.model.mean(theta)
        variance = self.model.variance(theta)
        weighted = error / variance
        terms = (error * weighted + jnp.log(variance)) / 2
        return terms, 1 + abs(terms) + abs(weighted * self.y)

    def slopes(self, theta: Theta) -> tuple[Slopes, ...]:
        """Their mean outer products sum to the expected Hessian."""
        mean, variance = self.model.slopes(theta)
        return mean, variance / 2**0.5

    def noise_level(self, theta: Theta) -> Number:
        """The size of the residuals, in the units of ``slopes``."""
        return jnp.ones(())


class Squares(Module):
    """The cost (4), for given standard deviations."""

    model: Model
    y: PerSample
    spread: PerSample

    @classmethod
    def at(cls, model: Model, y: PerSample, theta: Theta) -> Squares:
        return cls(model, y, jnp.sqrt(model.variance(theta)))

    def terms(self, theta: Theta) -> tuple[PerSample, PerSample]:
        residual = (self.y - self.model.mean(theta)) / self.spread
        return residual**2 / 2, residual**2 + abs(residual * self.y / self.spread)

    def slopes(self, theta: Theta) -> tuple[Slopes, ...]:
        return (jacobian(self.model.mean, theta) / self.spread[None],)

    def noise_level(self, theta: Theta) -> Number:
        return jnp.sqrt(2 * self.terms(theta)[0].mean())


class TwoMoments(Module):
    """Least squares on ``y`` and ``(y − centre)²`` together, weighted by their inverse covariance ``C⁻¹``.

    ``centre`` and ``spread`` come from a first pass. There the gradient is ``−DᵀC⁻¹ [e, e² − λ]``, the
    optimal estimating function. That may have several roots or none, whereas this cost can be descended.
    """

    model: Model
    y: PerSample
    centre: PerSample
    spread: PerSample
    skewness: jax.Array
    kurtosis: jax.Array

    @classmethod
    def at(cls, model: Model, y: PerSample, theta: Theta, moments: Moments) -> TwoMoments:
        return cls(model, y, model.mean(theta), jnp.sqrt(model.variance(theta)), *moments)

    def terms(self, theta: Theta) -> tuple[PerSample, PerSample]:
        first, second = self._residuals(theta)
        terms = jnp.where(self.model.variance(theta) > 0, (first**2 + second**2) / 2, jnp.inf)
        return terms, (1 + terms) * (1 + abs(self.y) / self.spread)

    def slopes(self, theta: Theta) -> tuple[Slopes, ...]:
        return tuple(jacobian(self._residuals, theta))

    def noise_level(self, theta: Theta) -> Number:
        return jnp.ones(())

    def _residuals(self, theta: Theta) -> tuple[PerSample, PerSample]:
        mean = self.model.mean(theta)
        first = (self.y - mean) / self.spread
        expected = self.model.variance(theta) + (mean - self.centre) ** 2
        second = ((self.y - self.centre) ** 2 - expected) / self.spread**2 - self.skewness * first
        return first, second / jnp.sqrt(self.kurtosis - 1 - self.skewness**2)


Cost = Likelihood | Squares | TwoMoments


def residual_moments(model: Model, y: PerSample, theta: Theta) -> Moments:
    """The sample skewness and kurtosis of the standardised residuals."""
    residuals = (y - model.mean(theta)) / jnp.sqrt(model.variance(theta))
    residuals -= residuals.mean()
    power = jnp.mean(residuals**2)
    residuals /= jnp.sqrt(jnp.where(power > 0, power, 1.0))
    skewness = jnp.mean(residuals**3)
    # Residuals with only two values reach the limit, where the weights would be infinite.
    return skewness, jnp.maximum(jnp.mean(residuals**4), 1.01 + skewness**2)
