"""How independent pieces of work share a device: in turn on each core of a CPU, and abreast on a GPU."""

import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap

from xmsejax._internal import checks

T = TypeVar("T")


def chosen_platform() -> str | None:
    """That of ``jax.default_device``, if the user set one."""
    chosen = jax.config.jax_default_device
    return getattr(chosen, "platform", chosen)


def on_cpu() -> bool:
    return (chosen_platform() or jax.default_backend()) == "cpu"


def each_row[T](function: Callable[..., T], *arguments: Any) -> T:
    """Map dense work over rows: one at a time on a CPU, where a batch would wait for its slowest member."""
    if on_cpu():
        return jax.lax.map(lambda row: function(*row), arguments)
    return jax.vmap(function)(*arguments)


@custom_vmap
def for_any_problem(wanted: jax.Array) -> jax.Array:
    """``wanted``, or under ``vmap`` its union over the batch, which can then share the work."""
    return wanted


for_any_problem.def_vmap(lambda _, batched, wanted: (for_any_problem(wanted.any(axis=0)), False))


def fill_rows[T](rows: T, wanted: jax.Array, function: Callable[[jax.Array], T], width: int) -> T:
    """``rows``, with ``function(index)`` in each that is ``wanted``. A GPU takes ``width`` at a time."""
    queue, count, width = jnp.argsort(~wanted), wanted.sum(), 1 if on_cpu() else width

    def fill(turn: jax.Array, rows: T) -> T:
        indices = queue[jnp.minimum(turn * width + jnp.arange(width), count - 1)]
        return jax.tree.map(lambda old, new: old.at[indices].set(new), rows, each_row(function, indices))

    return jax.lax.fori_loop(0, -(-count // width), fill, rows)


class Threads(ThreadPoolExecutor):
    """A pool whose tasks keep the caller's ``jax.default_device``, which belongs to one thread."""

    def submit(self, function: Callable[..., T], /, *arguments: Any, **options: Any) -> Future[T]:
        device = jax.config.jax_default_device

        def task() -> T:
            with jax.default_device(device):
                return function(*arguments, **options)

        return super().submit(task)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def on_every_core[T](run: Callable[[Any, int, int], T], job: Any, chunks: int) -> list[T]:
    """``run(job, first, stop)`` on one thread a core: XLA runs a loop of cache-sized operations on one."""
    workers = min(usable_cores(), chunks // 2)
    if workers < 2 or checks.is_traced(job) or not on_cpu():
        return [run(job, 0, chunks)]
    ends = [chunks * worker // workers for worker in range(workers + 1)]
    with Threads(workers) as pool:
        return list(
            pool.map(lambda first, stop: jax.block_until_ready(run(job, first, stop)), ends, ends[1:])
        )
