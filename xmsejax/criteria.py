"""The costs that tune a kernel, each written once on a few scalars."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jax.tree_util import Partial

from xmsejax._internal.arrays import Index, Scalar
from xmsejax._internal.functions import as_pytree, name_of, portable, unwrap
from xmsejax._internal.module import Module, static


class Terms(NamedTuple):
    """What a criterion sees, with ``Q = Φ P Φᵀ + σ² I`` and the hat matrix ``H = Φ P Φᵀ Q⁻¹``.

    A criterion's limit gets the part of each that depends on ``P`` at large N, given after the semicolon.
    """

    quadratic: Scalar
    """``Yᵀ Q⁻¹ Y``; ``θ0ᵀ P⁻¹ θ0``."""
    logdet: Scalar
    """``log det Q``; ``log det P``."""
    residual: Scalar
    """``‖Y − H Y‖²``; ``σ⁴ θ0ᵀ P⁻¹ Σ⁻¹ P⁻¹ θ0``."""
    dof: Scalar
    """``Tr H``; ``−σ² Tr(Σ⁻¹ P⁻¹)``."""
    noise_var: Scalar
    """``σ²``."""
    n_samples: Scalar
    """N; infinity."""


type Cost = Callable[[Terms, Scalar], Scalar]


class Criterion(Module):
    """A pure function ``cost(terms, alpha)`` to minimise, and its large-N limit W for ``xmse_limit``.

    ``needs_rss=False`` promises that the least-squares residual only adds a constant to the cost, which
    spares ``simulate`` from drawing it.
    """

    cost: Cost
    limit: Cost | None
    needs_rss: bool = static()

    def __init__(self, cost: Cost, limit: Cost | None = None, needs_rss: bool = True) -> None:
        self.cost = as_pytree("cost", cost)
        self.limit = None if limit is None else as_pytree("limit", limit)
        self.needs_rss = needs_rss

    @property
    def name(self) -> str:
        return name_of(self.cost)


@portable
def eb(terms: Terms, alpha: Scalar) -> Scalar:
    """Scaled empirical Bayes (8b), and in the limit (32a)."""
    return terms.quadratic + alpha * terms.logdet


@portable
def sure(terms: Terms, alpha: Scalar) -> Scalar:
    """Scaled Stein's unbiased risk estimate of the prediction error (9b), and in the limit (33a)."""
    return terms.residual + 2 * alpha * terms.noise_var * terms.dof


@portable
def gcv(terms: Terms, alpha: Scalar) -> Scalar:
    """Scaled generalized cross-validation (11b). Its limit is SURE's."""
    left = terms.n_samples - terms.dof
    return terms.residual * (1 + alpha * terms.dof * (terms.n_samples + left) / left**2)


CRITERIA = {
    "eb": Criterion(eb, limit=eb, needs_rss=False),
    "sure": Criterion(sure, limit=sure, needs_rss=False),
    "gcv": Criterion(gcv, limit=sure),
}


def as_data(criterion: Criterion) -> Criterion:
    """A built-in criterion as a number in place of code, so that one compiled program serves them all."""
    for index, known in enumerate(CRITERIA.values()):
        if unwrap(known.cost) is unwrap(criterion.cost):
            return Criterion(Partial(_built_in, np.asarray(index)))
    return criterion


def _built_in(index: Index, terms: Terms, alpha: Scalar) -> Scalar:
    return jax.lax.switch(index, [unwrap(known.cost) for known in CRITERIA.values()], terms, alpha)


def as_criterion(criterion: Criterion | Cost | str) -> Criterion:
    """A ``Criterion`` from its name, its cost function or itself."""
    if isinstance(criterion, Criterion):
        return criterion
    if callable(criterion):
        return next(
            (known for known in CRITERIA.values() if unwrap(known.cost) is criterion), Criterion(criterion)
        )
    if isinstance(criterion, str) and criterion.lower() in CRITERIA:
        return CRITERIA[criterion.lower()]
    raise ValueError(f"unknown criterion {criterion!r}: use one of {list(CRITERIA)} or a function")
