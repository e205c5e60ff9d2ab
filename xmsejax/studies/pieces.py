"""Run ranges of draws wherever there is room: on local devices and cores, or on a Dask cluster."""

import itertools
import pickle
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future
from dataclasses import replace
from functools import cache, lru_cache, partial
from queue import SimpleQueue
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from xmsejax._internal.extras import require
from xmsejax._internal.parallel import Threads, chosen_platform, on_cpu, usable_cores
from xmsejax.sampling import BLOCK
from xmsejax.simulation import Job, Totals, default_chunk_size, run

_MIN_CHUNKS, _MAX_PIECES = 64, 1024
# Enough to feed a large cluster, and few enough for its scheduler.
_DASK_BACKLOG = 8192


class Piece(NamedTuple):
    """Draws ``first`` to ``stop`` of one row of a study. The unit of scheduling and of checkpoints."""

    row: int
    first: int
    stop: int


class Plan(NamedTuple):
    """One job for each row, with its key as raw data so that jobs stack and travel as NumPy arrays."""

    jobs: list[Job]
    key_kind: str
    chunk_size: int | None

    def chunk(self, job: Job) -> int:
        """A power of two, so that pieces start on a chunk's edge whatever device runs them."""
        size = self.chunk_size or default_chunk_size(
            job.trial.estimator, job.trial.design.order, job.replications
        )
        return max(BLOCK, 1 << size.bit_length() - 1)

    def piece_size(self, job: Job) -> int:
        """Long enough to repay the work that draws share, and to keep the number of files down."""
        return max(_MIN_CHUNKS * self.chunk(job), 1 << ((job.replications - 1) // _MAX_PIECES).bit_length())


def run_pieces(plan: Plan, pieces: Iterable[Piece], client: Any) -> Generator[tuple[Piece, Totals]]:
    """Each piece with its totals, as it finishes. Closing the generator cancels the rest."""
    pool: Executor
    task: Callable[..., list[Totals]]
    if client is None:
        width = len(jax.local_devices(backend=chosen_platform()))
        # XLA runs a loop of cache-sized operations on one core. A second thread keeps a GPU fed.
        threads = max(usable_cores() // width, 2) if on_cpu() else 2
        pool, backlog, task = Threads(threads), 2 * threads, _on_devices
    else:
        width, pool, backlog, task = 1, client.get_executor(pure=False), _DASK_BACKLOG, _on_worker
    pack = cache(require("cloudpickle", "dask").dumps) if client is not None else lambda layout: layout

    def submit(group: list[Piece]) -> Future:
        leaves, layouts = zip(*(jax.tree.flatten(plan.jobs[piece.row]) for piece in group), strict=True)
        return pool.submit(task, pack(layouts[0]), leaves, group, plan._replace(jobs=[]), width)

    try:
        for group, totals in _as_completed(submit, _alike(plan, pieces, width), backlog):
            yield from zip(group, totals, strict=False)
    finally:
        pool.shutdown(wait=False)


def _alike(plan: Plan, pieces: Iterable[Piece], width: int) -> Iterator[list[Piece]]:
    """Groups of up to ``width`` pieces that one compiled program can run."""

    def program(piece: Piece) -> Any:
        leaves, layout = jax.tree.flatten(plan.jobs[piece.row])
        return layout, [np.shape(leaf) for leaf in leaves]

    for _, alike in itertools.groupby(pieces, program):
        while group := list(itertools.islice(alike, width)):
            yield group


def _as_completed(submit: Callable[[Any], Future], tasks: Iterator[Any], backlog: int) -> Iterator[tuple]:
    pending: dict[Future, Any] = {}
    finished: SimpleQueue[Future] = SimpleQueue()
    try:
        while True:
            for task in itertools.islice(tasks, backlog - len(pending)):
                future = submit(task)
                pending[future] = task
                future.add_done_callback(finished.put)
            if not pending:
                return
            future = finished.get()
            yield pending.pop(future), future.result()
    finally:
        for future in pending:
            future.cancel()


# Unpickling a user's function makes a new object, which JAX would compile anew for every task.
_unpack = lru_cache(256)(pickle.loads)


def _on_worker(layout: Any, *arguments: Any) -> list[Totals]:
    return _on_devices(_unpack(layout), *arguments)


def _on_devices(layout: Any, leaves: Any, group: list[Piece], plan: Plan, width: int) -> list[Totals]:
    """Give each of ``width`` devices one piece. Those left over get an empty one."""
    jobs = [layout.unflatten(each) for each in leaves]
    chunk = min([plan.chunk(jobs[0])] + [piece.first & -piece.first for piece in group if piece.first])
    shares = [
        (job._replace(replications=piece.stop), piece.first // chunk, -(-piece.stop // chunk))
        for job, piece in zip(jobs, group, strict=True)
    ]
    shares += [(jobs[0], 0, 0)] * (width - len(shares))
    stacked = jax.tree.map(lambda *arrays: np.stack(arrays), *shares)
    totals = jax.device_get(run_sharded(stacked, width, chunk // BLOCK, plan.key_kind))
    return [jax.tree.map(partial(np.take, indices=index, axis=0), totals) for index in range(len(group))]


@partial(jax.jit, static_argnums=(1, 2, 3))
def run_sharded(shares: Any, width: int, blocks: int, key_kind: str) -> Totals:
    """``shares`` holds a job, its first chunk and its stop for each device, along the first axis."""

    def run_share(share: Any) -> Totals:
        job, first, stop = jax.tree.map(lambda leaf: leaf[0], share)
        trial = replace(job.trial, key=jax.random.wrap_key_data(job.trial.key, impl=key_kind))
        totals = run(job._replace(trial=trial), first, stop, blocks=blocks)
        return jax.tree.map(lambda leaf: leaf[None], totals)

    mesh, spread = (
        Mesh(np.array(jax.local_devices(backend=chosen_platform())[:width]), "device"),
        PartitionSpec("device"),
    )
    return jax.shard_map(run_share, mesh=mesh, in_specs=spread, out_specs=spread, check_vma=False)(shares)
