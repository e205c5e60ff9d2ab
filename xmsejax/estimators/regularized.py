"""The kernel-based estimator: at one alpha, or averaged over several by their estimated risks."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
lazy from numpy.typing import ArrayLike

from xmsejax._internal import checks
from xmsejax._internal.arrays import (
    Array,
    Eta,
    Index,
    Mask,
    Matrix,
    Scalar,
    Vector,
    batched,
    constant,
    each_row,
    is_traced,
    namespace,
    on_cpu,
    take,
)
from xmsejax._internal.autodiff import borrow_derivative, differentiable_if
from xmsejax.criteria import Cost, Criterion, as_criterion, as_data
from xmsejax.estimators.base import Estimator
from xmsejax.kernels.base import Hyper, Kernel, check_kernel
from xmsejax.linalg.dense import Dense, evaluate, posterior
from xmsejax.linalg.problems import Problem, Statistics
from xmsejax.search.batch import Route, plan_route, relative_risks
from xmsejax.search.lattice import pilots, suits_lattice
from xmsejax.search.objective import Objective, Solutions, Tuned, tunes_only_scale
from xmsejax.search.tuning import tune
from xmsejax.status import Status, flag

LOG_ALPHAS = np.arange(-3.0, 2.0)
# In units of least squares' MSE. Stein's estimate is noisy, so leaving alpha = 1 has a price.
_PENALTIES = 0.18 * LOG_ALPHAS**2
_TEMPERATURE = 0.3
# A member with less weight cannot spoil the average, whatever its status.
_NEGLIGIBLE_WEIGHT = 1e-3
# A formula that misses the estimate by this share cannot be trusted with its derivative.
_TWIN_TOLERANCE = 1e-4


class Regularized(Estimator):
    """``θ = (ΦᵀΦ + σ² P⁻¹)⁻¹ ΦᵀY``, with the free hyper-parameters of ``P`` at the criterion's minimum.

    ``criterion`` is ``"eb"``, ``"sure"``, ``"gcv"``, a function ``cost(terms, alpha)`` or a ``Criterion``.
    ``alpha`` weights its penalty on complexity: 1 is the classical choice, and less regularizes less.
    ``"auto"`` averages the estimates at five alphas, weighted by their risks as estimated from the data.
    """

    kernel: Kernel
    criterion: Criterion
    _alpha: Scalar

    needs_full_rank = False
    may_have_kinks = False
    runs_on_host = True

    def __new__(cls, kernel: object = None, criterion: object = None, alpha: object = None) -> Regularized:
        kind: type[Regularized] = _AlphaAverage if isinstance(alpha, str) else cls
        if not issubclass(kind, cls):
            raise ValueError(f'alpha="auto" needs Regularized itself, and not its subclass {cls.__name__}')
        return super().__new__(kind)

    def __init__(
        self, kernel: Kernel, criterion: Criterion | Cost | str = "eb", alpha: ArrayLike | str = 1.0
    ) -> None:
        check_kernel(kernel)
        if isinstance(alpha, str) and alpha.lower() != "auto":
            raise ValueError(f'alpha must be a positive number or "auto", got {alpha!r}')
        self.kernel = kernel
        self.criterion = as_criterion(criterion)
        self._alpha = checks.as_floats("alpha", 1.0 if isinstance(alpha, str) else alpha, 0)
        self.validate()

    @property
    def alpha(self) -> Scalar | str:
        """A number, or ``"auto"``."""
        return self._alpha

    def with_alpha(self, alpha: ArrayLike | str) -> Regularized:
        """The same kernel and criterion, with another alpha."""
        return Regularized(self.kernel, self.criterion, alpha)

    def __repr__(self) -> str:
        return f"Regularized({self.kernel}, criterion={self.criterion.name!r}, alpha={self.alpha})"

    def validate(self) -> Mask:
        return checks.positive("alpha", self._alpha) & self.kernel.validate()

    @property
    def needs_rss(self) -> bool:
        return self.criterion.needs_rss

    @property
    def minimises(self) -> bool:
        return True

    @property
    def is_formula(self) -> bool:
        return False

    def in_the_limit(self, theta0: Vector) -> tuple[Estimator, Mask]:
        if not self.kernel.tuned:
            return self, np.True_
        exists = checks.require(theta0.any(), lambda: "theta0 is zero, where a tuned kernel has no limit")
        if self.criterion.limit is None:
            raise ValueError(
                f"xmse_limit needs the limit W of the criterion {self.criterion.name!r}: "
                "pass Criterion(cost, limit=...), or use xmse_finite"
            )
        return self.replace(criterion=Criterion(self.criterion.limit)), exists

    def for_compiling(self) -> Estimator:
        return self.replace(criterion=as_data(self.criterion))

    def objective(self, data: Problem, *, precise: bool = True) -> Objective:
        """What tuning minimises, for a batch of datasets."""
        return Objective(self.kernel, self.criterion.cost, self._alpha, data, precise)

    def unpack(self, order: int, eta: Eta) -> Hyper:
        return self.kernel.unpack(order, eta)

    def priors(self, order: int, eta: Eta) -> tuple[Array, Matrix]:
        """The weights and the prior covariances of the estimates that this one averages."""
        return np.ones(1), self.kernel.at(order, eta)[None]

    def shift(self, data: Problem, eta: Hyper) -> Vector:
        return evaluate(data, self.kernel.build(data.order, eta)).shift

    def limit_shift(self, limit: Problem, eta: Hyper) -> Vector:
        return self.shift(limit, eta)

    def flat_cost(self, data: Problem, eta: Eta) -> Scalar:
        objective = self.objective(data)
        return objective.cost(objective.evaluate(eta))

    def tune(self, data: Problem, *, precise: bool = True) -> Tuned:
        return take(self.tune_each(data.replace(z=data.z[None]), precise=precise), 0)

    def tune_each(self, datasets: Problem, *, precise: bool = True) -> Tuned:
        return tune(self.objective(datasets, precise=precise))

    def _average(self, function: Callable[[Matrix], Vector], order: int, eta: Eta) -> Vector:
        weights, priors = self.priors(order, eta)
        return weights @ each_row(
            namespace(priors), lambda row: function(priors[row[0]])[None], len(weights), 1
        )

    def estimate(self, data: Statistics, eta: Eta, rank: Index) -> tuple[Vector, Scalar, Index]:
        """It needs no least-squares estimate, and so no full rank."""
        fixed, fixed_data, fixed_eta = constant((self, data, eta))
        theta = fixed._average(lambda P: posterior(fixed_data, P)[0], data.order, fixed_eta)
        if is_traced(theta):
            twin = jax.lax.cond(rank == data.order, _by_shift, _by_prior, self, data, eta, theta)
            theta = borrow_derivative(theta, twin)
        return theta, np.zeros(()), flag(False, Status.OK)

    def plan(self, centre: Statistics) -> Route:
        return plan_route(self.objective(pilots(centre)))

    def solve_each(self, plan: Route, datasets: Statistics, *, precise: bool) -> Solutions:
        return plan.solve(self.objective(datasets, precise=precise))

    def shift_each(self, datasets: Statistics, eta: Eta) -> Vector:
        unit_vectors = datasets.replace(z=np.eye(datasets.order))
        return datasets.z @ self._average(
            batched(lambda P: Dense(unit_vectors, P).shift.ravel()), datasets.order, eta
        ).reshape(datasets.R.shape)

    def is_cheap(self, order: int) -> bool:
        return tunes_only_scale(self.kernel, order)

    def samples_on_host(self, order: int) -> bool:
        return self.is_cheap(order) or suits_lattice(self.kernel, order)

    def chunk_size(self, order: int) -> int:
        if suits_lattice(self.kernel, order):
            # On a GPU, one matrix for each dataset fills a quarter of a gigabyte.
            return 256 if on_cpu() else min(2**25 >> (order**2).bit_length(), 2**15)
        return super().chunk_size(order)


def _by_shift(estimator: Regularized, data: Statistics, eta: Eta, theta: Vector) -> Vector:
    """θ, with derivatives that hold however steep the kernel and slight the noise. Needs full rank."""
    return data.theta_ml + estimator.flat_shift(data, eta)


def _by_prior(estimator: Regularized, data: Statistics, eta: Eta, theta: Vector) -> Vector:
    """θ as ``P Rᵀ M⁻¹ z/σ²``, at any rank. Where that cancels, the derivative is NaN and not wrong."""
    twin = estimator._average(
        lambda P: P @ (Dense(data, P).misfit @ data.R) / data.noise_var, data.order, eta
    )
    return twin * jnp.where(
        jnp.abs(twin - theta).max() <= _TWIN_TOLERANCE * jnp.abs(theta).max(), 1.0, jnp.nan
    )


class _AlphaAverage(Regularized):
    """η has a row for each of ``LOG_ALPHAS``: the values tuned at that alpha, then its estimate's weight."""

    @property
    def alpha(self) -> str:
        return "auto"

    @property
    def minimises(self) -> bool:
        return False

    def objective(self, data: Problem, *, precise: bool = True) -> Objective:
        """Each dataset stands once for each alpha, so that they all share the search's decompositions."""
        alphas = np.repeat(np.exp(LOG_ALPHAS), len(data.z))
        copies = data.pick(np.tile(np.arange(len(data.z)), len(LOG_ALPHAS)))
        return Objective(self.kernel, self.criterion.cost, alphas, copies, precise)

    def unpack(self, order: int, eta: Eta) -> Hyper:
        weights, priors = self.priors(order, eta)
        return {"weights": weights, "priors": priors}

    def named(self, order: int, eta: Eta) -> Hyper:
        """The values of the heaviest member, and the weighted geometric mean of alpha."""
        members, weights = _split(eta)
        xp = namespace(eta)
        return self.kernel.unpack(order, members[weights.argmax()]) | {"alpha": xp.exp(weights @ LOG_ALPHAS)}

    @batched
    def priors(self, order: int, eta: Eta) -> tuple[Array, Matrix]:
        members, weights = _split(eta)
        priors = self.kernel.at(order, members)
        return weights, namespace(priors).broadcast_to(priors, (len(weights), order, order))

    @batched
    def shift(self, data: Problem, eta: Hyper) -> Vector:
        return eta["weights"] @ evaluate(data, eta["priors"]).shift

    @batched
    def tune_each(self, datasets: Problem, *, precise: bool = True) -> Tuned:
        objective = constant(self.objective(datasets, precise=precise))
        xp = objective.xp
        tuned = tune(objective)
        risks = relative_risks(objective, tuned.eta)
        weights = _weigh(_by_alpha(risks))
        # Without full rank there is no risk to estimate, and alpha stays at 1.
        unknown = ~xp.isfinite(weights).all(axis=0) | np.zeros(weights.shape, bool)
        weights = xp.where(unknown, (LOG_ALPHAS == 0)[:, None], weights)
        return Tuned(_join(tuned.eta, weights), _join(tuned.pinned, unknown), _status(tuned.status, weights))

    def follow(self, data: Problem, tuned: Tuned) -> Eta:
        if not is_traced((self, data)):
            return tuned.eta
        members, weights = _split(tuned.eta)
        pinned, unknown = _split(tuned.pinned)

        def follow_member(alpha: Scalar, eta: Eta, pinned: Array) -> Eta:
            return self.with_alpha(alpha).follow(data, Tuned(eta, pinned, tuned.status))

        members = jax.vmap(follow_member)(jnp.exp(LOG_ALPHAS), members, pinned)
        kernel, data, moving = differentiable_if(~unknown[0], (self.kernel, data, members))
        risks = jax.vmap(lambda eta: evaluate(data, kernel.at(data.order, eta)).relative_risk)(moving)
        twin = jnp.where(unknown, 0.0, _weigh(risks[:, None])[:, 0])
        return jnp.column_stack([members, borrow_derivative(weights, twin)]).ravel()

    @batched
    def solve_each(self, plan: Route, datasets: Statistics, *, precise: bool) -> Solutions:
        objective = self.objective(datasets, precise=precise)
        members = plan.solve(objective)
        weights = _weigh(_by_alpha(plan.relative_risks(objective, members)))
        shifts = (weights[..., None] * _by_alpha(members.shift)).sum(axis=0)
        return Solutions(shifts, _join(members.eta, weights), _status(members.status, weights))


def _by_alpha(rows: Array) -> Array:
    return rows.reshape(len(LOG_ALPHAS), len(rows) // len(LOG_ALPHAS), *rows.shape[1:])


def _split(eta: Eta) -> tuple[Eta, Array]:
    rows = eta.reshape(len(LOG_ALPHAS), -1)
    return rows[:, :-1], rows[:, -1]


def _join(members: Eta, weights: Array) -> Eta:
    """One η for each dataset."""
    rows = namespace(members, weights).concatenate([_by_alpha(members), weights[..., None]], axis=-1)
    return rows.swapaxes(0, 1).reshape(weights.shape[1], -1)


def _weigh(risks: Array) -> Array:
    """A softmax over the alphas, which lie along the first of two axes."""
    scores = -(risks + _PENALTIES[:, None]) / _TEMPERATURE
    odds = namespace(risks).exp(scores - constant(scores.max(axis=0, keepdims=True)))
    return odds / odds.sum(axis=0, keepdims=True)


def _status(statuses: Index, weights: Array) -> Index:
    return (
        namespace(statuses, weights).where(weights < _NEGLIGIBLE_WEIGHT, 0, _by_alpha(statuses)).max(axis=0)
    )
