"""What an estimator is, and the settings of the kernel-based one."""

from typing import Any

import numpy as np

from xmsejax._internal import checks
from xmsejax._pytree import Pytree
from xmsejax.criteria import Criterion, as_criterion
from xmsejax.kernels.base import Kernel, check_kernel


class Estimator(Pytree):
    """A rule that turns data into an estimate of θ."""

    def validate(self) -> checks.Numbers:
        """Raise for a concrete setting out of range; return whether the traced ones are in range."""
        return np.True_


class Regularized(Estimator):
    """``θ = (ΦᵀΦ + σ² P⁻¹)⁻¹ ΦᵀY``, with the free hyper-parameters of ``P`` at the criterion's minimum.

    ``criterion`` is ``"eb"``, ``"sure"``, ``"gcv"``, a function ``cost(terms, alpha)`` or a ``Criterion``.
    ``alpha`` weights its penalty on complexity: 1 is the classical choice, and less regularizes less.
    ``"auto"`` averages the estimates at five alphas, weighted by their risks as estimated from the data.
    """

    _static = ("criterion", "auto")
    kernel: Kernel
    criterion: Criterion
    auto: bool
    _alpha: checks.Numbers

    def __init__(self, kernel: Kernel, criterion: Any = "eb", alpha: Any = 1.0) -> None:
        check_kernel(kernel)
        if (auto := isinstance(alpha, str)) and alpha.lower() != "auto":
            raise ValueError(f'alpha must be a positive number or "auto", got {alpha!r}')
        number = checks.as_floats("alpha", 1.0 if auto else alpha, 0)
        self._set(kernel=kernel, criterion=as_criterion(criterion), auto=auto, _alpha=number)
        self.validate()

    @property
    def alpha(self) -> Any:
        """A number, or ``"auto"``."""
        return "auto" if self.auto else self._alpha

    def with_alpha(self, alpha: Any) -> Regularized:
        """The same kernel and criterion, with another alpha."""
        return Regularized(self.kernel, self.criterion, alpha)

    def validate(self) -> checks.Numbers:
        return checks.positive("alpha", self._alpha) & self.kernel.validate()

    def __repr__(self) -> str:
        return f"Regularized({self.kernel}, criterion={self.criterion.name!r}, alpha={self.alpha})"


def check_estimator(estimator: Any) -> checks.Numbers:
    if not isinstance(estimator, Estimator):
        raise ValueError(f"estimator must be one such as ML() or Regularized(kernel), got {estimator!r:.60}")
    return estimator.validate()
