"""The default device against the CPU: python -m benchmarks.accelerator [small]

It checks that both give the same results, times the batched calls, and tries several chunk sizes. Each time
is a median, with its range, over eight random systems. It stops starting new rows after seven minutes.
"""

import sys
import time
from functools import partial

import jax
import numpy as np

import xmsejax as xj
from benchmarks.simulation import fresh_problems, summary
from benchmarks.timing import print_header, print_machine, print_row, seconds
from xmsejax.kernels import SS, TC

SECONDS = 7 * 60
ESTIMATORS = {"SS scale": xj.Regularized(SS(decay=0.95)), "TC scale, decay": xj.Regularized(TC())}


@jax.jit
def estimate_each(estimator, Phi, outputs):
    return jax.vmap(lambda y: xj.estimate(estimator, Phi, y, 1.0).theta)(outputs)


def calls(estimator, draws):
    """Each call's number of draws, and the call as a function of a problem."""
    datasets = max(draws // 256, 4)

    def design(Phi):
        return xj.Design.from_regressors(Phi)

    def batched_estimate(theta0, Phi):
        noise = np.random.default_rng(0).normal(size=(datasets, len(Phi)))
        return estimate_each(estimator, Phi, Phi @ theta0 + noise)

    return {
        "simulate": (draws, lambda theta0, Phi: xj.simulate(estimator, theta0, design(Phi), draws).mse),
        "delta_mse": (
            draws // 4,
            lambda theta0, Phi: xj.delta_mse(estimator, theta0, design(Phi), draws=draws // 4).mse,
        ),
        "study": (
            draws,
            lambda theta0, Phi: xj.study(estimator, theta0, design(Phi), draws, progress=False).mse[0],
        ),
        "estimate": (datasets, batched_estimate),
    }


def difference_from_cpu(call, problem):
    """The largest difference, over the largest value."""
    here = np.asarray(call(*problem))
    with jax.default_device(jax.devices("cpu")[0]):
        there = np.asarray(call(*problem))
    return float(abs(here - there).max() / abs(there).max())


def rates(call, count, problems):
    seconds(call, *problems[0])
    return summary([count / seconds(call, *problem) for problem in problems])


def simulate_in_chunks(estimator, draws, chunk_size, theta0, Phi):
    return xj.simulate(estimator, theta0, xj.Design.from_regressors(Phi), draws, chunk_size=chunk_size)


def main(estimators, problems, draws, chunk_sizes):
    """``draws`` has a number for each estimator. Returns the largest difference from the CPU."""
    deadline, differences = time.monotonic() + SECONDS, []
    print_machine()
    print_header("tuned", "call", "difference from the CPU", "draws a second", "range")
    for (name, estimator), count in zip(estimators.items(), draws, strict=True):
        short = calls(estimator, min(count, 2**15))
        for function, (done, call) in calls(estimator, count).items():
            if time.monotonic() < deadline:
                differences.append(difference_from_cpu(short[function][1], problems[0]))
                print_row(name, f"`{function}`", differences[-1], *rates(call, done, problems))
    print_header("tuned", "chunk size of `simulate`", "draws a second", "range")
    for chunk_size in chunk_sizes:
        for (name, estimator), count in zip(estimators.items(), draws, strict=True):
            if time.monotonic() < deadline:
                call = partial(simulate_in_chunks, estimator, count, chunk_size)
                print_row(name, chunk_size, *rates(call, count, problems))
    return max(differences)


def small():
    return main({"SS scale": ESTIMATORS["SS scale"]}, fresh_problems(6, 2), [1024], [128])


if __name__ == "__main__":
    if "small" in sys.argv:
        worst = small()
    elif jax.default_backend() == "cpu":
        worst = main(ESTIMATORS, fresh_problems(20), [2**19, 2**15], [128, 1024, 4096])
    else:
        worst = main(ESTIMATORS, fresh_problems(20), [2**24, 2**18], [2**12, 2**15, 2**18])
    # A search that need not be precise may stop at another point of a flat minimum.
    sys.exit(0 if worst < 1e-4 else f"the device differs from the CPU by {worst:.2g}")
