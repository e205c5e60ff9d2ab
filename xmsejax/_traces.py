"""``jax.jit`` whose traces can outlive the process. JAX's own cache saves compiling, but not tracing."""

import hashlib
import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from pathlib import Path
from typing import Any

import jax

from xmsejax._internal import checks
from xmsejax._internal.storage import describe, write_whole

folder: Path | None = None
"""Only the command line sets this: a key tells the package's own functions apart, but not a user's."""
_loaded: dict[str, tuple[Callable[..., Any], Any]] = {}


def stored_jit(function: Callable[..., Any]) -> Callable[..., Any]:
    """For positional arguments. Static settings go in the layout of a pytree."""
    plain = jax.jit(function)

    @wraps(function)
    def call(*arguments: Any) -> Any:
        if folder is None or checks.is_traced(arguments):
            return plain(*arguments)
        leaves, layout = jax.tree.flatten(arguments)
        signature = function.__module__, function.__name__, layout, [jax.typeof(leaf) for leaf in leaves]
        key = hashlib.sha256(describe((_installation(), signature)).encode()).hexdigest()
        if key not in _loaded:
            # The first run loads its own trace too, so that it compiles the same program as later ones.
            _loaded[key] = _load(_read(folder / key) or _trace(plain, layout, leaves, folder / key))
        program, result = _loaded[key]
        return result.unflatten(program(*leaves))

    return call


@cache
def _installation() -> str:
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    return f"{digest} {jax.__version__} {jax.default_backend()}"


def _read(path: Path) -> bytes | None:
    """None for a file that is missing or damaged, which is then made afresh."""
    with suppress(OSError):
        stored = path.read_bytes()
        if stored[:32] == hashlib.sha256(stored[32:]).digest():
            return stored[32:]
    return None


def _load(content: bytes) -> tuple[Callable[..., Any], Any]:
    program, result = pickle.loads(content)
    # Older JAX loads LAPACK only when it lowers a factorisation, which a stored trace skips.
    jax.jit(jax.numpy.linalg.cholesky).lower(jax.ShapeDtypeStruct((1, 1), float))
    return jax.jit(jax.export.deserialize(program).call), result


def _trace(function: Any, layout: Any, leaves: list[Any], path: Path) -> bytes:
    results = []

    def flat(*leaves: Any) -> list[Any]:
        outputs, result = jax.tree.flatten(function(*layout.unflatten(leaves)))
        results.append(result)
        return outputs

    exported = jax.export.export(jax.jit(flat))(*leaves)
    content = pickle.dumps((exported.serialize(), results[0]))
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, hashlib.sha256(content).digest() + content)
    return content
