"""The rows of the results' tables."""

import numpy as np
from jax.typing import ArrayLike


def parameter_names(count: int) -> list[str]:
    return [f"theta[{index}]" for index in range(count)]


def diagonal(covariance: ArrayLike) -> np.ndarray:
    return np.diagonal(np.atleast_2d(np.asarray(covariance)))
