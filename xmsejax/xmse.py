"""The excess MSE of an estimator over least squares, in the limit and at a finite sample size."""

from typing import Any

import jax
import jax.numpy as jnp

from xmsejax._internal import checks
from xmsejax._internal.autodiff import differentiable_if
from xmsejax._internal.display import Scalars
from xmsejax._pytree import record
from xmsejax._traces import stored_jit
from xmsejax.criteria import Criterion
from xmsejax.design import Design, check_limit, check_system, ml_covariance
from xmsejax.estimators.kinds import Estimator, Regularized, check_estimator
from xmsejax.estimators.problems import Limit, Problem, ml_estimate
from xmsejax.estimators.regularizers import as_shrinker
from xmsejax.estimators.scale_search import Tuned
from xmsejax.estimators.shrinker import Shrinker
from xmsejax.kernels.base import Hyper
from xmsejax.loss import check_weight, weighted
from xmsejax.sampling import noise_free
from xmsejax.solver.implicit import sensitivity, sensitivity_error
from xmsejax.status import HasStatus, Status, blank_if_failed, flag, is_converged, worst


@record
class XMSE(HasStatus, Scalars):
    """An estimator ``θ_ML + g(θ_ML, η)`` against least squares. A negative ``total`` favours it.

    The rows of ``A``, ``B`` and ``D`` follow ``kernel.tuned``, in the units of ``hyper``. ``A`` and ``B``
    are empty unless η minimises one cost. A weight ``W`` on the loss enters the numbers, not the matrices.
    """

    _shown = ("total", "squared_bias", "variance", "hpe_variance", "dropped", "hyper")

    xbias: jax.Array
    """XBias, the shift ``g``."""
    xvar: jax.Array
    """XVar, ``∂g V`` plus its transpose."""
    xvar_hpe: jax.Array
    """XVarHPE, ``g_η D V`` plus its transpose."""
    A: jax.Array
    """The Hessian of the cost in η."""
    B: jax.Array
    """The cost's mixed derivative in η and θ."""
    D: jax.Array
    """``dη/dθ = −A⁻¹B``, with a zero row for a hyper-parameter on a bound."""
    squared_bias: jax.Array
    """``‖XBias‖²``: what shrinking costs."""
    variance: jax.Array
    """``Tr XVar``: the variance that shrinking saves, as a negative number."""
    hpe_variance: jax.Array
    """``Tr XVarHPE``: what estimating the hyper-parameters costs."""
    dropped: jax.Array
    """``Tr(J V Jᵀ)`` with ``J = ∂g + g_η D``, which the paper drops from the total. Its limit is zero."""
    hyper: Hyper
    status: jax.Array

    @property
    def total(self) -> jax.Array:
        """The sum of the three components."""
        return self.squared_bias + self.variance + self.hpe_variance


def xmse_limit(
    estimator: Estimator, theta0: Any, Sigma: Any, noise_var: Any = 1.0, *, weight: Any = None
) -> XMSE:
    """The XMSE (20): the limit of ``N² (MSE − MSE_ML)`` when ``ΦᵀΦ/N`` tends to ``Sigma``.

    ``weight`` is a matrix ``W`` that makes the loss ``(θ − θ0)ᵀ W (θ − θ0)``.

    >>> import numpy as np
    >>> import xmsejax as xj
    >>> ridge = xj.Regularized(xj.kernels.Ridge())
    >>> print(f"{xj.xmse_limit(ridge, [1.0] * 5, np.eye(5)).total:.3f}")
    -1.000
    """
    theta0, Sigma, valid = check_limit(theta0, Sigma)
    noise_var = checks.as_floats("noise_var", noise_var, 0)
    weight, valid_weight = check_weight(weight, len(theta0))
    valid &= valid_weight & check_estimator(estimator) & checks.positive("noise_var", noise_var)
    if isinstance(estimator, Regularized):
        if estimator.kernel.tuned:
            valid &= checks.require(theta0.any(), lambda: "theta0 is zero, where a tuned kernel has no limit")
            if estimator.criterion.limit is None:
                raise ValueError(
                    f"xmse_limit needs the limit W of the criterion {estimator.criterion.name!r}: "
                    "pass Criterion(cost, limit=...), or use xmse_finite"
                )
        limit = estimator.criterion.limit or estimator.criterion.cost
        estimator = Regularized(estimator.kernel, Criterion(limit), estimator.alpha)
    return _limit(estimator, theta0, Sigma, noise_var, weight, valid)


def xmse_finite(estimator: Estimator, theta0: Any, design: Design, *, weight: Any = None) -> XMSE:
    """The paper's approximate XMSE over N²: its first-order account of ``MSE − MSE_ML`` for this design.

    It explains a difference but can miss its size by far; ``delta_mse`` measures it.
    """
    theta0, valid = check_system(theta0, design, "the XMSE")
    weight, valid_weight = check_weight(weight, design.order)
    return _finite(estimator, theta0, design, weight, valid & valid_weight & check_estimator(estimator))


@stored_jit
def _limit(
    estimator: Estimator,
    theta0: jax.Array,
    Sigma: jax.Array,
    noise_var: jax.Array,
    weight: Any,
    valid: jax.Array,
) -> XMSE:
    R = jnp.linalg.cholesky(jnp.where(valid, Sigma, jnp.eye(len(Sigma)))).T
    return _tune_and_decompose(
        estimator, Limit(R, theta0, noise_var), weight, flag(~valid, Status.INVALID_INPUT)
    )


@stored_jit
def _finite(estimator: Estimator, theta0: jax.Array, design: Design, weight: Any, valid: jax.Array) -> XMSE:
    status = worst(design.status, flag(~valid, Status.INVALID_INPUT))
    return _tune_and_decompose(estimator, noise_free(theta0, design), weight, status)


def _tune_and_decompose(estimator: Estimator, problem: Problem, weight: Any, status: jax.Array) -> XMSE:
    shrinker = as_shrinker(estimator)
    tuned = shrinker.tune(problem)
    return blank_if_failed(
        decompose(shrinker, problem, tuned._replace(status=worst(status, tuned.status)), weight)
    )


def decompose(shrinker: Shrinker, problem: Problem, tuned: Tuned, weight: Any = None) -> XMSE:
    """The XMSE at the problem's least-squares estimate. For observed data this is Stein's estimate."""
    status = tuned.status
    if shrinker.runs_user_code:
        smooth = _is_smooth(*jax.lax.stop_gradient((shrinker, problem, tuned)))
        status = worst(status, flag(~smooth, Status.NOT_DIFFERENTIABLE))
    shrinker, problem, weight = differentiable_if(is_converged(status), (shrinker, problem, weight))
    order, vector = len(problem.R), shrinker.follow(problem, tuned)
    origin, V = jnp.zeros(order), ml_covariance(problem)

    def shift(vector: jax.Array, step: jax.Array) -> jax.Array:
        return shrinker.expansion(problem.moved(step), vector)

    A, B, D = _sensitivities(shrinker, problem, tuned, vector)
    if len(A) > 1:
        status = worst(status, flag(sensitivity_error(A, tuned.pinned) > 1e-3, Status.ILL_CONDITIONED))
    bias, direct = shift(vector, origin), jax.jacfwd(shift, 1)(vector, origin)
    indirect = jax.jacfwd(shift, 0)(vector, origin) @ D if vector.size else jnp.zeros_like(V)
    xvar, xvar_hpe = (part @ V + V @ part.T for part in (direct, indirect))
    J = jnp.zeros_like(V) if isinstance(problem, Limit) else direct + indirect
    traces = [jnp.trace(weighted(weight, matrix)) for matrix in (xvar, xvar_hpe, J @ V @ J.T)]
    numbers = jnp.stack([bias @ weighted(weight, bias), *traces])
    status = worst(status, flag(~jnp.isfinite(numbers).all(), Status.ILL_CONDITIONED))
    return XMSE(bias, xvar, xvar_hpe, A, B, D, *numbers, shrinker.named(order, vector), status)  # type: ignore[call-arg]


def _sensitivities(
    shrinker: Shrinker, problem: Problem, tuned: Tuned, vector: jax.Array
) -> tuple[jax.Array, ...]:
    """A, B and D."""
    origin = jnp.zeros(len(problem.R))
    A, B = jnp.zeros((0, 0)), jnp.zeros((0, len(origin)))
    if not vector.size:
        return A, B, B
    if not shrinker.minimises:
        return A, B, jax.jacrev(lambda step: shrinker.follow(problem.moved(step), tuned))(origin)
    gradients = jax.grad(lambda vector, step: shrinker.cost(problem.moved(step), vector), (0, 1))
    A, B_transposed = jax.jacfwd(gradients)(vector, origin)
    return A, B_transposed.T, sensitivity(A, B_transposed.T, tuned.pinned)


def _is_smooth(shrinker: Shrinker, problem: Problem, tuned: Tuned) -> jax.Array:
    """Whether the shift's derivative accounts for its change across a tiny step. Autodiff hides a kink."""
    size = abs(ml_estimate(problem)).max()
    size = jnp.where(size > 0, size, jnp.sqrt(ml_covariance(problem).max()))
    step = 1e-7 * size * jnp.linspace(1, 2, len(problem.R))

    def along(distance: jax.Array) -> jax.Array:
        return shrinker.expansion(problem.moved(distance * step), tuned.vector)

    (before, here, after), slopes = jax.vmap(lambda x: jax.jvp(along, (x,), (1.0,)))(jnp.array([-1.0, 0, 1]))
    surprise = after - before - slopes[0] - slopes[2]
    return abs(surprise).max() <= 1e-2 * abs(slopes).max() + 1e-9 * abs(here).max()
