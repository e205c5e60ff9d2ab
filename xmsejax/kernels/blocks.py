"""Kernels whose matrices are block diagonal."""

from collections.abc import Mapping, Sequence
from functools import reduce
from operator import add

import numpy as np

from xmsejax._internal import checks
from xmsejax._internal.arrays import Array, Mask, Matrix, namespace
from xmsejax._internal.module import static
from xmsejax.kernels.base import Combined, Kernel
from xmsejax.kernels.ranges import Free


def _block_diagonal(*blocks: Matrix) -> Matrix:
    xp = namespace(blocks)
    edges = np.cumsum([0, *(block.shape[-1] for block in blocks)]).tolist()
    padded = (
        xp.pad(block, [(0, 0)] * (block.ndim - 2) + [(start, edges[-1] - stop)] * 2)
        for block, start, stop in zip(blocks, edges, edges[1:], strict=False)
    )
    return reduce(add, padded)


class BlockDiagonal(Combined):
    """One kernel for each consecutive block of parameters, such as the taps of each input.

    ``orders`` gives the size of each block; by default they are equal.
    """

    orders: tuple[int, ...] | None = static()

    def __init__(self, *parts: Kernel, orders: Sequence[int] | None = None) -> None:
        super().__init__(*parts)
        if orders is not None:
            orders = tuple(checks.as_count("orders", size, 1, checks.MAX_ORDER) for size in orders)
            if len(orders) != len(parts):
                raise ValueError(f"orders has {len(orders)} entries for {len(parts)} kernels")
        self.orders = orders

    def part_orders(self, order: int) -> Sequence[int]:
        orders = self.orders or [order // len(self.parts)] * len(self.parts)
        if sum(orders) != order:
            raise ValueError(f"blocks of orders {list(orders)} do not add up to the order, {order}")
        return orders

    def build(self, order: int, hyper: Mapping[str, Array]) -> Matrix:
        return _block_diagonal(*self._part_matrices(order, hyper))

    def __repr__(self) -> str:
        orders = f", orders={self.orders}" if self.orders else ""
        return f"BlockDiagonal({', '.join(map(repr, self.parts))}{orders})"


class TwoSided(Kernel):
    """``kernel`` for taps that start ``negative`` lags before lag 0, decaying away from it both ways.

    The two sides share the hyper-parameters but are independent, so a jump at lag 0 leaks into neither.

    >>> from xmsejax.kernels import DI
    >>> TwoSided(DI(decay=0.5), 2).matrix(4, scale=8.0).diagonal().tolist()
    [1.0, 2.0, 4.0, 2.0]
    """

    kernel: Kernel
    negative: int = static()

    def __init__(self, kernel: Kernel, negative: int) -> None:
        if not isinstance(kernel, Kernel):
            raise ValueError(f"TwoSided takes a kernel, got {kernel!r:.60}")
        self.kernel = kernel
        self.negative = checks.as_count("negative", negative, 1, checks.MAX_ORDER - 1)

    def _reach(self, order: int) -> int:
        if order <= self.negative:
            raise ValueError(f"order {order} from lag {-self.negative} does not reach lag 0")
        return max(self.negative + 1, order - self.negative)

    @property
    def parameters(self) -> dict[str, Array | Free]:
        return self.kernel.parameters

    def sizes(self, order: int) -> dict[str, tuple[int, ...]]:
        return self.kernel.sizes(self._reach(order))

    def validate(self) -> Mask:
        return self.kernel.validate()

    def build(self, order: int, hyper: Mapping[str, Array]) -> Matrix:
        matrix = self.kernel.build(self._reach(order), hyper)
        causal = order - self.negative
        mirrored = matrix[..., self.negative : 0 : -1, self.negative : 0 : -1]
        return _block_diagonal(mirrored, matrix[..., :causal, :causal])

    def __repr__(self) -> str:
        return f"TwoSided({self.kernel}, {self.negative})"
