"""A scikit-learn regressor for any linear regression. It needs the extra ``sklearn``."""

from typing import Any, Self

import numpy as np

from xmsejax._internal import checks
from xmsejax._internal.extras import require
from xmsejax.design import check_regressors
from xmsejax.estimators import Regularized
from xmsejax.identification.solution import solve_triangle
from xmsejax.kernels import Kernel, Ridge
from xmsejax.status import Status

require("sklearn", "sklearn")

from sklearn.base import BaseEstimator, RegressorMixin  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402


class RegularizedRegressor(RegressorMixin, BaseEstimator):
    """``estimate`` with ``Regularized(kernel, criterion, alpha)``. By default the kernel is ``Ridge()``.

    The intercept is not regularized. Without ``noise_var``, that comes from the residuals of least squares,
    or from the marginal likelihood where there are about as many features as samples, or more. Only a new
    number of features compiles, so cross-validation is quick.

    After ``fit`` it has ``coef_``, ``intercept_``, ``hyper_``, ``noise_var_``, ``status_`` and ``sigma_``,
    the posterior covariance of ``coef_`` under the tuned kernel.
    """

    def __init__(
        self,
        kernel: Kernel | None = None,
        criterion: Any = "eb",
        alpha: Any = 1.0,
        *,
        noise_var: float | None = None,
        fit_intercept: bool = True,
    ) -> None:
        self.kernel = kernel
        self.criterion = criterion
        self.alpha = alpha
        self.noise_var = noise_var
        self.fit_intercept = fit_intercept

    def fit(self, X: Any, y: Any) -> Self:
        """Tune the kernel and estimate the coefficients."""
        estimator = Regularized(Ridge() if self.kernel is None else self.kernel, self.criterion, self.alpha)
        if self.noise_var is not None:
            checks.positive("noise_var", checks.as_floats("noise_var", self.noise_var, 0))
        X, y = validate_data(
            self, X, y, dtype=float, y_numeric=True, ensure_min_samples=1 + self.fit_intercept
        )
        check_regressors(X)
        columns = np.c_[X, y]
        means = columns.mean(axis=0) * self.fit_intercept
        triangle = np.linalg.qr(columns - means, mode="r")
        triangle = np.pad(triangle, ((0, len(means) - len(triangle)), (0, 0)))
        solution = solve_triangle(estimator, triangle, len(X) - self.fit_intercept, self.noise_var)
        self.coef_, self.sigma_ = solution.theta.copy(), solution.covariance.copy()
        self.intercept_ = float(means[-1] - means[:-1] @ self.coef_)
        self.hyper_, self.noise_var_ = solution.hyper, float(solution.estimate.noise_var)
        self.status_ = Status(int(solution.estimate.status))
        return self

    def predict(self, X: Any) -> np.ndarray:
        """``X @ coef_ + intercept_``."""
        check_is_fitted(self)
        return validate_data(self, X, dtype=float, reset=False) @ self.coef_ + self.intercept_
