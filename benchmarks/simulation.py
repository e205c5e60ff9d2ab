"""``simulate`` against NumPy and SciPy, in µs a draw: python -m benchmarks.simulation [criteria] [ORDER ...]

Each figure is a median, with its range, over eight random systems. ``criteria`` also times SURE and GCV.
"""

import sys
from functools import partial

import numpy as np

import xmsejax as xj
from benchmarks import baselines
from benchmarks.timing import print_header, print_machine, print_row, seconds
from xmsejax.kernels import DC, SS, TC


def problem(order):
    lags = np.arange(order)
    u = np.random.default_rng(0).normal(size=order * 5 // 2)
    return 2 * 0.8**lags * np.cos(0.4 * lags), xj.fir_regressors(u, order)


def fresh_problems(order, count=8, seed=2027):
    """Random systems at a signal-to-noise ratio of 10, each with its own input of 2.5 times the order."""
    systems, inputs = xj.generators.problems("random", count, order, order * 5 // 2, seed)
    return [(theta0, xj.fir_regressors(u, order)) for theta0, u in zip(systems, inputs, strict=True)]


def ours(estimator, problems, draws):
    runs = [
        partial(xj.simulate, estimator, theta0, xj.Design.from_regressors(Phi), draws)
        for theta0, Phi in problems
    ]
    seconds(runs[0])
    return np.array([1e6 * seconds(run) / draws for run in runs])


def theirs(baseline, problems, draws):
    rng = np.random.default_rng(0)
    return np.array(
        [1e6 * seconds(baseline, *problem, replications=draws, rng=rng) / draws for problem in problems]
    )


def summary(values):
    low, median, high = np.quantile(values, [0, 0.5, 1]).tolist()
    return median, f"{low:.3g} to {high:.3g}"


def compare(order, with_criteria):
    problems, K = fresh_problems(order), np.asarray(SS(decay=0.95).matrix(order, scale=1.0))
    cases = [(SS(decay=0.95), 2**19, "NumPy", partial(baselines.numpy_scale_tuned, K=K), 100_000)]
    cases += [
        (
            kind(),
            2**15 if order <= 20 else 2**13,
            "SciPy",
            partial(baselines.scipy_shape_loop, kind.__name__),
            60,
        )
        for kind in (TC, SS, DC)
    ]
    for kernel, draws, name, baseline, baseline_draws in cases:
        eb, rival = ours(xj.Regularized(kernel), problems, draws), theirs(baseline, problems, baseline_draws)
        others = [
            ours(xj.Regularized(kernel, each), problems, draws) / eb
            for each in ("sure", "gcv") * with_criteria
        ]
        cells = [*summary(rival / eb), *[*summary(ratios) for ratios in others]]
        print_row(order, kernel, name, float(np.median(rival)), float(np.median(eb)), *cells)


if __name__ == "__main__":
    print_machine()
    with_criteria = "criteria" in sys.argv
    more = ["SURE / EB", "range", "GCV / EB", "range"] * with_criteria
    print_header("n", "kernel", "baseline", "its µs", "EB, µs", "speed-up", "range", *more)
    for order in [int(each) for each in sys.argv[1:] if each != "criteria"] or [20]:
        compare(order, with_criteria)
