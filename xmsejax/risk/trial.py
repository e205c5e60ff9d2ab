"""An estimator put to the test on a known system: what ``simulate`` and ``delta_mse`` both sample.

A dataset is drawn as its sufficient statistics: n + 1 numbers in place of N. Noise, errors and shifts have
the draws along their last axis, where the CPU's vector units want them.
"""

import jax
lazy from numpy.typing import ArrayLike

from xmsejax._internal import checks
from xmsejax._internal.arrays import Array, Index, Mask, Matrix, Scalar, Vector, namespace
from xmsejax._internal.module import Module, static
from xmsejax.design import Design, check_system
from xmsejax.estimators.base import Estimator, check_estimator
from xmsejax.linalg.problems import Statistics
from xmsejax.linalg.rays import column_sum
from xmsejax.linalg.reduction import estimated_noise_var
from xmsejax.risk.loss import check_weight, weighted
from xmsejax.risk.sampling import Key, as_key
from xmsejax.status import Status, flag, worst


class Trial(Module):
    estimator: Estimator
    theta0: Vector
    design: Design
    weight: Matrix | None
    key: jax.Array
    valid: Mask
    estimate_noise: bool = static()

    @classmethod
    def checked(
        cls,
        estimator: Estimator,
        theta0: ArrayLike,
        design: Design,
        weight: ArrayLike | None,
        key: Key,
        estimate_noise: bool,
    ) -> Trial:
        theta, valid = check_system(theta0, design, "a comparison with least squares")
        loss, valid_weight = check_weight(weight, design.order)
        valid &= valid_weight & check_estimator(estimator)
        if estimate_noise:
            rows = namespace(design).asarray(design.n_samples)
            valid &= checks.require(
                rows > design.order, lambda: "estimate_noise needs more samples than parameters"
            )
        return cls(estimator, theta, design, loss, as_key(key), valid, bool(estimate_noise))

    @property
    def is_sound(self) -> Mask:
        return self.valid & (namespace(self.design).asarray(self.design.status) == Status.OK.value)

    @property
    def needs_rss(self) -> bool:
        return self.estimate_noise or self.estimator.needs_rss

    @property
    def centre(self) -> Statistics:
        """The dataset without noise."""
        return self.design.noise_free(self.theta0)

    @property
    def error_root(self) -> Matrix:
        """The matrix that turns standard normal draws into errors of least squares."""
        centre = self.centre
        return centre.noise_var**0.5 * centre.R_inverse

    def datasets(self, normal: Array, chi_square: Scalar) -> Statistics:
        """What the estimator sees, given the noise at unit variance."""
        centre = self.centre
        z = centre.z[:, None] + centre.noise_var**0.5 * normal
        data = centre.replace(z=z.T, rss=centre.noise_var * chi_square if self.needs_rss else centre.rss)
        if not self.estimate_noise:
            return data
        mean_square = (column_sum(z * z) + data.rss) / data.n_samples
        return data.replace(noise_var=estimated_noise_var(data.rss, data.n_samples - data.order, mean_square))

    def excess(self, shifts: Array, errors: Array) -> Scalar:
        """Each draw's loss above that of least squares, whose errors are ``errors``."""
        return column_sum(weighted(self.weight, shifts) * (shifts + 2 * errors))

    def status(self, tuning: Index, excess: Scalar) -> Index:
        """Each draw's status."""
        broken = flag(~namespace(excess).isfinite(excess), Status.ILL_CONDITIONED)
        return worst(tuning, broken, self.design.status, flag(~self.valid, Status.INVALID_INPUT))
