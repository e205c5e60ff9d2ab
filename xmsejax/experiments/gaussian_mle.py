"""The example in Section 4 of "The Gaussian MLE versus the Optimally Weighted LSE"."""

import jax
import jax.numpy as jnp
import numpy as np
lazy import pandas as pd

from xmsejax import semiparametric
from xmsejax._internal.parallel import Threads

SAMPLES = 1000
REPLICATIONS = 2000

# Each quantity's field in ``Covariances``, and the method that simulates it.
_QUANTITIES = {
    "Gaussian MLE": ("gaussian_mle", "gaussian_mle"),
    "weighted least squares": ("weighted_ls", "oracle_ls"),
    "optimal": ("optimal", "oracle_optimal"),
}
# As printed. The note has no optimal estimator.
_PAPER = {
    "Gaussian": {"Gaussian MLE": 0.4, "weighted least squares": 2.0, "Cramér-Rao bound": 0.4},
    "Gamma": {"Gaussian MLE": 2.96, "weighted least squares": 2.0, "Cramér-Rao bound": 2.0},
}


def mean(theta: jax.Array, u: jax.Array) -> jax.Array:
    return theta * u**2


def variance(theta: jax.Array, u: jax.Array) -> jax.Array:
    return 2 * theta**2 * u**4


def gamma_log_density(y: jax.Array, theta: jax.Array, u: jax.Array) -> jax.Array:
    """The Gamma distribution in (16), with shape 1/2."""
    scale = 2 * theta * u**2
    return -jnp.log(np.pi * scale * y) / 2 - y / scale


def example(seed: int = 0) -> pd.DataFrame:
    """The variance of ``√N (estimate − 1)``: as printed, by our formulas, and simulated."""
    problem = mean, variance, 1.0, np.random.default_rng(seed).normal(size=SAMPLES)
    noises = {"Gaussian": semiparametric.Gaussian(), "Gamma": semiparametric.Gamma(0.5)}
    methods = [method for _, method in _QUANTITIES.values()]

    def formulas() -> list[semiparametric.Covariances]:
        gamma = semiparametric.Gamma(0.5)
        return [
            semiparametric.covariances(*problem),
            semiparametric.covariances(
                *problem, gamma.skewness, gamma.kurtosis, log_density=gamma_log_density, support=(0, np.inf)
            ),
        ]

    # Most of the time goes in compiling, which releases the interpreter.
    with Threads(1) as pool:
        pending = pool.submit(formulas)
        simulations = [
            semiparametric.simulate(*problem, noise, REPLICATIONS, methods=methods, key=seed)
            for noise in noises.values()
        ]
    rows = {}
    for data, ours, simulation in zip(noises, pending.result(), simulations, strict=True):
        for quantity, (name, method) in _QUANTITIES.items():
            sampled = simulation[method]
            rows[f"{data} data: {quantity}"] = {
                "paper": _PAPER[data].get(quantity, np.nan),
                "ours": float(getattr(ours, name)),
                "simulated": float(sampled.covariance),
                "std_error": float(sampled.std_error),
                "failed": REPLICATIONS - int(sampled.status_counts[0]),
            }
        bound = ours.gaussian_bound if ours.bound is None else ours.bound
        rows[f"{data} data: Cramér-Rao bound"] = {
            "paper": _PAPER[data]["Cramér-Rao bound"],
            "ours": float(bound),
        }
    return pd.DataFrame.from_dict(rows, orient="index").astype({"failed": "Int64"}).rename_axis("quantity")
