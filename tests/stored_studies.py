"""The studies whose checkpoints are stored in ``checkpoints_v1.json`` and ``checkpoints_v2.json``.

To store those of a release, run this file under it: ``python tests/stored_studies.py FILE``.
"""

import functools
import json
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

import xmsejax as xj
from xmsejax import kernels as k
from xmsejax import priors
from xmsejax.kernels import Free

ORDER = 3
THETA0 = np.array([1.0, 0.5, -0.25])
U = np.array([1.0, -2, 0.5, 3, -1, 1, 2, -0.5, -3, 1.5])
DESIGN = xj.Design.fir(U, ORDER, 0.5)
BAYES = {"points": 256}


def halving(k, l):
    return (k == l) * 0.5**k


def ringing(k, l, decay, frequency):
    return decay ** ((k + l) / 2) * jnp.cos(frequency * (k - l))


def penalised(terms, alpha, weight=2.0):
    return terms.quadratic + weight * alpha * terms.logdet


def shrink(theta, V, factor=0.9):
    return factor * theta


def scaled(factors, theta):
    return factors * theta


def log_cauchy(theta, eta=1.0):
    return -jnp.sum(jnp.log1p((theta / eta) ** 2))


def likelihood(theta, eta):
    return jnp.sum((theta / eta) ** 2) + 2 * len(theta) * jnp.log(eta)


class Damping(NamedTuple):
    factor: float

    def __call__(self, theta):
        return self.factor * theta


class OwnKernel(k.TC):
    def entry(self, k, l, decay):
        return decay ** (k + l) * (k == l)


class OwnPrior(priors.Gaussian):
    def standard(self, x):
        return -(x**4)


def tuned(*kernels, **options):
    return [xj.Regularized(kernel, **options) for kernel in kernels]


def with_criteria(*criteria):
    return [xj.Regularized(k.Ridge(), criterion) for criterion in criteria]


ESTIMATORS = {
    "formulas": lambda: [xj.ML(), xj.JamesStein(), xj.TuningFreeRidge(2.0, 0.5)],
    "tuned shapes": lambda: tuned(k.TC(), k.DC(0.8), k.SE()),
    "fixed kernels": lambda: tuned(
        k.DI(0.7, scale=2),
        k.HF(0.6, scale=1),
        k.SS(0.9, scale=3),
        k.CS(scale=0.1),
        k.Diagonal(scale=[1, 2, 3]),
        k.Fixed(np.eye(ORDER) + 1, scale=1),
    ),
    "bounds": lambda: tuned(k.TC(Free(0.5, 0.9), scale=Free(high=10)), k.DC(correlation=0.5, scale=1)),
    "combined": lambda: tuned(
        k.TC(0.5) + k.Ridge(scale=0.1),
        k.BlockDiagonal(k.TC(0.5, scale=1), k.Ridge(scale=2) + k.CS(scale=1), orders=[2, 1]),
        k.BlockDiagonal(*[k.Ridge(scale=1)] * 3),
        k.TwoSided(k.TC(0.6), 1),
    ),
    "criteria": lambda: with_criteria("sure", "gcv"),
    "alpha": lambda: tuned(k.Ridge(), alpha=0.5) + tuned(k.Ridge(), alpha="auto"),
    "priors": lambda: [
        xj.Bayes(priors.Gaussian([1, 2, 3]), **BAYES),
        xj.Bayes(priors.StudentT(4, 2), points=512, seed=7, tolerance=0.2),
        xj.Bayes(priors.Laplace(), **BAYES),
        xj.Bayes(priors.ElasticNet(0.5, 2, 3), **BAYES),
        xj.Bayes(priors.Stein(), **BAYES),
    ],
    "rules": lambda: [
        xj.EmpiricalBayes(priors.Gaussian(), xj.Minimize(likelihood, Free(0.01, 100)), **BAYES),
        xj.EmpiricalBayes(priors.Laplace(), lambda theta: jnp.mean(abs(theta)), **BAYES),
        xj.EmpiricalBayes(log_cauchy, lambda theta, V: jnp.sqrt(theta @ theta + jnp.trace(V)), **BAYES),
        xj.EmpiricalBayes(
            lambda theta, eta: log_cauchy(theta, eta["width"]),
            xj.Minimize(lambda theta, eta, V: likelihood(theta, eta["width"]), {"width": Free(0.5, 2)}),
            **BAYES,
        ),
    ],
    "own kernels": lambda: tuned(
        k.Custom(halving, scale=1.0),
        k.Custom(ringing, scale=1, frequency=Free(0, 3), decay=0.8),
        k.Custom(ringing, scale=1, decay=k.DECAY, frequency=1),
        k.Custom(lambda k, l, width: jnp.exp(-abs(k - l) / width), scale=1, width=Free(0.1, 50)),
        k.Custom(functools.partial(ringing, decay=0.5, frequency=2.0), scale=1),
        OwnKernel(0.8, scale=1),
    ),
    "own criteria": lambda: with_criteria(
        penalised,
        xj.Criterion(penalised, limit=penalised, needs_rss=False),
        functools.partial(penalised, weight=3.0),
        Partial(penalised, weight=1.5),
    ),
    "own functions": lambda: [
        xj.Explicit(shrink),
        xj.Explicit(lambda theta: 0.8 * theta),
        xj.Explicit(functools.partial(shrink, factor=0.7)),
        xj.Explicit(Partial(shrink, factor=0.6)),
        xj.Explicit(Partial(scaled, np.array([0.9, 0.8, 0.7]))),
        xj.Explicit(jax.jit(shrink)),
        xj.Explicit(jnp.tanh),
        xj.Explicit(Damping(0.5)),
        xj.Bayes(log_cauchy, **BAYES),
        xj.Bayes(OwnPrior(2.0), **BAYES),
    ],
    "options": lambda: [xj.JamesStein()],
    "pieces": lambda: [xj.JamesStein()],
}
OPTIONS = {
    "options": {"weight": np.eye(ORDER) + 0.5, "estimate_noise": True, "key": jax.random.PRNGKey(11)},
    "pieces": {
        "systems": [THETA0, -2 * THETA0[::-1]],
        "designs": [DESIGN, xj.Design.from_regressors(U[1:].reshape(3, 3), 2.0)],
        "replications": 5000,
        "chunk_size": 64,
    },
}


def run(name, folder, **changes):
    arguments = {"estimators": ESTIMATORS[name](), "systems": THETA0, "designs": DESIGN, "replications": 100}
    arguments |= {"key": 3, "chunk_size": 64} | OPTIONS.get(name, {}) | changes
    return xj.study(**arguments, checkpoint=folder)


def store(name):
    with tempfile.TemporaryDirectory() as folder:
        table = run(name, folder)
        files = {path.name: json.loads(path.read_text()) for path in sorted(Path(folder).iterdir())}
    return {"files": files, "table": table.to_dict("list")}


if __name__ == "__main__":
    lines = [f"{json.dumps(name)}: {json.dumps(store(name))}" for name in ESTIMATORS]
    Path(sys.argv[1]).write_text("{\n" + ",\n".join(lines) + "\n}\n")
