"""An estimator put to the test on a known system: what ``simulate`` and ``delta_mse`` both sample."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from xmsejax._internal import checks
from xmsejax._pytree import record
from xmsejax.design import Design, check_system
from xmsejax.estimators.kinds import Estimator, Regularized, check_estimator
from xmsejax.estimators.problems import Statistics
from xmsejax.estimators.rays import column_sum
from xmsejax.loss import check_weight, weighted
from xmsejax.sampling import as_key, datasets
from xmsejax.status import Status, flag, worst


@record
class Trial:
    estimator: Estimator
    theta0: jax.Array
    design: Design
    weight: jax.Array | None
    key: jax.Array
    valid: jax.Array
    estimate_noise: bool = dataclasses.field(metadata={"static": True})

    @classmethod
    def checked(
        cls, estimator: Estimator, theta0: Any, design: Design, weight: Any, key: Any, estimate_noise: bool
    ) -> Trial:
        theta0, valid = check_system(theta0, design, "a comparison with least squares")
        weight, valid_weight = check_weight(weight, design.order)
        valid &= valid_weight & check_estimator(estimator)
        if estimate_noise:
            rows = design.n_samples if checks.is_traced(design.n_samples) else np.asarray(design.n_samples)
            valid &= checks.require(
                rows > design.order, lambda: "estimate_noise needs more samples than parameters"
            )
        return cls(estimator, theta0, design, weight, as_key(key), valid, bool(estimate_noise))

    @property
    def is_sound(self) -> jax.Array:
        return self.valid & (self.design.status == Status.OK.value)

    @property
    def needs_rss(self) -> bool:
        """Whether the estimator looks at the residual of least squares."""
        estimator = self.estimator
        return self.estimate_noise or (isinstance(estimator, Regularized) and estimator.criterion.needs_rss)

    def datasets(self, noise: jax.Array, rss: jax.Array) -> Statistics:
        rss = rss if self.needs_rss else self.design.mean_rss
        return datasets(self.theta0, self.design, noise, rss, self.estimate_noise)

    def excess(self, shifts: jax.Array, errors: jax.Array) -> jax.Array:
        """Each draw's loss above that of least squares, whose errors are ``errors``."""
        return column_sum(weighted(self.weight, shifts) * (shifts + 2 * errors))

    def status(self, tuning: jax.Array, excess: jax.Array) -> jax.Array:
        """Each draw's status."""
        broken = flag(~jnp.isfinite(excess), Status.ILL_CONDITIONED)
        return worst(tuning, broken, self.design.status, flag(~self.valid, Status.INVALID_INPUT))
