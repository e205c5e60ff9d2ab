"""The examples, tables and figures of "Excess Mean Squared Error of Empirical Bayes Estimators"."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import jax
import numpy as np
import pandas as pd

from xmsejax import generators
from xmsejax.design import Design
from xmsejax.estimators import ML, Regularized
from xmsejax.experiments import published
from xmsejax.kernels import SS
from xmsejax.metrics import acc
from xmsejax.sampling import as_key
from xmsejax.simulation import simulate
from xmsejax.xmse import xmse_finite, xmse_limit

ORDER, SAMPLES, SYSTEMS, DRAWS = 20, 50, 100, 100
# The paper's 100 draws cannot resolve one system's difference from least squares.
DRAWS_FOR_ONE_SYSTEM = 5000
TUNED = published.ESTIMATORS[1:]
TERMS = ("squared bias", "variance", "hpe variance", "higher order")
_FORMULAS = ("XMSE/N²", "apx. XMSE/N²")


def _estimator(name: str) -> Regularized:
    return Regularized(SS(decay=0.95), name)


def _sampled_rows(
    names: Sequence[str], theta0: np.ndarray, design: Design, draws: int, key: jax.Array
) -> list[dict[str, float]]:
    """What simulation says of each named estimator on one system."""
    runs = [simulate(_estimator(name), theta0, design, draws, key=key, decompose=True) for name in names]
    return [
        {name: float(getattr(run, name)) for name in ("mse", "mse_ml", "fit")}
        | {"sample ΔMSE": float(run.delta_mse)}
        | _term_columns("sample", run.terms)
        for run in runs
    ]


def _full_rows(
    names: Sequence[str], theta0: np.ndarray, design: Design, draws: int, key: jax.Array
) -> list[dict[str, float]]:
    """The same, with the FIT of least squares and both XMSE formulas."""
    rows = _sampled_rows(names, theta0, design, draws, key)
    fit_ml = float(simulate(ML(), theta0, design, draws, key=key).fit)
    for row, estimator in zip(rows, map(_estimator, names), strict=True):
        finite, limit = xmse_finite(estimator, theta0, design), xmse_limit(estimator, theta0, np.eye(ORDER))
        totals = float(limit.total / design.n_samples**2), float(finite.total)
        row |= {"fit_ml": fit_ml} | dict(zip(_FORMULAS, totals, strict=True)) | _term_columns("apx.", finite)
    return rows


def _term_columns(source: str, terms: Any) -> dict[str, float]:
    """The XMSE has no term of higher order."""
    return {f"{source} {term}": float(getattr(terms, term.replace(" ", "_"), 0.0)) for term in TERMS}


class ExcessMSEPaper:
    """Tables hold our values beside the paper's. Figures are the samples behind each box of a box plot.

    ``progress(items, description)`` may wrap each loop over systems.
    """

    def __init__(self, seed: int = 0, progress: Callable[..., Iterable] = lambda items, _: items) -> None:
        self._seed, self._progress = seed, progress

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
        rows = self._motivating
        ours = [rows["sample ΔMSE"]]
        for name in _FORMULAS:
            ours += [rows[name], acc(rows[name], rows["sample ΔMSE"])]
        return _beside(published.TABLE_1, ours)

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
        theta0, design = self._motivating_problem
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
    def _motivating_problem(self) -> tuple[np.ndarray, Design]:
        """The authors' system is not published. This is the one of Table II's that behaves most like it."""
        problems = self._positive_problems
        title, key = "Looking for a motivating example", self._key(4)
        rows = self._evaluate(title, problems, DRAWS_FOR_ONE_SYSTEM, key, rows_of=_sampled_rows)
        excess = (rows.mse / rows.mse_ml - 1).unstack(sort=False)
        wanted = np.array(published.MOTIVATING_MSE[1:]) / published.MOTIVATING_MSE[0] - 1
        chosen = np.square(excess / wanted - 1).sum(axis=1).idxmin()
        return problems.theta0[chosen], Design.fir(problems.u[chosen], ORDER)

    @cached_property
    def _motivating(self) -> pd.DataFrame:
        return pd.DataFrame(_full_rows(TUNED, *self._motivating_problem, DRAWS_FOR_ONE_SYSTEM, self._key(3)))

    def _evaluate(
        self,
        title: str,
        problems: generators.Problems,
        draws: int,
        key: jax.Array,
        names: Sequence[str] = TUNED,
        rows_of: Callable[..., list[dict[str, float]]] = _full_rows,
    ) -> pd.DataFrame:
        rows: dict[tuple[int, str], dict[str, float]] = {}
        for index in self._progress(range(len(problems.u)), title):
            problem = problems.theta0[index], Design.fir(problems.u[index], ORDER)
            found = rows_of(names, *problem, draws, jax.random.fold_in(key, index))
            rows |= {(index, name): row for name, row in zip(names, found, strict=True)}
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis(["system", "estimator"])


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


def _means(paper: dict[str, Any], rows: pd.DataFrame) -> pd.DataFrame:
    fit, mse = _by_estimator(rows, "fit"), _by_estimator(rows, "mse")
    worse = mse.gt(mse.ML, axis=0)
    return _beside(
        paper, [fit.mean(), mse.mean(), worse.sum()], [fit.sem(), mse.sem(), worse.sem() * len(worse)]
    )


def _beside(paper: dict[str, Any], ours: Sequence[Any], errors: Sequence[Any] = ()) -> pd.DataFrame:
    """A row for each quantity and estimator."""
    names = published.ESTIMATORS[-len(ours[0]) :]
    columns = {"ours": ours, "std_error": errors, "paper": list(paper.values())}
    index = pd.MultiIndex.from_product([paper, names], names=["quantity", "estimator"])
    return pd.DataFrame({name: np.ravel(values) for name, values in columns.items() if values}, index=index)
