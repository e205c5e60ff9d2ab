"""Several estimators against least squares on one known system: who wins, by how much, and why."""

import html
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import jax
lazy import pandas as pd
lazy from numpy.typing import ArrayLike

from xmsejax._internal import checks
from xmsejax._internal.host import uncompiled
from xmsejax._internal.parallel import on_every_core
from xmsejax._internal.progress import progress
from xmsejax.design import Design
from xmsejax.estimators import Estimator
from xmsejax.risk.delta import delta_mse
from xmsejax.risk.xmse import xmse_finite
from xmsejax.status import Status

LEAST_SQUARES = "least squares"
COMPONENTS = ("squared_bias", "variance", "hpe_variance")
_OUTCOMES = {1: "beats", -1: "loses to", 0: "is undecided against"}


@dataclass(frozen=True)
class Comparison:
    """One row for least squares, then one for each estimator. It shows as a table, notes and a verdict."""

    rows: list[dict[str, Any]]
    """From ``delta_mse``: ``mse``, ``delta_mse``, ``std_error``, ``status``, ``draws`` and ``status_counts``.
    From ``xmse_finite``: its three components, their sum ``xmse``, ``hyper`` and ``xmse_status``."""

    @property
    def table(self) -> pd.DataFrame:
        """The rows, indexed by the estimators' names."""
        return pd.DataFrame(self.rows).set_index("estimator")

    @property
    def verdict(self) -> str:
        """One line on the simulated differences. Within two standard errors of zero, one is undecided."""
        baseline, *others = self.rows
        groups: dict[int, list[str]] = {1: [], -1: [], 0: []}
        for row in others:
            groups[_sign(row)].append(f"{row['estimator']} (MSE {row['delta_mse'] / baseline['mse']:+.1%})")
        clauses = [f"{_OUTCOMES[sign]} {', '.join(names)}" for sign, names in groups.items() if names]
        return f"Least squares {'; it '.join(clauses)}."

    @property
    def notes(self) -> list[str]:
        """Each failure with its remedy, and each XMSE whose sign the simulation contradicts."""
        return [f"{row['estimator']}, {note}" for row in self.rows for note in _notes(row)]

    def __repr__(self) -> str:
        return "\n".join([self._shown.to_string(float_format="{:.4g}".format), *self.notes, self.verdict])

    def _repr_html_(self) -> str:
        lines = "".join(f"<p>{html.escape(line)}</p>" for line in (*self.notes, self.verdict))
        return self._shown.to_html(float_format="{:.4g}".format) + lines

    @property
    def _shown(self) -> pd.DataFrame:
        return self.table[["mse", "delta_mse", "std_error", *COMPONENTS, "xmse"]].rename_axis(None)


def _sign(row: dict[str, Any]) -> int:
    """That of the simulated difference, or 0 if it is undecided."""
    delta = row["delta_mse"]
    margin = 2 * row["std_error"]
    return (delta > margin) - (delta < -margin)


def _notes(row: dict[str, Any]) -> Iterator[str]:
    subjects = [(f"{count:,} draws", name) for name, count in row["status_counts"].items()]
    if row["status"] not in row["status_counts"]:
        subjects.append(("the simulation", row["status"]))
    for subject, name in [*subjects, ("the XMSE", row["xmse_status"])]:
        if Status[name] > Status.AT_BOUND:
            yield f"{subject}: {name}, {Status[name].message}"
    if _sign(row) * row["xmse"] < 0:
        yield "the XMSE: its first-order account has the wrong sign here; go by the simulated difference"


def compare(
    estimators: Mapping[str, Estimator],
    theta0: ArrayLike,
    design: Design,
    *,
    weight: ArrayLike | None = None,
    **options: Any,
) -> Comparison:
    """Who wins against least squares on the system ``theta0``, by how much, and why.

    ``estimators`` maps names to estimators. Each gets ``xmse_finite``, and ``delta_mse`` on common draws.
    ``weight`` goes to both, and the ``options``, such as ``key`` and ``draws``, to ``delta_mse``.
    """
    if not isinstance(estimators, Mapping) or not estimators:
        raise ValueError(
            f'estimators must map one or more names to estimators, as in {{"EB": eb}}, got {estimators!r:.60}'
        )
    if weight is not None and not checks.as_floats("weight", weight, 2).any():
        raise ValueError("weight is zero, so no estimator has any loss")

    def row(name: str) -> dict[str, Any]:
        estimator = estimators[name]
        sampled = jax.device_get(delta_mse(estimator, theta0, design, weight=weight, **options))
        excess = jax.device_get(xmse_finite(estimator, theta0, design, weight=weight))
        return {
            "estimator": name,
            "mse": float(sampled.mse),
            "mse_ml": float(sampled.mse_ml),
            "delta_mse": float(sampled.value),
            "std_error": float(sampled.std_error),
            **{field: float(getattr(excess, field)) for field in COMPONENTS},
            "xmse": float(excess.total),
            "hyper": jax.tree.map(lambda value: value.tolist(), excess.hyper),
            "xmse_status": Status(int(excess.status)).name,
            "status": Status(int(sampled.status)).name,
            "draws": int(sampled.draws),
            "status_counts": {
                s.name: int(n) for s, n in zip(Status, sampled.status_counts, strict=True) if n
            },
        }

    # Compiling and dense searches each use one core, and release the interpreter while they do.
    rows = []
    with uncompiled(), progress("compare", len(estimators)) as advance:
        for finished in on_every_core(row, estimators):
            rows.append(finished)
            advance()
    mse_ml, *_ = [each.pop("mse_ml") for each in rows]
    baseline: dict[str, Any] = dict.fromkeys(rows[0], 0.0) | {
        "estimator": LEAST_SQUARES,
        "mse": mse_ml,
        "hyper": {},
    }
    exact = {"xmse_status": Status.OK.name, "status": Status.OK.name, "draws": 0, "status_counts": {}}
    return Comparison([baseline | exact, *rows])
