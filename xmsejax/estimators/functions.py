"""Users' functions as parts of an estimator."""

import inspect
from collections.abc import Callable
from typing import Any

import jax
from jax.tree_util import Partial


def as_pytree(name: str, function: Any) -> Any:
    """A user's function as a pytree, so that any arrays that it holds stay traceable."""
    if not callable(function) or isinstance(function, type):
        raise ValueError(f"{name} must be a function, got {function!r:.60}")
    return Partial(function) if jax.tree_util.all_leaves([function]) else function


def needs_more(function: Callable[..., Any], arguments: int) -> bool:
    """Whether a function requires more than this many arguments."""
    try:
        inspect.signature(function).bind(*range(arguments))
    except TypeError:
        return True
    return False


def name_of(function: Any) -> str:
    return getattr(getattr(function, "func", function), "__name__", None) or repr(function)
