"""Numerical code that is written once, and runs in NumPy on the host or in JAX under a trace.

Compiling a search takes seconds, and running it takes milliseconds. So a call on concrete numbers on a CPU
stays in NumPy. Such code takes its functions from ``namespace`` and its loops from this module.
"""

from collections.abc import Callable
from functools import wraps
from types import ModuleType
from typing import Concatenate

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap
from jax.extend.core import get_opaque_trace_state
lazy from jaxtyping import Bool, Float, Int

type Array = jax.Array | np.ndarray
# Leading axes, if any, run over a batch. There are n parameters and d tuned hyper-parameters.
type Scalar = Float[Array, "..."]
type Vector = Float[Array, "... n"]
type Matrix = Float[Array, "... n n"]
type Eta = Float[Array, "... d"]
type Mask = Bool[Array, "..."] | np.bool_
type Index = Int[Array, "..."]

EPSILON = float(np.finfo(float).eps)
TINY = 1e-300
"""Stands in for a divisor of zero."""


def is_traced(value: object) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))


def namespace(*values: object) -> ModuleType:
    """``jax.numpy`` if any of the arrays or pytrees is traced, and otherwise NumPy."""
    return jnp if is_traced(values) else np


def chosen_platform() -> str | None:
    """That of ``jax.default_device``, if the user set one."""
    chosen = jax.config.jax_default_device
    return getattr(chosen, "platform", chosen)


def on_cpu() -> bool:
    return (chosen_platform() or jax.default_backend()) == "cpu"


def is_eager() -> bool:
    """Whether the caller is outside every JAX transformation."""
    current = get_opaque_trace_state()
    with jax.core.eval_context():
        return current == get_opaque_trace_state()


def host_is_open() -> bool:
    """Whether work may run in NumPy. With an accelerator in use, it goes there."""
    return is_eager() and on_cpu()


def compile_briefly[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """``jax.jit`` for a program of matrix products, which the host calls: optimising it would gain nothing."""
    plain = jax.jit(function)
    brief = jax.jit(function, compiler_options={"xla_backend_optimization_level": 0})

    @wraps(function)
    def call(*arguments: P.args, **options: P.kwargs) -> T:
        return to_host(brief(*arguments, **options)) if is_eager() else plain(*arguments, **options)

    return call


def to_host[T](tree: T) -> T:
    """With NumPy arrays in place of JAX's, but for random keys."""

    def convert(leaf: Array) -> Array:
        return (
            leaf if isinstance(leaf, jax.Array) and not isinstance(leaf.dtype, np.dtype) else np.asarray(leaf)
        )

    return jax.tree.map(convert, tree)


def host_or_compiled[**P, T](function: Callable[P, T]) -> Callable[Concatenate[bool, P], T]:
    """``function``, after a first argument that says whether it can run in NumPy. If not, it is compiled."""
    compiled = jax.jit(function)

    def call(can_use_numpy: bool, /, *arguments: P.args, **options: P.kwargs) -> T:
        if not (can_use_numpy and host_is_open()):
            return compiled(*arguments, **options)
        with np.errstate(all="ignore"):
            return function(*to_host(arguments), **options)

    return call


def batched[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Marks an entry into array code, which broadcasts freely and reports NaN by a status, not a warning."""

    @wraps(function)
    def call(*arguments: P.args, **options: P.kwargs) -> T:
        with np.errstate(all="ignore"), jax.numpy_rank_promotion("allow"):
            return function(*arguments, **options)

    return call


def constant[T](tree: T) -> T:
    """``tree``, with no derivative."""
    return jax.lax.stop_gradient(tree) if is_traced(tree) else tree


def barrier[T](tree: T) -> T:
    """``tree``, which XLA must compute once and not again in each use."""
    return jax.lax.optimization_barrier(tree) if is_traced(tree) else tree


def select[T](condition: Mask, chosen: T, otherwise: T) -> T:
    """``where`` for two trees, with the condition along their leading axes."""
    xp = namespace(condition, chosen, otherwise)

    def where(first: Array, second: Array) -> Array:
        trailing = (1,) * (max(np.ndim(first), np.ndim(second)) - np.ndim(condition))
        return xp.where(xp.reshape(condition, np.shape(condition) + trailing), first, second)

    return jax.tree.map(where, chosen, otherwise)


def take[T](rows: T, indices: Index | int | slice) -> T:
    """The same rows of every array of a tree."""
    xp = namespace(rows, indices)
    return jax.tree.map(lambda leaf: xp.asarray(leaf)[indices], rows)


def put[T](rows: T, indices: Index, new: T) -> T:
    """``rows`` with ``new`` at ``indices``. On the host this overwrites ``rows``."""
    if is_traced((rows, indices, new)):
        return jax.tree.map(lambda old, part: jnp.asarray(old).at[indices].set(part), rows, new)
    for old, part in zip(jax.tree.leaves(rows), jax.tree.leaves(new), strict=True):
        old[indices] = part
    return rows


def concatenate[T](trees: list[T]) -> T:
    xp = namespace(trees)
    return jax.tree.map(lambda *leaves: xp.concatenate(leaves), *trees)


def for_any_problem(wanted: Mask) -> Mask:
    """``wanted``, or under ``vmap`` its union over the batch, which can then share the work."""
    return _union(wanted) if is_traced(wanted) else wanted


@custom_vmap
def _union(wanted: jax.Array) -> jax.Array:
    return wanted


_union.def_vmap(lambda _, batched, wanted: (_union(wanted.any(axis=0)), False))


def while_loop[T](xp: ModuleType, go_on: Callable[[T], Mask], step: Callable[[T], T], state: T) -> T:
    if xp is jnp:
        return jax.lax.while_loop(go_on, step, state)
    while go_on(state):
        state = step(state)
    return state


def iterate[T](xp: ModuleType, go_on: Callable[[T], Mask], step: Callable[[T], T], rows: T) -> T:
    """Step each row until its own ``go_on`` fails. The host steps only the rows that are still going."""
    if xp is jnp:
        return jax.lax.while_loop(
            lambda old: go_on(old).any(), lambda old: select(go_on(old), step(old), old), rows
        )
    while (going := go_on(rows)).all():
        rows = step(rows)
    rows = jax.tree.map(np.array, rows)
    while len(indices := np.flatnonzero(going)):
        rows = put(rows, indices, step(take(rows, indices)))
        going = go_on(rows)
    return rows


def fill_rows[T](xp: ModuleType, rows: T, wanted: Mask, function: Callable[[Index], T], width: int) -> T:
    """``rows``, with ``function(indices)`` in those that are ``wanted``, up to ``width`` at a time."""
    if xp is np:
        indices = np.flatnonzero(wanted)
        for first in range(0, len(indices), width):
            some = indices[first : first + width]
            rows = put(rows, some, function(some))
        return rows
    # XLA runs a batch of dense problems on one core of a CPU, where it would only wait for its slowest member.
    width = 1 if on_cpu() else min(width, np.size(wanted))
    queue = jnp.argsort(~jnp.asarray(wanted))
    count = jnp.sum(wanted)

    def fill(turn: jax.Array, rows: T) -> T:
        some = queue[jnp.minimum(turn * width + jnp.arange(width), count - 1)]
        return put(rows, some, function(some))

    return jax.lax.fori_loop(0, -(-count // width), fill, rows)


def each_row[T](xp: ModuleType, function: Callable[[Index], T], count: int, width: int) -> T:
    """``function(indices)`` for every index below ``count``, up to ``width`` at a time."""
    if count == 1:
        return function(np.arange(1))
    if xp is np:
        return concatenate(
            [function(np.arange(count)[first : first + width]) for first in range(0, count, width)]
        )
    return jax.lax.map(
        lambda index: take(function(index[None]), 0),
        jnp.arange(count),
        batch_size=None if on_cpu() else width,
    )


def map_jax_function[T](function: Callable[..., T], rows: tuple, width: int) -> T:
    """``vmap`` of a JAX function that is a pytree. The host pads to ``width`` rows, to compile it only once."""
    if is_traced((function, rows)) or not is_eager():
        return jax.vmap(function)(*rows)
    count = len(jax.tree.leaves(rows)[0])
    blocks = (np.minimum(np.arange(first, first + width), count - 1) for first in range(0, count, width))
    return take(
        concatenate([to_host(_vmapped(function, take(rows, block))) for block in blocks]), slice(count)
    )


@jax.jit
def _vmapped[T](function: Callable[..., T], rows: tuple) -> T:
    return jax.vmap(function)(*rows)
