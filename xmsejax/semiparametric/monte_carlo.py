"""Monte Carlo of the estimators on common draws."""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
lazy import pandas as pd

from xmsejax._internal import checks
from xmsejax._internal.arrays import is_traced, namespace
from xmsejax._internal.display import Tabular
from xmsejax._internal.module import Module, static
from xmsejax._internal.parallel import in_spans
from xmsejax.risk.sampling import BLOCK, as_key
from xmsejax.semiparametric._shapes import Moments, PerSample, Theta
from xmsejax.semiparametric._tables import diagonal, parameter_names
from xmsejax.semiparametric.costs import Likelihood, Squares, TwoMoments, residual_moments
from xmsejax.semiparametric.minimum import Minimum, minimum
from xmsejax.semiparametric.model import (
    Model,
    Moment,
    check_model,
    check_moments,
    identifiable_at,
    on_host,
    require_identifiable,
)
from xmsejax.semiparametric.noise import Distribution, Gaussian, Sampler
from xmsejax.status import HasStatus, Status, count_statuses, flag, worst

METHODS = ("gaussian_mle", "unweighted_ls", "weighted_ls", "oracle_ls", "optimal", "oracle_optimal")
MAX_ESTIMATES = 10**8
# A task of this many chunks repays its dispatch, and is still short enough to wait for after Ctrl-C.
_CHUNKS_PER_TASK = 16
_SAMPLES_IN_FLIGHT = 2**16
_Z95 = 1.959963984540054


class Sampled(HasStatus, Module):
    """One method over every draw, whatever its status."""

    covariance: jax.Array
    """The sample covariance of ``√N θ``, to compare with ``covariances``."""
    std_error: jax.Array
    """The standard error of each entry of ``covariance``."""
    bias: jax.Array
    coverage: jax.Array
    """For each parameter, the share of draws whose 95% interval holds the true value."""
    status: jax.Array
    """The worst status of any draw."""
    status_counts: jax.Array
    """The number of draws with each status, indexed by ``Status``."""
    theta: jax.Array
    """Each draw's estimate."""
    draw_status: jax.Array


class Simulation(HasStatus, Tabular, Module):
    """A ``Sampled`` for each method: ``simulation["optimal"]``."""

    results: tuple[Sampled, ...]
    status: jax.Array
    """The worst status of any method."""
    methods: tuple[str, ...] = static()

    def __getitem__(self, method: str) -> Sampled:
        return dict(zip(self.methods, self.results, strict=True))[method]

    @property
    def table(self) -> pd.DataFrame:
        """One row for each method and parameter."""
        self._require_single()

        def rows(result: Sampled) -> pd.DataFrame:
            columns = {
                "N × variance": diagonal(result.covariance),
                "std_error": diagonal(result.std_error),
                "bias": np.ravel(result.bias),
                "coverage": np.ravel(result.coverage),
            }
            return pd.DataFrame(columns, parameter_names(result.bias.size))

        return pd.concat({method: rows(self[method]) for method in self.methods})

    def _caption(self) -> str:
        failures = [
            f"{method} {count:,} {status.name}"
            for method in self.methods
            for status, count in zip(Status, np.asarray(self[method].status_counts), strict=True)
            if count and status != Status.OK
        ]
        return f"{len(self.results[0].theta):,} draws: {', '.join(failures) or 'all OK'}."


def simulate(
    mean: Moment,
    variance: Moment,
    theta0: ArrayLike,
    x: ArrayLike,
    noise: Distribution | None = None,
    replications: int = 1000,
    *,
    methods: Sequence[str] = ("gaussian_mle", "weighted_ls", "optimal"),
    key: int | jax.Array = 0,
    chunk_size: int | None = None,
) -> Simulation:
    """Fit each method, starting from ``theta0``, to the same draws of ``y = mean + √variance · noise``.

    ``noise`` is ``Gaussian()``, the default, ``Gamma(shape)``, ``StudentT(dof)`` or a ``Noise``.
    ``methods`` are those of ``fit``, and two that know the truth: ``"oracle_ls"`` has the true weights and
    ``"oracle_optimal"`` the true skewness and kurtosis. ``key`` is a JAX key or an integer seed.
    ``chunk_size``, the number of draws in flight, changes speed and memory only.
    """
    methods = _check_methods(methods)
    noise = Gaussian() if noise is None else noise
    model, theta, valid = check_model(mean, variance, "theta0", theta0, x)
    samples = len(model.x)
    size = len(theta)
    if samples <= size:
        raise ValueError(f"simulate needs more samples than parameters, got {samples} and {size}")
    require_identifiable(identifiable_at(model, theta))
    replications = checks.as_count("replications", replications, 2, MAX_ESTIMATES // (size * len(methods)))
    if not isinstance(noise, Distribution):
        raise ValueError(
            f"noise must be Gaussian(), Gamma(shape), StudentT(dof) or a Noise, got {noise!r:.60}"
        )
    sampler, valid_noise = noise.sampler(samples)
    valid &= valid_noise
    moments = None
    if "oracle_optimal" in methods:
        if noise.skewness is None or noise.kurtosis is None:
            raise ValueError('method "oracle_optimal" needs the skewness and kurtosis of the Noise')
        moments, possible = check_moments(noise.skewness, noise.kurtosis, samples)
        valid &= possible
    if chunk_size is None:
        chunk_size = min(BLOCK, max(_SAMPLES_IN_FLIGHT // samples, 1))
    chunk_size = min(checks.as_count("chunk_size", chunk_size, 1, 2**24), max(replications, BLOCK))
    job = _Job(model, theta, sampler, moments, as_key(key), flag(~valid, Status.INVALID_INPUT))
    run = partial(_run, jax.device_put(job), methods=methods, size=chunk_size)
    chunks = -(-replications // chunk_size)
    parts = list(in_spans("simulate", run, chunks, _CHUNKS_PER_TASK))
    xp = namespace(parts)
    draws = jax.tree.map(lambda *arrays: xp.concatenate(arrays)[:replications], *parts)
    results = tuple(_summarise(model, theta, each) for each in draws)
    return Simulation(results, worst(*(result.status for result in results)), methods)


def _check_methods(methods: Sequence[str]) -> tuple[str, ...]:
    names = tuple(methods) if isinstance(methods, list | tuple) else (methods,)
    if not names or any(name not in METHODS for name in names):
        raise ValueError(f"methods must be among {', '.join(METHODS)}, got {methods!r:.80}")
    return tuple(dict.fromkeys(names))


class _Job(Module):
    model: Model
    theta0: jax.Array
    sampler: Sampler
    moments: Moments | None
    key: jax.Array
    status: jax.Array


class _Draws(Module):
    theta: jax.Array
    std_error: jax.Array
    status: jax.Array


def _run(job: _Job, first: int, stop: int, methods: tuple[str, ...], size: int) -> list[_Draws]:
    run_chunk = partial(_run_chunk, job, methods=methods, size=size)
    if is_traced(job):
        chunks = jax.lax.map(run_chunk, jnp.arange(first, stop))
        return jax.tree.map(lambda array: jax.lax.collapse(array, 0, 2), chunks)
    # Looping in Python lets each stage be compiled once for all noises, methods and numbers of draws.
    chunks = [jax.tree.map(np.array, run_chunk(chunk)) for chunk in range(first, stop)]
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *chunks)


def _run_chunk(job: _Job, chunk: int | jax.Array, methods: tuple[str, ...], size: int) -> list[_Draws]:
    model = job.model
    y, starts, status = _draw(job.replace(moments=None), chunk, size)
    if not {"unweighted_ls", "oracle_ls"}.issuperset(methods):
        first = _gaussian_mle(model, y, job.theta0, status)

    def estimate(method: str) -> Minimum:
        if method in ("unweighted_ls", "oracle_ls"):
            return _least_squares(model, y, starts, status, method == "oracle_ls")
        if method == "weighted_ls":
            return _least_squares(model, y, first.reached, first.status, True)
        if method in ("optimal", "oracle_optimal"):
            return _optimal(
                model, y, first.reached, first.status, None if method == "optimal" else job.moments
            )
        return first

    return [_Draws(found.theta, found.std_error, found.status) for found in map(estimate, methods)]


@partial(jax.jit, static_argnames="size")
def _draw(job: _Job, chunk: int | jax.Array, size: int) -> tuple[jax.Array, jax.Array, jax.Array]:
    """A chunk's data, starts and statuses. A draw depends only on the key and its index."""
    mean = job.model.mean(job.theta0)
    spread = jnp.sqrt(job.model.variance(job.theta0))

    def draw(index: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        key = jax.random.fold_in(jax.random.fold_in(job.key, index // BLOCK), index % BLOCK)
        y = mean + spread * job.sampler(key)
        status = worst(job.status, flag(~jnp.isfinite(y).all(), Status.INVALID_INPUT))
        return y, job.theta0, jnp.asarray(status)

    return jax.vmap(draw)(chunk * size + jnp.arange(size))


@jax.jit
@partial(jax.vmap, in_axes=(None, 0, None, 0))
def _gaussian_mle(model: Model, y: PerSample, start: Theta, status: jax.Array) -> Minimum:
    return minimum(Likelihood(model, y), start, status)


@jax.jit
@partial(jax.vmap, in_axes=(None, 0, 0, 0, None))
def _least_squares(model: Model, y: PerSample, start: Theta, status: jax.Array, weighted: bool) -> Minimum:
    cost = Squares.at(model, y, start)
    return minimum(cost.replace(spread=jnp.where(weighted, cost.spread, 1.0)), start, status)


@jax.jit
@partial(jax.vmap, in_axes=(None, 0, 0, 0, None))
def _optimal(model: Model, y: PerSample, start: Theta, status: jax.Array, moments: Moments | None) -> Minimum:
    moments = moments or residual_moments(model, y, start)
    return minimum(TwoMoments.at(model, y, start, moments), start, status)


def _summarise(model: Model, theta0: Theta, draws: _Draws) -> Sampled:
    """In NumPy when it can be, since every number of draws would compile afresh."""
    xp = namespace(draws)
    count = len(draws.theta)
    errors = draws.theta - on_host(theta0)[None]
    centred = len(model.x) ** 0.5 * (errors - errors.mean(axis=0)[None])
    products = centred.T @ centred / count
    squares = (centred**2).T @ centred**2 / count
    covered = xp.mean(abs(errors) <= _Z95 * draws.std_error, axis=0, dtype="float64")
    result = Sampled(
        covariance=(products * count / (count - 1)).reshape(2 * model.shape),
        std_error=xp.sqrt(xp.maximum(squares - products**2, 0) / (count - 1)).reshape(2 * model.shape),
        bias=errors.mean(axis=0).reshape(model.shape),
        coverage=xp.where(xp.isnan(errors).all(axis=0), np.nan, covered).reshape(model.shape),
        status=draws.status.max(),
        status_counts=count_statuses(draws.status),
        theta=draws.theta.reshape(count, *model.shape),
        draw_status=draws.status,
    )
    return jax.device_put(result)
