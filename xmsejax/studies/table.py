"""``study``: every estimator on every system and design, as one table."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from xmsejax._internal import checks
from xmsejax._internal.extras import require
from xmsejax.estimators import ML
from xmsejax.estimators.kinds import check_estimator
from xmsejax.sampling import MAX_REPLICATIONS, as_key
from xmsejax.simulation import Job, Totals, summarise
from xmsejax.status import Status
from xmsejax.studies.checkpoint import Checkpoint
from xmsejax.studies.pieces import Piece, Plan, run_pieces
from xmsejax.trial import Trial

if TYPE_CHECKING:
    import pandas as pd

MAX_ROWS = 10**7


def study(
    estimators: Any,
    systems: Any,
    designs: Any,
    replications: int = 1000,
    *,
    key: Any = 0,
    estimate_noise: bool = False,
    weight: Any = None,
    checkpoint: str | os.PathLike | None = None,
    client: Any = None,
    chunk_size: int | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """``simulate`` for each combination of an estimator, a system and a design: one row each.

    Each of the three is a mapping from names, a sequence (named by position) or a single item. A row holds
    the names, what ``simulate`` gives with the same options, and the number of draws with each status.

    The work runs on every local device, or on the cluster of a Dask ``client``. With a ``checkpoint``
    folder, the same call continues where an interrupted one stopped. The ``progress`` bar shows in a
    terminal or a notebook.
    """
    import pandas as pd

    replications = checks.as_count("replications", replications, 1, MAX_REPLICATIONS)
    if chunk_size is not None:
        chunk_size = checks.as_count("chunk_size", chunk_size, 1, 2**24)
    if client is not None and not isinstance(client, require("distributed", "dask").Client):
        raise ValueError(f"client must be a distributed.Client, got {client!r:.60}")
    if not isinstance(checkpoint, str | os.PathLike | None):
        raise ValueError(f"checkpoint must be the path of a folder, got {checkpoint!r:.60}")
    estimators, designs = _named("estimators", estimators), _named("designs", designs)
    if not isinstance(systems, Mapping) and isinstance(systems, Iterable):
        systems = list(systems.to_numpy() if isinstance(systems, pd.DataFrame) else systems)
        systems = [systems] if systems and np.ndim(systems[0]) == 0 else systems
    systems = _named("systems", systems)
    checks.as_count("the number of rows", len(estimators) * len(systems) * len(designs), 1, MAX_ROWS)

    key, jobs = as_key(key), []
    trials, seed = (
        list(_trials(systems, designs, weight, key, estimate_noise)),
        np.asarray(jax.random.key_data(key)),
    )
    for estimator in estimators.values():
        check_estimator(estimator)
        jobs += [Job(replace(trial, estimator=estimator, key=seed), replications) for trial in trials]
    plan = Plan(jobs, str(jax.random.key_impl(key)), chunk_size)
    store = None if checkpoint is None else Checkpoint.open(Path(checkpoint), plan, len(estimators), client)
    results = _collect(plan, store, client, progress)

    names = itertools.product(estimators, systems, designs)
    return pd.DataFrame(
        {"estimator": estimator, "system": system, "design": design, "replications": replications} | result
        for (estimator, system, design), result in zip(names, results, strict=True)
    )


def _named(name: str, given: Any) -> dict[Any, Any]:
    items = given if isinstance(given, Iterable) else [given]
    named = dict(items if isinstance(items, Mapping) else enumerate(items))
    if not named:
        raise ValueError(f"{name} is empty")
    return named


def _trials(systems: dict, designs: dict, *options: Any) -> Iterator[Any]:
    """Least squares on each system and design, checked before any work starts."""
    designs = {name: jax.device_get(design) for name, design in designs.items()}
    for (system, theta0), (name, design) in itertools.product(systems.items(), designs.items()):
        try:
            yield Trial.checked(ML(), theta0, design, *options)
        except ValueError as error:
            raise ValueError(f"system {system!r} with design {name!r}: {error}") from None


def _collect(plan: Plan, store: Checkpoint | None, client: Any, progress: bool) -> list[dict[str, Any]]:
    """Each row's results, from the pieces that are stored and those that have yet to run."""
    from rich.console import Console
    from rich.progress import Progress

    replications = plan.jobs[0].replications
    sizes = store.piece_sizes if store else [plan.piece_size(job) for job in plan.jobs]
    parts: list[dict[Piece, Totals]] = [{} for _ in plan.jobs]
    results: list[dict[str, Any]] = [{} for _ in plan.jobs]
    console = Console(stderr=True)
    bar = Progress(console=console, disable=not (progress and (console.is_terminal or console.is_jupyter)))
    task = bar.add_task("study", total=replications * len(plan.jobs))

    def add(piece: Piece, totals: Totals) -> None:
        row = parts[piece.row]
        row[piece] = totals
        if len(row) * sizes[piece.row] >= replications:
            # Summed in a fixed order, so that the order of finishing leaves no trace.
            results[piece.row] = _result(plan.jobs[piece.row], [row.pop(each) for each in sorted(row)])
        bar.advance(task, piece.stop - piece.first)

    def missing() -> Iterator[Piece]:
        for row, size in enumerate(sizes):
            for first in range(0, replications, size):
                piece = Piece(row, first, min(first + size, replications))
                if store and (totals := store.load(piece)) is not None:
                    add(piece, totals)
                else:
                    yield piece

    with bar, closing(run_pieces(plan, missing(), client)) as finished:
        for piece, totals in finished:
            if store:
                store.save(piece, totals)
            add(piece, totals)
    return results


def _result(job: Job, parts: list[Totals]) -> dict[str, Any]:
    totals = jax.tree.map(lambda *terms: sum(terms), *parts)
    summary = jax.device_get(summarise(job, [totals], {}))
    counts = {status.name.lower(): int(summary.status_counts[status]) for status in Status}
    return {name: float(getattr(summary, name)) for name in summary._shown} | counts
