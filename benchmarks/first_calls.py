"""First and later calls in new processes, with empty caches.

    python -m benchmarks.first_calls [CHECKOUT] [PROBLEMS]

Given the folder of another checkout, it times that too, in turn, and prints the ratios.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.simulation import fresh_problems, summary
from benchmarks.timing import print_header, print_machine, print_row, seconds

PROGRAM = """
import time, jax, numpy as np, xmsejax as xj
theta0, u, record = (np.loadtxt(name) for name in ("system.txt", "input.txt", "record.txt"))
TC = xj.Regularized(xj.kernels.TC())
for _ in range(4):
    start = time.perf_counter()
    jax.block_until_ready({})
    print(time.perf_counter() - start)
"""
CALLS = {
    "`fit`, TC given, 50 taps": "xj.fit(*record, 50, estimator=TC).taps",
    "`simulate`, TC, 1,000 draws": "xj.simulate(TC, theta0, xj.Design.fir(u, len(theta0)))",
}
ANALYZE = "-m xmsejax analyze --system system.txt --input-signal input.txt --kernel SS --decay 0.95"


def write_problem(folder, theta0, Phi, seed):
    u, noise = np.random.default_rng(seed).normal(size=(2, 500))
    record = u, np.convolve(u, theta0)[:500] + noise
    for name, values in (("system", theta0), ("input", Phi[:, 0]), ("record", record)):
        np.savetxt(folder / f"{name}.txt", values)


def measure(checkout, folder):
    """The first and the later seconds of the command, and then of each call."""
    environment = os.environ | {"PYTHONPATH": str(checkout), "XDG_CACHE_HOME": tempfile.mkdtemp(dir=folder)}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)

    def run(*arguments):
        return subprocess.check_output([sys.executable, *arguments], cwd=folder, env=environment, text=True)

    rows = [[seconds(run, *ANALYZE.split()) for _ in range(2)]]
    for call in CALLS.values():
        first, *later = map(float, run("-c", PROGRAM.format(call)).split())
        rows.append([first, np.median(later)])
    return rows


if __name__ == "__main__":
    checkouts = [Path(__file__).parents[1], *(Path(name).resolve() for name in sys.argv[1:2])]
    times = []
    with tempfile.TemporaryDirectory() as name:
        for seed, problem in enumerate(fresh_problems(20, int((sys.argv[2:] or [8])[0]))):
            write_problem(Path(name), *problem, seed)
            times.append([measure(checkout, Path(name)) for checkout in checkouts])
    own, *other = np.array(times).transpose(1, 2, 3, 0)
    print_machine()
    print_header("call", "which", "seconds", "range", *["times as fast", "range"] * len(other))
    for row, call in enumerate(["`xmsejax analyze`", *CALLS]):
        for column, which in enumerate(("first", "later")):
            ratios = [*summary(each[row, column] / own[row, column]) for each in other]
            print_row(call, which, *summary(own[row, column]), *ratios)
