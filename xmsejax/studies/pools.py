"""Run pieces wherever there is room: on local devices and cores, or on a Dask cluster."""

import itertools
import logging
import pickle
import threading
import time
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future
from functools import cache, lru_cache, partial
from queue import Empty, SimpleQueue
from typing import Protocol

import jax
import numpy as np
lazy import cloudpickle
lazy import distributed

from xmsejax._internal.arrays import chosen_platform, on_cpu
from xmsejax._internal.parallel import usable_cores
from xmsejax.studies.pieces import Piece, Plan, Sums, compute

# Dask drops a lost job after 15 s, and only then does an adaptive cluster ask for another.
REPLACEMENT_SECONDS = 40.0
# A batch queue can be this slow, but a job that died in it must not be waited for without end.
QUEUE_SECONDS = 24 * 3600.0
_CHECK_SECONDS = 0.5

_log = logging.getLogger(__name__)


class Pool(Protocol):
    """Somewhere to run groups of pieces."""

    devices: int
    """The number of pieces in a full group."""
    backlog: int
    """The number of groups that may be unfinished at once."""

    def submit(self, plan: Plan, group: list[Piece]) -> Future[list[Sums]]:
        """Start ``compute`` on the group."""

    def check(self) -> None:
        """Raise if the submitted work will never finish."""

    def close(self) -> None:
        """Abandon whatever is unfinished, without waiting for it."""


def run_pieces(
    plan: Plan, pieces: Iterable[Piece], client: distributed.Client | None, worker_timeout: float | None
) -> Generator[tuple[Piece, Sums]]:
    """Each piece with its sums, as it finishes. Closing the generator cancels the rest."""
    pool: Pool = LocalPool() if client is None else ClusterPool(client, worker_timeout)
    groups = _alike(plan, pieces, pool.devices)
    pending: dict[Future[list[Sums]], list[Piece]] = {}
    finished: SimpleQueue[Future[list[Sums]]] = SimpleQueue()
    try:
        while True:
            for group in itertools.islice(groups, pool.backlog - len(pending)):
                future = pool.submit(plan._replace(jobs=[plan.jobs[piece.row] for piece in group]), group)
                pending[future] = group
                future.add_done_callback(finished.put)
            if not pending:
                return
            try:
                future = finished.get(timeout=_CHECK_SECONDS)
            except Empty:
                pool.check()
                continue
            if future.cancelled():
                raise ConnectionError("the Dask scheduler has closed, or has cancelled the study's work")
            yield from zip(pending.pop(future), future.result(), strict=True)
    finally:
        pool.close()


def _alike(plan: Plan, pieces: Iterable[Piece], size: int) -> Iterator[list[Piece]]:
    """Groups of up to ``size`` pieces that one compiled program can run."""

    def program(piece: Piece) -> object:
        leaves, layout = jax.tree.flatten(plan.jobs[piece.row])
        return layout, [np.shape(leaf) for leaf in leaves]

    for _, alike in itertools.groupby(pieces, program):
        yield from map(list, itertools.batched(alike, size, strict=False))


class LocalPool:
    """This process's devices. Its threads are daemons: an executor's would hold up the exit after Ctrl-C."""

    def __init__(self) -> None:
        self.devices = len(jax.local_devices(backend=chosen_platform()))
        # XLA runs a loop of cache-sized operations on one core. A second thread keeps a GPU fed.
        threads = max(usable_cores() // self.devices, 2) if on_cpu() else 2
        self.backlog = 2 * threads
        self._closed = threading.Event()
        self._tasks: SimpleQueue[tuple[Future[list[Sums]], Plan, list[Piece]] | None] = SimpleQueue()
        for _ in range(threads):
            # The default device belongs to one thread.
            work = partial(self._work, jax.config.jax_default_device)
            threading.Thread(target=work, name="xmsejax-study", daemon=True).start()

    def submit(self, plan: Plan, group: list[Piece]) -> Future[list[Sums]]:
        future: Future[list[Sums]] = Future()
        self._tasks.put((future, plan, group))
        return future

    def check(self) -> None:
        pass

    def close(self) -> None:
        self._closed.set()
        self._tasks.put(None)

    def _work(self, device: object) -> None:
        with jax.default_device(device):
            while task := self._tasks.get():
                future, plan, group = task
                try:
                    future.set_result(compute(plan, group, self.devices, self._closed.is_set))
                except BaseException as error:
                    future.set_exception(error)
        # Pass the signal to stop on to the next thread.
        self._tasks.put(None)


class ClusterPool:
    """A Dask cluster, with one piece in each task. Dask itself would wait for ever for a worker."""

    devices = 1
    # Enough to feed a large cluster, and few enough for its scheduler.
    backlog = 8192

    def __init__(self, client: distributed.Client, worker_timeout: float | None) -> None:
        self._client = client
        self._timeout = worker_timeout
        self._executor = client.get_executor(pure=False)
        self._pack = cache(cloudpickle.dumps)
        self._seen: set[object] = set()
        self._idle_since: float | None = None
        self._last_queued = -np.inf
        self._workers()

    def submit(self, plan: Plan, group: list[Piece]) -> Future[list[Sums]]:
        leaves, layout = jax.tree.flatten(plan.jobs)
        return self._executor.submit(_on_worker, self._pack(layout), leaves, plan._replace(jobs=[]), group)

    def check(self) -> None:
        if self._client.status != "running":
            raise ConnectionError("the Dask client has lost its scheduler, so the study cannot finish")
        if self._workers():
            self._idle_since = None
            return
        now = time.monotonic()
        if self._idle_since is None:
            self._idle_since = now
            _log.warning("The Dask cluster has no worker. Waiting for one.")
        if self._has_queued_jobs():
            self._last_queued = now
        waited = now - self._idle_since
        if self._timeout is not None:
            expired = waited > self._timeout
        else:
            expired = waited > QUEUE_SECONDS or min(waited, now - self._last_queued) > REPLACEMENT_SECONDS
        if expired:
            raise TimeoutError(
                f"the Dask cluster has had no worker for {waited:.0f} s: start some, or raise "
                "worker_timeout. With a checkpoint, the same call continues where this one stopped"
            )

    def close(self) -> None:
        if self._client.status == "running":
            self._executor.shutdown(wait=False)

    def _workers(self) -> set[object]:
        """The names of the workers that are running."""
        workers = self._client.scheduler_info(n_workers=-1).get("workers", {})
        names = {worker["name"] for worker in workers.values()}
        self._seen |= names
        return names

    def _has_queued_jobs(self) -> bool:
        """Whether a worker that was asked for has yet to start."""
        if self._client.cluster is None:
            # A bare scheduler knows of no queue, but its first workers may well be in one.
            return not self._seen
        return bool(self._client.cluster.requested - self._seen)


# Unpickling a user's function makes a new object, which JAX would compile anew for every task.
_unpack = lru_cache(256)(pickle.loads)


def _on_worker(layout: bytes, leaves: list[object], plan: Plan, group: list[Piece]) -> list[Sums]:
    return compute(plan._replace(jobs=_unpack(layout).unflatten(leaves)), group, devices=1)
