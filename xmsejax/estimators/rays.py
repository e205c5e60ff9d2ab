"""A criterion's terms along ``P = σ² t K``, at O(n) for each ``t`` once ``K`` is decomposed.

``t`` has shape (points, 1) when the datasets share it, and (points, datasets) otherwise. Rays serve the
search only: the derivative of a decomposition is wrong at repeated eigenvalues.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from xmsejax._internal.parallel import on_cpu
from xmsejax.criteria import Terms
from xmsejax.estimators.problems import Limit, Problem, Statistics, rounding_lift, rounding_scales

# With Tr(R K Rᵀ) = 1, the terms are nearly linear in t below this value.
LINEAR_BELOW = 0.3


def column_sum(array: jax.Array) -> jax.Array:
    """``array.sum(axis=0)``. On a CPU it is a product, which XLA runs twice as fast."""
    return jnp.tensordot(jnp.ones(len(array)), array, 1) if on_cpu() else array.sum(axis=0)


class Spectrum(NamedTuple):
    """``R K Rᵀ = U diag(values) Uᵀ``, and the rounding scale of each eigenvalue."""

    values: jax.Array
    U: jax.Array
    rounding: jax.Array

    @classmethod
    def of(cls, R: jax.Array, K: jax.Array) -> Spectrum:
        # The SVD of a Cholesky factor resolves 30 decades of a decaying kernel, where eigh resolves 15.
        signal = R @ K @ R.T
        scales = rounding_scales(R, K, signal)
        # The lift is taken off again below.
        lift = rounding_lift(len(K))
        floor = 1e-80 * scales.max() + 1e-290
        U, roots, _ = jnp.linalg.svd(jnp.linalg.cholesky(signal + jnp.diag(lift * scales + floor)))
        rounding = scales @ (U * U)
        values = roots**2 - lift * rounding - floor
        return cls(jnp.where(values < lift * rounding / 4 + floor, 0.0, values), U, rounding)


class SpectralRay(NamedTuple):
    """Datasets that share a design, with ``statistics.z`` of shape (n, datasets) in the eigenbasis."""

    spectrum: Spectrum
    statistics: Statistics

    @classmethod
    def of(cls, spectrum: Spectrum, statistics: Statistics) -> SpectralRay:
        return cls(spectrum, statistics._replace(z=spectrum.U.T @ statistics.z.reshape(len(spectrum.U), -1)))

    @property
    def noise_var(self) -> jax.Array:
        return self.statistics.noise_var

    @property
    def unit(self) -> jax.Array:
        """The ``t`` at which the search turns from even to geometric steps."""
        total = self.spectrum.values.sum()
        return LINEAR_BELOW / jnp.where(total > 0, total, 1.0)

    def terms(self, t: jax.Array) -> tuple[Terms, jax.Array]:
        signal = self.spectrum.values[:, None, None] * t[None]
        weights, energy = 1 / (1 + signal), self.statistics.z**2

        def weighted_energy(weights: jax.Array) -> jax.Array:
            if t.shape[1] == 1:
                return weights[:, :, 0].T @ energy
            return column_sum(weights * energy[:, None, :])

        logdet, dof = column_sum(jnp.log1p(signal)), column_sum(1 - weights)
        terms = self.statistics.assemble(weighted_energy(weights), logdet, weighted_energy(weights**2), dof)
        return terms, t * jnp.tensordot(self.spectrum.rounding, weights, 1)

    def misfit(self, t: jax.Array) -> jax.Array:
        """``UᵀM⁻¹z``, for one ``t`` a dataset."""
        return self.statistics.z / (1 + self.spectrum.values[:, None] * t[None, :])


class LimitRay(NamedTuple):
    """In the limit each term is homogeneous in ``t``, so its value at ``t = 1`` gives all the others."""

    base: Terms
    condition: jax.Array
    order: int

    @property
    def noise_var(self) -> jax.Array:
        return self.base.noise_var

    @property
    def unit(self) -> jax.Array:
        # EB's minimum, quadratic / n, lands in the middle of the search's 25 decades.
        return 1e-13 * self.base.quadratic / self.order

    def terms(self, t: jax.Array) -> tuple[Terms, jax.Array]:
        base = self.base
        logdet = base.logdet + self.order * jnp.log(t)
        scaled = Terms(base.quadratic / t, logdet, base.residual / t / t, base.dof / t, *base[4:])
        return scaled, jnp.broadcast_to(self.condition, t.shape)


Ray = SpectralRay | LimitRay


def ray_along(problem: Problem, K: jax.Array) -> Ray:
    if isinstance(problem, Limit):
        return LimitRay(*problem.terms(problem.noise_var * K), len(K))
    return SpectralRay.of(Spectrum.of(problem.R, K), problem)


def faint_signal(problem: Problem) -> jax.Array:
    """A value of ``Tr(R P Rᵀ)`` well below any that the data would choose."""
    if isinstance(problem, Limit):
        return 1e-6 * jnp.sum((problem.R @ problem.theta) ** 2)
    return LINEAR_BELOW * problem.noise_var
