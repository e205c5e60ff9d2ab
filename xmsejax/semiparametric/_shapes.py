"""The shapes of this package's arrays, for N samples and p parameters."""

from typing import Any

import jax
lazy from jaxtyping import Float

type Number = Float[jax.Array, ""]
type Theta = Float[jax.Array, " p"]
type Square = Float[jax.Array, "p p"]
type PerSample = Float[jax.Array, " N"]
type Slopes = Float[jax.Array, "p N"]
# The skewness and the kurtosis: numbers, or one for each sample.
type Moments = tuple[Float[jax.Array, "*N"], Float[jax.Array, "*N"]]

type Numbers = Any
"""An argument once it is checked, or whether it is valid: NumPy's unless it is traced."""
