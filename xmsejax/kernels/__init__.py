"""Prior covariances of an impulse response.

A number fixes a hyper-parameter, ``Free(low, high)`` bounds one, and the others are tuned. In the formulas,
k and l run from 1 to n, and m = max(k, l).
"""

from xmsejax.kernels.base import Kernel, Sum
from xmsejax.kernels.blocks import BlockDiagonal, TwoSided
from xmsejax.kernels.catalog import CS, DC, DI, HF, SE, SS, TC, Diagonal, Fixed, Ridge
from xmsejax.kernels.elementary import Custom
from xmsejax.kernels.ranges import CORRELATION, DECAY, LENGTH, Free

__all__ = [
    "CORRELATION",
    "CS",
    "DC",
    "DECAY",
    "DI",
    "HF",
    "LENGTH",
    "SE",
    "SS",
    "TC",
    "BlockDiagonal",
    "Custom",
    "Diagonal",
    "Fixed",
    "Free",
    "Kernel",
    "Ridge",
    "Sum",
    "TwoSided",
]
