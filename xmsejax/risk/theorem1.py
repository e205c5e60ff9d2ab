"""Theorem 1: a sampled MSE difference, split into four terms that add up exactly."""

from typing import NamedTuple

import numpy as np

from xmsejax._internal.arrays import Array, Matrix, Scalar, namespace
from xmsejax._internal.module import Module
from xmsejax.risk.loss import weighted


class SampledTerms(NamedTuple):
    """The first three have namesakes in ``XMSE`` (Table III)."""

    squared_bias: Scalar
    """``‖Υ_Bias‖²``, less the squared bias that least squares shows on the same draws."""
    variance: Scalar
    """``Tr Υ_Var``."""
    hpe_variance: Scalar
    """``Tr Υ_VarHPE``."""
    higher_order: Scalar
    """``Tr Υ_HOT``, which vanishes in the limit."""

    @property
    def total(self) -> Scalar:
        """Their sum, which is ``delta_mse``."""
        return self.squared_bias + self.variance + self.hpe_variance + self.higher_order


class TermSums(Module):
    """Sums over draws of least squares' error, the shift with η held at η(θ0), and the real shift."""

    vectors: Array
    products: Array
    """Their inner products under the loss."""

    @classmethod
    def zero(cls, order: int) -> TermSums:
        return cls(np.zeros((3, order)), np.zeros((3, 3)))

    @classmethod
    def of(cls, stack: Array, weight: Matrix | None) -> TermSums:
        """From the three, stacked, with the draws along the last axis."""
        xp = namespace(stack, weight)
        weighed = xp.stack([weighted(weight, part) for part in stack])
        return cls(stack.sum(axis=2), xp.einsum("akd,bkd->ab", stack, weighed))

    def terms(self, weight: Matrix | None) -> SampledTerms:
        """The terms, once the sums have been divided by the number of draws."""
        means = self.vectors @ weighted(weight, self.vectors.T)
        covariance = self.products - means
        held_bias, real_bias = (means[row, row] + 2 * means[0, row] for row in (1, 2))
        hpe_variance = 2 * (covariance[0, 2] - covariance[0, 1])
        return SampledTerms(
            held_bias, 2 * covariance[0, 1], hpe_variance, covariance[2, 2] + real_bias - held_bias
        )
