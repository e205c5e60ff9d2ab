"""Keep compiled programs between runs: compiling takes most of a first run."""

import re
import warnings
from contextlib import suppress
from pathlib import Path

import jax
import platformdirs

# Each command stores a few megabytes for a problem of a new size.
MAX_BYTES = 250_000_000
_UNREADABLE = re.compile(r"Error reading persistent compilation cache entry for '([\w.-]+)'")


def reuse_compilations() -> None:
    """Turn on JAX's persistent cache, in the user's cache folder unless JAX has been given another."""
    if jax.config.jax_compilation_cache_dir is None:
        folder = platformdirs.user_cache_path("xmsejax")
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)
        # Another run may be trimming too, and a cache is never a reason to stop.
        with suppress(OSError):
            trim(folder, MAX_BYTES)
    _replace_unreadable_entries(Path(jax.config.jax_compilation_cache_dir))


def trim(folder: Path, max_bytes: int) -> None:
    """Delete the least recently used files until the rest fit in ``max_bytes``."""
    files = {path: path.stat() for path in folder.rglob("*") if path.is_file()}
    total = 0
    for path in sorted(files, key=lambda path: files[path].st_atime, reverse=True):
        total += files[path].st_size
        if total > max_bytes:
            path.unlink()


def _replace_unreadable_entries(folder: Path) -> None:
    """JAX warns of a damaged entry and compiles afresh, but stores the result only if the entry is gone."""
    show_warning = warnings.showwarning

    def delete_or_show(message: Warning | str, *details: object, **options: object) -> None:
        if program := _UNREADABLE.match(str(message)):
            with suppress(OSError):
                for entry in folder.glob(f"{program[1]}-*-cache"):
                    entry.unlink()
        else:
            show_warning(message, *details, **options)  # type: ignore[arg-type]

    warnings.showwarning = delete_or_show
    warnings.filterwarnings("always", _UNREADABLE.pattern)
    warnings.filterwarnings("ignore", "Error writing persistent compilation cache")
