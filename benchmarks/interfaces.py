"""Every public function and command, first call and later calls: python -m benchmarks.interfaces [NAME ...]

The large size has ten times the usual one of whatever the row names. The growth is the ratio of the later
calls' times, and its limit is what the mathematics needs.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np

from benchmarks.calls import CALLS, prepare_results, record
from benchmarks.simulation import problem
from benchmarks.timing import best_of, print_header, print_machine, print_row, seconds


def system_files(order):
    theta0, Phi = problem(order)
    np.savetxt("system.txt", theta0)
    np.savetxt("input.txt", Phi[:, 0])
    return "--system system.txt --input-signal input.txt --kernel SS --decay 0.95"


def record_file(samples):
    np.savetxt("record.csv", np.transpose(record(samples)), delimiter=",", fmt="%.6f")
    return "record.csv --input 1 --output 2 --order 50"


COMMANDS = {
    "analyze": ("order", (20, 200), system_files),
    "tune": ("order", (20, 200), system_files),
    "fit": ("samples", (10**4, 10**5), record_file),
    "reproduce": ("all", ("all",), str),
}


def time_command(name, arguments):
    """A run with an empty compilation cache, then another."""
    with tempfile.TemporaryDirectory() as cache_folder:
        environment = os.environ | {"XDG_CACHE_HOME": cache_folder}
        environment.pop("JAX_COMPILATION_CACHE_DIR", None)
        command = [sys.executable, "-m", "xmsejax", name, *arguments.split()]
        return [
            seconds(subprocess.run, command, env=environment, capture_output=True, check=True) for _ in "12"
        ]


def is_wanted(name):
    return not sys.argv[1:] or any(name.startswith(wanted) for wanted in sys.argv[1:])


if __name__ == "__main__":
    print_machine()
    print_header(
        "call", "size", "first, s", "later, ms", "ten times: first, s", "later, ms", "growth", "limit"
    )
    for name, ((what, usual, power), call) in CALLS.items():
        if is_wanted(name):
            if name.startswith(("Model.", "plots.")):
                prepare_results()
            jax.clear_caches()
            small, large = ((seconds(call, n), 1e3 * best_of(2, call, n)) for n in (usual, 10 * usual))
            print_row(f"`{name}`", f"{what} {usual:,}", *small, *large, large[1] / small[1], 10**power)
    print_header("command", "size", "first, s", "later, s", "ten times: first, s", "later, s")
    home = Path.cwd()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name, (what, sizes, prepare) in COMMANDS.items():
            if is_wanted(f"xmsejax {name}"):
                times = [t for size in sizes for t in time_command(name, prepare(size))]
                print_row(f"`xmsejax {name}`", f"{what} {sizes[0]}".removesuffix(" all"), *times)
        os.chdir(home)
