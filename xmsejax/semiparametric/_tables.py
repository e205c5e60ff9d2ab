"""The rows of the results' tables."""

from typing import Any

import numpy as np


def parameter_names(count: int) -> list[str]:
    return [f"theta[{index}]" for index in range(count)]


def diagonal(covariance: Any) -> np.ndarray:
    return np.diagonal(np.atleast_2d(np.asarray(covariance)))
