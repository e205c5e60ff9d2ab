"""A few numbers that stand for a computed array, whose last bits differ between machines and releases."""

import numpy as np
from jax.typing import ArrayLike

type Json = dict[str, Json] | list[Json] | str | float | bool | None

_PROJECTIONS = 3


def scattered(*shape: int) -> np.ndarray:
    """Numbers from −1 to 1 with no pattern, which depend on no random generator."""
    return np.cos(np.arange(1, np.prod(shape) + 1, dtype=float) ** 2).reshape(shape)


def sketch(values: ArrayLike, tolerance: float) -> Json:
    """Weighted sums of the values, which must agree to ``tolerance`` times the values' norm."""
    flat = np.ravel(np.asarray(values, float))
    finite = np.isfinite(flat)
    flat = np.where(finite, flat, 0.0)
    return {
        "about": (scattered(_PROJECTIONS, len(flat)) @ flat).tolist(),
        "within": float(tolerance * np.hypot.reduce(flat, initial=0.0)),
        "finite": int(finite.sum()),
    }


def agree(stored: Json, found: Json) -> bool:
    """Whether two descriptions are the same: their sketches within tolerance, and the rest exactly."""
    match stored, found:
        case {"about": list(about), "within": float(within)}, {"about": list(other)}:
            close = np.allclose(np.array(about), np.array(other), rtol=0, atol=within)
            return close and stored.get("finite") == found.get("finite")  # type: ignore[union-attr]
        case dict(left), dict(right):
            return left.keys() == right.keys() and all(agree(left[name], right[name]) for name in left)
        case list(first), list(second):
            return len(first) == len(second) and all(map(agree, first, second, strict=True))
    return stored == found
