"""Kernels made of other kernels. Part ``i`` prefixes its hyper-parameters with ``"i."``, from 0."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from xmsejax._internal import checks
from xmsejax.kernels.base import Kernel


def _prefixed(parts: Iterable[dict[str, Any]]) -> dict[str, Any]:
    return {f"{index}.{name}": value for index, part in enumerate(parts) for name, value in part.items()}


class _Combined(Kernel):
    parts: tuple[Kernel, ...]

    def __init__(self, *parts: Kernel) -> None:
        if not parts or not all(isinstance(part, Kernel) for part in parts):
            raise ValueError(f"{type(self).__name__} takes one or more kernels, got {parts!r}")
        self._set(parts=parts)

    def part_orders(self, order: int) -> Sequence[int]:
        return [order] * len(self.parts)

    def _part_matrices(self, order: int, hyper: Mapping[str, Any]) -> list[jax.Array]:
        return [
            part.build(size, {name: hyper[f"{index}.{name}"] for name in part.parameters})
            for index, (part, size) in enumerate(zip(self.parts, self.part_orders(order), strict=True))
        ]

    @property
    def parameters(self) -> dict[str, Any]:
        return _prefixed(part.parameters for part in self.parts)

    def sizes(self, order: int) -> dict[str, tuple[int, ...]]:
        pairs = zip(self.parts, self.part_orders(order), strict=True)
        return _prefixed(part.sizes(size) for part, size in pairs)

    def validate(self) -> checks.Numbers:
        valid = np.True_
        for part in self.parts:
            valid &= part.validate()
        return valid


class Sum(_Combined):
    """The sum of kernels, also written ``a + b``."""

    def __init__(self, *parts: Kernel) -> None:
        super().__init__(
            *(term for part in parts for term in (part.parts if isinstance(part, Sum) else [part]))
        )

    def build(self, order: int, hyper: Mapping[str, Any]) -> jax.Array:
        first, *others = self._part_matrices(order, hyper)
        return sum(others, first)

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.parts))


class BlockDiagonal(_Combined):
    """One kernel for each consecutive block of parameters, such as the taps of each input.

    ``orders`` gives the size of each block; by default they are equal.
    """

    _static = ("orders",)
    orders: tuple[int, ...] | None

    def __init__(self, *parts: Kernel, orders: Sequence[int] | None = None) -> None:
        super().__init__(*parts)
        if orders is not None:
            orders = tuple(checks.as_count("orders", size, 1, checks.MAX_ORDER) for size in orders)
            if len(orders) != len(parts):
                raise ValueError(f"orders has {len(orders)} entries for {len(parts)} kernels")
        self._set(orders=orders)

    def part_orders(self, order: int) -> Sequence[int]:
        orders = self.orders or [order // len(self.parts)] * len(self.parts)
        if sum(orders) != order:
            raise ValueError(f"blocks of orders {list(orders)} do not add up to the order, {order}")
        return orders

    def build(self, order: int, hyper: Mapping[str, Any]) -> jax.Array:
        return jax.scipy.linalg.block_diag(*self._part_matrices(order, hyper))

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

    _static = ("negative",)
    kernel: Kernel
    negative: int

    def __init__(self, kernel: Kernel, negative: int) -> None:
        if not isinstance(kernel, Kernel):
            raise ValueError(f"TwoSided takes a kernel, got {kernel!r:.60}")
        self._set(kernel=kernel, negative=checks.as_count("negative", negative, 1, checks.MAX_ORDER - 1))

    def _reach(self, order: int) -> int:
        if order <= self.negative:
            raise ValueError(f"order {order} from lag {-self.negative} does not reach lag 0")
        return max(self.negative + 1, order - self.negative)

    @property
    def parameters(self) -> dict[str, Any]:
        return self.kernel.parameters

    def sizes(self, order: int) -> dict[str, tuple[int, ...]]:
        return self.kernel.sizes(self._reach(order))

    def validate(self) -> checks.Numbers:
        return self.kernel.validate()

    def build(self, order: int, hyper: Mapping[str, Any]) -> jax.Array:
        matrix, causal = self.kernel.build(self._reach(order), hyper), order - self.negative
        mirrored = matrix[self.negative : 0 : -1, self.negative : 0 : -1]
        return jax.scipy.linalg.block_diag(mirrored, matrix[:causal, :causal])

    def __repr__(self) -> str:
        return f"TwoSided({self.kernel}, {self.negative})"
