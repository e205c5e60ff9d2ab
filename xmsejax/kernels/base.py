"""What every kernel is: named hyper-parameters, each fixed or free, and a matrix built from them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from operator import add, and_

import jax
lazy from numpy.typing import ArrayLike

from xmsejax._internal import checks
from xmsejax._internal.arrays import Array, Eta, Mask, Matrix
from xmsejax._internal.module import Module
from xmsejax.kernels.ranges import Free

type Hyper = dict[str, Array]


class Kernel(Module):
    """A prior covariance ``P``, linear in its scales. Fixed hyper-parameters are pytree leaves."""

    @property
    def parameters(self) -> dict[str, Array | Free]:
        """Each hyper-parameter by name: its fixed value, or a ``Free``."""
        raise NotImplementedError

    def sizes(self, order: int) -> dict[str, tuple[int, ...]]:
        """The array shape of each hyper-parameter."""
        return dict.fromkeys(self.parameters, ())

    def build(self, order: int, hyper: Mapping[str, Array]) -> Matrix:
        """``P`` from every hyper-parameter, unchecked.

        Leading axes of the values give a batch of matrices.
        """
        raise NotImplementedError

    def validate(self) -> Mask:
        """Raise for a concrete fixed value out of range; return whether the traced ones are in range."""
        raise NotImplementedError

    @property
    def tuned(self) -> dict[str, Free]:
        """The hyper-parameters to tune, in the order of the rows of A, B and D."""
        return {name: value for name, value in self.parameters.items() if isinstance(value, Free)}

    @property
    def fixed(self) -> Hyper:
        """The other hyper-parameters, with their values."""
        return {name: value for name, value in self.parameters.items() if not isinstance(value, Free)}

    def matrix(self, order: int, **hyper: ArrayLike) -> jax.Array:
        """The ``order`` by ``order`` matrix, given the tuned hyper-parameters.

        >>> from xmsejax.kernels import TC
        >>> TC(decay=0.5).matrix(2, scale=4.0).tolist()
        [[2.0, 1.0], [1.0, 1.0]]
        """
        order = checks.as_count("order", order, 1, checks.MAX_ORDER)
        if unknown := hyper.keys() - self.parameters.keys():
            raise ValueError(f"{self} has no hyper-parameter {sorted(unknown)}, only {list(self.parameters)}")
        if missing := self.tuned.keys() - hyper.keys():
            raise ValueError(f"matrix needs a value for {sorted(missing)}, which {self} tunes")
        sizes = self.sizes(order)
        given = {name: checks.as_floats(name, value, 0, len(sizes[name])) for name, value in hyper.items()}
        for name in given.keys() & self.tuned.keys():
            self.tuned[name].check(name, given[name])
        return jax.device_put(self.build(order, self.fixed | given))

    def ranges(self, order: int) -> tuple[Free, ...]:
        """The range of each entry of η, the vector of tuned values."""
        sizes = self.sizes(order)
        return tuple(free for name, free in self.tuned.items() for _ in range(math.prod(sizes[name])))

    def unpack(self, order: int, eta: Eta) -> Hyper:
        """Every hyper-parameter by name, given the tuned values."""
        sizes = self.sizes(order)
        hyper = {}
        start = 0
        for name, value in self.parameters.items():
            if isinstance(value, Free):
                stop = start + math.prod(sizes[name])
                value = eta[..., start:stop].reshape(eta.shape[:-1] + sizes[name])
                start = stop
            hyper[name] = value
        return hyper

    def at(self, order: int, eta: Eta) -> Matrix:
        """``P``, given the tuned values."""
        return self.build(order, self.unpack(order, eta))

    def __add__(self, other: Kernel) -> Kernel:
        return Sum(self, other)


def check_kernel(kernel: object) -> None:
    if not isinstance(kernel, Kernel):
        raise ValueError(f"kernel must be a kernel such as xmsejax.kernels.TC(), got {kernel!r:.60}")


class Combined(Kernel):
    """A kernel made of others. Part ``i`` prefixes its hyper-parameters with ``"i."``, from 0."""

    parts: tuple[Kernel, ...]

    def __init__(self, *parts: Kernel) -> None:
        if not parts or not all(isinstance(part, Kernel) for part in parts):
            raise ValueError(f"{type(self).__name__} takes one or more kernels, got {parts!r}")
        self.parts = parts

    def part_orders(self, order: int) -> Sequence[int]:
        return [order] * len(self.parts)

    def _part_matrices(self, order: int, hyper: Mapping[str, Array]) -> list[Matrix]:
        return [
            part.build(size, {name: hyper[f"{index}.{name}"] for name in part.parameters})
            for index, (part, size) in enumerate(zip(self.parts, self.part_orders(order), strict=True))
        ]

    @property
    def parameters(self) -> dict[str, Array | Free]:
        return _prefixed(part.parameters for part in self.parts)

    def sizes(self, order: int) -> dict[str, tuple[int, ...]]:
        pairs = zip(self.parts, self.part_orders(order), strict=True)
        return _prefixed(part.sizes(size) for part, size in pairs)

    def validate(self) -> Mask:
        return reduce(and_, [part.validate() for part in self.parts])


class Sum(Combined):
    """The sum of kernels, also written ``a + b``."""

    def __init__(self, *parts: Kernel) -> None:
        nested = (part.parts if isinstance(part, Sum) else [part] for part in parts)
        super().__init__(*[*terms for terms in nested])

    def build(self, order: int, hyper: Mapping[str, Array]) -> Matrix:
        return reduce(add, self._part_matrices(order, hyper))

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.parts))


def _prefixed[T](parts: Iterable[dict[str, T]]) -> dict[str, T]:
    return {f"{index}.{name}": value for index, part in enumerate(parts) for name, value in part.items()}
