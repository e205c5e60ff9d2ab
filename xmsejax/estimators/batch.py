"""Apply a regularized estimator to many datasets of one design, by the fastest route that fits."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jax.tree_util import Partial

from xmsejax._internal.parallel import each_row, on_cpu
from xmsejax.estimators import interpolation
from xmsejax.estimators.kinds import Regularized
from xmsejax.estimators.lattice import Lattice, suits_lattice, tabulate
from xmsejax.estimators.problems import Statistics
from xmsejax.estimators.rays import SpectralRay, Spectrum
from xmsejax.estimators.scale_search import direction, is_on_one_ray, scan_upwards, tune_scale
from xmsejax.estimators.search import tune_datasets

# Each dataset's shift from least squares (as columns), tuned values and status.
Shifts = tuple[jax.Array, jax.Array, jax.Array]
Shifter = Callable[[Statistics], Shifts]


def chunk_size(estimator: Regularized, order: int) -> int:
    """The number of datasets that are best kept in flight."""
    if is_on_one_ray(estimator.kernel, order):
        return 512 if on_cpu() else 2**16
    if suits_lattice(estimator.kernel, order):
        # On a GPU, one matrix for each dataset fills a quarter of a gigabyte.
        return 256 if on_cpu() else min(2**25 >> (order**2).bit_length(), 2**15)
    return 128 if on_cpu() else 2**10


def shifter(estimator: Regularized, centre: Statistics) -> Shifter:
    """Do the work that datasets share, once. The result is a pytree that holds it.

    They must scatter about ``centre``, which is free of noise, with its noise variance: a search over shapes
    looks only where such datasets can land.
    """
    kernel, order = estimator.kernel, len(centre.R)
    if is_on_one_ray(kernel, order):
        spectrum = Spectrum.of(centre.R, direction(kernel, order))
        return Partial(_spectral, estimator, spectrum, solve_triangular(centre.R, spectrum.U))
    if suits_lattice(kernel, order):
        return Partial(_interpolated, estimator, tabulate(estimator, centre))
    return Partial(exact, estimator)


def exact(estimator: Regularized, data: Statistics) -> Shifts:
    """The search of ``tune``, for any datasets."""
    vectors, _, status = tune_datasets(estimator, data)

    def shift(index: jax.Array, vector: jax.Array) -> jax.Array:
        return data.pick(index).shift(estimator.kernel.at(len(data.R), vector))

    return each_row(shift, jnp.arange(len(vectors)), vectors).T, vectors, status


def _interpolated(estimator: Regularized, lattice: Lattice, data: Statistics) -> Shifts:
    shifts, vectors, status = interpolation.solve(estimator, lattice, data)
    return shifts.T, vectors, status


def _spectral(estimator: Regularized, spectrum: Spectrum, back: jax.Array, data: Statistics) -> Shifts:
    ray = SpectralRay.of(spectrum, data)
    vectors, _, status = tune_scale(estimator, ray, scan_upwards)
    return -back @ ray.misfit(vectors.prod(axis=1) / data.noise_var), vectors, status
