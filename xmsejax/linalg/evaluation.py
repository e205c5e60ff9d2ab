"""The interface between linear algebra and the criteria."""

from xmsejax._internal.arrays import Scalar
from xmsejax.criteria import Terms

# A problem's condition is the factor by which it amplifies rounding errors. The search avoids points past
# the first limit, and a result past the second is ILL_CONDITIONED.
UNUSABLE_CONDITION = 1e12
DOUBTFUL_CONDITION = 1e11


class Evaluation:
    """A criterion's terms for a batch of prior covariances and datasets, with the datasets on the last axis.

    A subclass supplies the attributes of ``Terms``. It computes each on first use, so that a built-in
    criterion pays only for those that it reads.
    """

    @property
    def quadratic(self) -> Scalar:
        raise NotImplementedError

    @property
    def logdet(self) -> Scalar:
        raise NotImplementedError

    @property
    def residual(self) -> Scalar:
        raise NotImplementedError

    @property
    def dof(self) -> Scalar:
        raise NotImplementedError

    @property
    def condition(self) -> Scalar:
        """The factor by which the terms amplify rounding errors."""
        raise NotImplementedError

    noise_var: Scalar
    n_samples: Scalar

    @property
    def terms(self) -> Terms:
        return Terms(self.quadratic, self.logdet, self.residual, self.dof, self.noise_var, self.n_samples)
