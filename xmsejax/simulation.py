"""Monte Carlo of an estimator against least squares, on the same draws and in bounded memory."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular

from xmsejax._internal import checks
from xmsejax._internal.autodiff import nan_unless, refuse_derivatives
from xmsejax._internal.display import Scalars
from xmsejax._internal.parallel import on_cpu, on_every_core
from xmsejax._pytree import record
from xmsejax.design import Design
from xmsejax.estimators.kinds import Estimator
from xmsejax.estimators.rays import column_sum
from xmsejax.estimators.regularizers import as_shrinker
from xmsejax.kernels.base import Hyper
from xmsejax.loss import weighted
from xmsejax.metrics import fit_of_distance
from xmsejax.sampling import BLOCK, MAX_REPLICATIONS, draw_noise, noise_free
from xmsejax.status import HasStatus, Status, count_statuses, worst_counted
from xmsejax.theorem1 import SampledTerms, TermSums
from xmsejax.trial import Trial

MAX_KEPT_ENTRIES = 2 * 10**8
_NO_DERIVATIVE = (
    "simulate has no derivative: a tuned estimate jumps between local minima, which autodiff would miss. "
    "Differentiate delta_mse, which accounts for the jumps."
)


@record
class Simulation(HasStatus, Scalars):
    """Averages over every draw, whatever its status. The last five fields need ``keep=True``."""

    _shown = ("mse", "mse_ml", "delta_mse", "std_error", "fit")

    mse: jax.Array
    mse_ml: jax.Array
    """The sample MSE of least squares on the same draws."""
    delta_mse: jax.Array
    """``mse − mse_ml``. A negative value favours the estimator."""
    std_error: jax.Array
    """The standard error of ``delta_mse``."""
    fit: jax.Array
    """The average of ``100 (1 − ‖θ − θ0‖ / ‖θ0 − mean θ0‖)``."""
    status: jax.Array
    """The worst status of any draw."""
    status_counts: jax.Array
    """The number of draws with each status, indexed by ``Status``."""
    terms: SampledTerms | None = None
    """Theorem 1's four terms, with ``decompose=True``."""
    theta: jax.Array | None = None
    theta_ml: jax.Array | None = None
    rss: jax.Array | None = None
    """Each draw's least-squares residual energy. With ``theta_ml``, it is all that an estimator sees."""
    hyper: Hyper | None = None
    draw_status: jax.Array | None = None


def simulate(
    estimator: Estimator,
    theta0: Any,
    design: Design,
    replications: int = 1000,
    *,
    key: Any = 0,
    estimate_noise: bool = False,
    weight: Any = None,
    keep: bool = False,
    decompose: bool = False,
    chunk_size: int | None = None,
) -> Simulation:
    """Sample the squared error of ``estimator`` and of least squares on the system ``theta0``.

    ``key`` is a JAX key or an integer seed. One key gives every estimator the same draws.
    ``estimate_noise`` gives the estimator each draw's estimated noise variance (Remark 3) in place of the
    true one. ``keep`` returns each draw's results, in memory that grows with ``replications``.
    ``weight`` is a matrix ``W`` that makes the loss ``(θ − θ0)ᵀ W (θ − θ0)``; ``fit`` ignores it.
    ``decompose`` splits ``delta_mse`` into Theorem 1's terms. ``chunk_size``, the number of draws in flight,
    changes speed and memory only.
    """
    trial = Trial.checked(estimator, theta0, design, weight, key, estimate_noise)
    replications = checks.as_count("replications", replications, 1, MAX_REPLICATIONS)
    if keep:
        entries = replications * design.order
        checks.as_count("with keep=True, replications times order", entries, 1, MAX_KEPT_ENTRIES)
    if chunk_size is None:
        chunk_size = default_chunk_size(estimator, design.order, replications)
    blocks = -(-checks.as_count("chunk_size", chunk_size, 1, 2**24) // BLOCK)
    job = Job(refuse_derivatives(_NO_DERIVATIVE, trial) if checks.is_traced(trial) else trial, replications)
    options = {"blocks": blocks, "decompose": bool(decompose)}
    if keep:
        totals, each_draw = _run_keeping(job, count=replications, **options)
        return summarise(job, [totals], each_draw)
    chunks = -(-replications // (blocks * BLOCK))
    return summarise(job, on_every_core(partial(run, **options), job, chunks), {})


class Job(NamedTuple):
    trial: Trial
    replications: int


class Totals(NamedTuple):
    """What chunks of draws add up to."""

    sums: jax.Array
    """Of least squares' loss, the excess over it, the excess squared, and the estimator's distance."""
    counts: jax.Array
    terms: TermSums | None = None

    @classmethod
    def zero(cls, order: int, decompose: bool) -> Totals:
        return cls(jnp.zeros(4), jnp.zeros(len(Status), int), TermSums.zero(order) if decompose else None)


def default_chunk_size(estimator: Estimator, order: int, replications: int) -> int:
    size = as_shrinker(estimator).chunk_size(order)
    return size if on_cpu() else min(size, 2 ** (replications - 1).bit_length())


def _chunk_runner(job: Job, blocks: int, decompose: bool) -> Callable[[Totals, Any], tuple[Totals, tuple]]:
    """A function that adds one chunk of draws to the totals, and also returns those draws."""
    trial, design, size = job.trial, job.trial.design, blocks * BLOCK
    shrinker, centre = as_shrinker(trial.estimator), noise_free(trial.theta0, design)
    shifter, R_inverse = shrinker.shifter(centre), solve_triangular(design.R, jnp.eye(design.order))
    held = shrinker.tune(centre).vector if decompose else None

    def run_chunk(totals: Totals, chunk: jax.Array) -> tuple[Totals, tuple]:
        noise, rss = draw_noise(trial.key, chunk * blocks, blocks, design)
        data = trial.datasets(noise, rss)
        shifts, vectors, status = shifter(data)
        errors = R_inverse @ noise
        loss_ml, excess = column_sum(errors * weighted(trial.weight, errors)), trial.excess(shifts, errors)
        status = trial.status(status, excess)
        square = loss_ml + excess if trial.weight is None else column_sum((errors + shifts) ** 2)

        wanted = (chunk * size + jnp.arange(size) < job.replications)[None]
        samples = jnp.stack([loss_ml, excess, excess**2, jnp.sqrt(jnp.maximum(square, 0))])
        terms = None
        if held is not None:
            parts = jnp.stack([errors, shrinker.shift_each(data, centre, held), shifts])
            terms = TermSums.of(jnp.where(wanted[None], parts, 0), trial.weight)
        added = Totals(jnp.where(wanted, samples, 0).sum(axis=1), count_statuses(status, wanted[0]), terms)
        return jax.tree.map(jnp.add, totals, added), (errors.T, rss, shifts.T, vectors, status)

    return run_chunk


@partial(jax.jit, static_argnames=("blocks", "decompose"))
def run(job: Job, first: int, stop: int, blocks: int, decompose: bool = False) -> Totals:
    """The totals of the chunks from ``first`` up to ``stop``, each of ``blocks`` blocks of draws."""
    run_chunk, zero = _chunk_runner(job, blocks, decompose), Totals.zero(job.trial.design.order, decompose)
    return jax.lax.fori_loop(first, stop, lambda chunk, totals: run_chunk(totals, chunk)[0], zero)


@partial(jax.jit, static_argnames=("count", "blocks", "decompose"))
def _run_keeping(job: Job, count: int, blocks: int, decompose: bool) -> tuple[Totals, dict[str, Any]]:
    trial, order, chunks = job.trial, job.trial.design.order, jnp.arange(-(-count // (blocks * BLOCK)))
    totals, draws = jax.lax.scan(_chunk_runner(job, blocks, decompose), Totals.zero(order, decompose), chunks)
    errors, rss, shifts, vectors, status = (jax.lax.collapse(array, 0, 2)[:count] for array in draws)
    theta_ml = trial.theta0[None] + errors
    hyper = jax.vmap(partial(as_shrinker(trial.estimator).named, order))(vectors)
    each_draw = {"theta": theta_ml + shifts, "theta_ml": theta_ml, "rss": rss, "hyper": hyper}
    return totals, nan_unless(trial.is_sound, each_draw) | {"draw_status": status}


@jax.jit
def summarise(job: Job, parts: list[Totals], each_draw: dict[str, Any]) -> Simulation:
    trial, totals = job.trial, jax.tree.map(lambda *terms: sum(terms), *parts)
    means, term_means = nan_unless(
        trial.is_sound, jax.tree.map(lambda total: total / job.replications, (totals.sums, totals.terms))
    )
    mse_ml, delta, second_moment, distance = means
    std_error = jnp.sqrt(jnp.maximum(second_moment - delta**2, 0) / (job.replications - 1))
    fit, status = fit_of_distance(distance, trial.theta0), worst_counted(totals.counts)
    terms = term_means and term_means.terms(trial.weight)
    return Simulation(
        mse_ml + delta, mse_ml, delta, std_error, fit, status, totals.counts, terms, **each_draw
    )
