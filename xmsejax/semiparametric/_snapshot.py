"""A user's function as it is now, with the arrays that it closes over as pytree leaves.

``jit`` alone would reuse old code after a global in the function changed, and the implicit rule could not
reach a closed-over value that a caller differentiates.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import jax
from jax.extend.core import Jaxpr
from jax.typing import ArrayLike

from xmsejax._internal.module import Module, static


@dataclass(frozen=True)
class _Code:
    """Compiled code is reused while the function and the text of its trace are the same."""

    function: Callable[..., object] = field(hash=False)
    text: str
    jaxpr: Jaxpr = field(compare=False)


class Snapshot(Module):
    constants: list[jax.Array]
    code: _Code = static()

    def __call__(self, *arguments: jax.Array) -> jax.Array:
        return jax.core.eval_jaxpr(self.code.jaxpr, self.constants, *arguments)[0]


def snapshot(
    function: Callable[..., object], call: Callable[..., jax.Array], *examples: ArrayLike
) -> Snapshot:
    """Trace ``call(*examples)``, a new function object that calls ``function`` and returns one array."""
    traced = jax.make_jaxpr(call)(*examples)
    return Snapshot(list(traced.consts), _Code(function, str(traced.jaxpr), traced.jaxpr))
