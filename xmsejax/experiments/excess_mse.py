"""The examples, tables and figures of "Excess Mean Squared Error of Empirical Bayes Estimators"."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import jax
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from xmsejax import generators
from xmsejax.design import Design
from xmsejax.estimators import ML, Regularized
from xmsejax.experiments import published
from xmsejax.kernels import SS
from xmsejax.risk.metrics import acc
from xmsejax.risk.sampling import as_key
from xmsejax.risk.simulation import simulate
from xmsejax.risk.xmse import xmse_finite, xmse_limit

ORDER = 20
SAMPLES = 50
SYSTEMS = 100
DRAWS = 100
# The paper's 100 draws cannot resolve one system's difference from least squares.
DRAWS_FOR_ONE_SYSTEM = 5000
TUNED = published.ESTIMATORS[1:]
TERMS = ("squared bias", "variance", "hpe variance", "higher order")
_FORMULAS = ("XMSE/N²", "apx. XMSE/N²")


def _estimator(name: str) -> Regularized:
    return Regularized(SS(decay=0.95), name)


def _rows(
    names: Sequence[str], theta0: np.ndarray, design: Design, draws: int, key: jax.Array
) -> list[dict[str, float]]:
    """What simulation and both XMSE formulas say of each named estimator on one system."""
    fit_ml = float(simulate(ML(), theta0, design, draws, key=key).fit)
    rows = []
    for name in names:
        run = simulate(_estimator(name), theta0, design, draws, key=key, decompose=True)
        rows.append(
            {column: float(getattr(run, column)) for column in ("mse", "mse_ml", "fit")}
            | {"fit_ml": fit_ml, "sample ΔMSE": float(run.delta_mse)}
            | _term_columns("sample", run.terms)
            | _formula_columns(name, theta0, design)
        )
    return rows


def _formula_columns(name: str, theta0: np.ndarray, design: Design) -> dict[str, float]:
    """What the two XMSE formulas say of one estimator on one system."""
    finite = xmse_finite(_estimator(name), theta0, design)
    limit = xmse_limit(_estimator(name), theta0, np.eye(ORDER))
    totals = float(limit.total / design.n_samples**2), float(finite.total)
    return dict(zip(_FORMULAS, totals, strict=True)) | _term_columns("apx.", finite)


def _term_columns(source: str, terms: object) -> dict[str, float]:
    """The XMSE has no term of higher order."""
    return {f"{source} {term}": float(getattr(terms, term.replace(" ", "_"), 0.0)) for term in TERMS}


@dataclass(frozen=True)
class Substitute:
    """The system that stands in for the authors' motivating one. It prints as how it was chosen."""

    theta0: np.ndarray
    design: Design
    candidates: int
    """How many of Table II's systems have every sign of Table I."""

    def __str__(self) -> str:
        return (
            f"The authors' system is not published. Of Table II's {SYSTEMS} systems, {self.candidates} have "
            "all the signs of Table I. This is the one whose differences from least squares, sampled and by "
            "both formulas, come nearest to the paper's. It was chosen on other draws than these, and any "
            "agreement with the paper comes from that choice."
        )


class ExcessMSEPaper:
    """Tables hold our values beside the paper's. Figures are the samples behind each box of a box plot.

    ``progress(items, description)`` may wrap each loop over systems.
    """

    def __init__(self, seed: int = 0, progress: Callable[..., Iterable] = lambda items, _: items) -> None:
        self._seed = seed
        self._progress = progress

    def motivating_example(self) -> pd.DataFrame:
        """Sample MSE on a system where least squares beats all three tuned estimators."""
        rows = self._motivating
        return _beside({"sample MSE": published.MOTIVATING_MSE}, [[rows.mse_ml.iloc[0], *rows.mse]])

    def example_1(self) -> pd.DataFrame:
        """Tuning can lower the XMSE. The paper's value comes from (A.12) with its denominator unsquared."""
        result = xmse_limit(Regularized(SS(decay=0.5), "sure"), [2.53, 1.0], np.diag([10.0, 500.0]))
        ours = {"ours": float(result.hpe_variance), "paper": published.EXAMPLE_1}
        return pd.DataFrame(ours, index=["Tr XVarHPE for SURE"])

    def example_2(self) -> pd.DataFrame:
        """Median accuracy of the two XMSE formulas on 20 random systems, as N grows."""
        rows = self._growing
        scores = {name: np.asarray(acc(rows[name], rows["sample ΔMSE"])) for name in _FORMULAS}
        frame = pd.DataFrame(scores, index=rows.index).groupby(["estimator", "N"], sort=False).median()
        return frame.add_prefix("acc of ")

    def table_1(self) -> pd.DataFrame:
        """The motivating example: the sampled difference against both XMSE formulas."""
        return _table_1(self._motivating)

    def table_2(self) -> pd.DataFrame:
        """Means over 100 systems with positive XMSE for EB."""
        return _means(published.TABLE_2, self._positive)

    def table_3(self) -> pd.DataFrame:
        """Theorem 1's terms beside their counterparts in the XMSE, averaged over the systems of Table II."""
        return _terms(self._positive).mean().unstack(["estimator", "source"], sort=False)

    def table_4(self) -> pd.DataFrame:
        """The motivating example, term by term. The paper's rows include ‖mean θ_ML − θ0‖²; ours do not."""
        return _beside(published.TABLE_4, [self._motivating[name] for name in published.TABLE_4])

    def table_5(self) -> pd.DataFrame:
        """Means over 100 systems drawn from the kernel."""
        return _means(published.TABLE_5, self._aligned)

    def figure_1(self) -> pd.DataFrame:
        """Squared error in the motivating example."""
        theta0 = self.substitute.theta0
        design = self.substitute.design
        estimators = {"ML": ML()} | {name: _estimator(name) for name in TUNED}
        runs = {
            name: simulate(estimator, theta0, design, DRAWS_FOR_ONE_SYSTEM, key=self._key(3), keep=True)
            for name, estimator in estimators.items()
        }
        return pd.DataFrame(
            {name: np.square(np.asarray(r.theta) - theta0).sum(1) for name, r in runs.items()}
        )

    def figure_2(self) -> pd.DataFrame:
        """The sampled difference and both XMSE formulas on 20 random systems, as N grows."""
        rows = self._growing[["sample ΔMSE", *_FORMULAS]].rename_axis(columns="source")
        return rows.stack().unstack(["estimator", "N", "source"], sort=False)

    def figure_3(self) -> pd.DataFrame:
        """Average FIT on systems with positive XMSE for EB."""
        return _by_estimator(self._positive, "fit")

    def figure_4(self) -> pd.DataFrame:
        """The terms of the MSE difference on systems with positive XMSE for EB."""
        return _terms(self._positive)

    def figure_5(self) -> pd.DataFrame:
        """Average FIT on systems drawn from the kernel."""
        return _by_estimator(self._aligned, "fit")

    def figure_6(self) -> pd.DataFrame:
        """The terms of the MSE difference on systems drawn from the kernel."""
        return _terms(self._aligned)

    def _key(self, stream: int) -> jax.Array:
        return jax.random.fold_in(as_key(self._seed), stream)

    @cached_property
    def _positive_problems(self) -> generators.Problems:
        return generators.problems("positive", SYSTEMS, ORDER, SAMPLES, [self._seed, 0])

    @cached_property
    def _positive(self) -> pd.DataFrame:
        return self._evaluate("Systems with positive XMSE", self._positive_problems, DRAWS, self._key(0))

    @cached_property
    def _aligned(self) -> pd.DataFrame:
        problems = generators.problems("kernel", SYSTEMS, ORDER, SAMPLES, [self._seed, 1])
        return self._evaluate("Systems drawn from the kernel", problems, DRAWS, self._key(1))

    @cached_property
    def _growing(self) -> pd.DataFrame:
        systems, u = generators.problems("random", 20, ORDER, 200, [self._seed, 2])
        frames = {}
        for samples in (50, 100, 150, 200):
            problems = generators.Problems(generators.scale_to_snr(systems, u[:, :samples]), u[:, :samples])
            frames[samples] = self._evaluate(
                f"Random systems, N = {samples}", problems, DRAWS_FOR_ONE_SYSTEM, self._key(2), TUNED[:2]
            )
        return pd.concat(frames, names=["N"])

    @cached_property
    def substitute(self) -> Substitute:
        """The system of the motivating example, of Tables I and IV and of Figure 1."""
        problems = self._positive_problems
        rows = self._evaluate(
            "Looking for a motivating example", problems, DRAWS_FOR_ONE_SYSTEM, self._key(4)
        )
        distances = {}
        for index, system in rows.groupby("system"):
            table = _table_1(system)
            ratios = table.ours / table.paper
            if (ratios > 0).all():
                # Each difference counts as a share of the MSE of least squares.
                shares = (
                    ratios.loc[["sample ΔMSE", *_FORMULAS]]
                    * published.MOTIVATING_MSE[0]
                    / system.mse_ml.iloc[0]
                )
                distances[index] = np.square(shares - 1).sum()
        chosen = min(distances, key=distances.__getitem__)
        return Substitute(problems.theta0[chosen], Design.fir(problems.u[chosen], ORDER), len(distances))

    @cached_property
    def _motivating(self) -> pd.DataFrame:
        system = self.substitute
        return pd.DataFrame(_rows(TUNED, system.theta0, system.design, DRAWS_FOR_ONE_SYSTEM, self._key(3)))

    def _evaluate(
        self,
        title: str,
        problems: generators.Problems,
        draws: int,
        key: jax.Array,
        names: Sequence[str] = TUNED,
    ) -> pd.DataFrame:
        rows: dict[tuple[int, str], dict[str, float]] = {}
        for index in self._progress(range(len(problems.u)), title):
            problem = problems.theta0[index], Design.fir(problems.u[index], ORDER)
            found = _rows(names, *problem, draws, jax.random.fold_in(key, index))
            rows |= {(index, name): row for name, row in zip(names, found, strict=True)}
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis(["system", "estimator"])


def _table_1(rows: pd.DataFrame) -> pd.DataFrame:
    ours = [rows["sample ΔMSE"]]
    for name in _FORMULAS:
        ours += [rows[name], acc(rows[name], rows["sample ΔMSE"])]
    return _beside(published.TABLE_1, ours)


def _by_estimator(rows: pd.DataFrame, column: str) -> pd.DataFrame:
    frame = rows[column].unstack(sort=False)
    frame.insert(0, "ML", rows[f"{column}_ml"].groupby("system").first())
    return frame


def _terms(rows: pd.DataFrame) -> pd.DataFrame:
    columns = {
        (name, term, source): rows[f"{source} {term}"].xs(name, level="estimator")
        for name in TUNED
        for term in TERMS
        for source in ("sample", "apx.")
    }
    return pd.DataFrame(columns).rename_axis(columns=["estimator", "term", "source"])


def _means(paper: Mapping[str, Sequence[float]], rows: pd.DataFrame) -> pd.DataFrame:
    fit = _by_estimator(rows, "fit")
    mse = _by_estimator(rows, "mse")
    worse = mse.gt(mse.ML, axis=0)
    return _beside(
        paper, [fit.mean(), mse.mean(), worse.sum()], [fit.sem(), mse.sem(), worse.sem() * len(worse)]
    )


def _beside(
    paper: Mapping[str, Sequence[float]], ours: Sequence[ArrayLike], errors: Sequence[ArrayLike] = ()
) -> pd.DataFrame:
    """A row for each quantity and estimator."""
    names = published.ESTIMATORS[-np.size(ours[0]) :]
    columns = {"ours": ours, "std_error": errors, "paper": list(paper.values())}
    index = pd.MultiIndex.from_product([paper, names], names=["quantity", "estimator"])
    return pd.DataFrame(
        {name: np.array(values).ravel() for name, values in columns.items() if values}, index=index
    )
