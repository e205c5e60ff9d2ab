"""What every kernel is: named hyper-parameters, each fixed or free, and a matrix built from them."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from xmsejax._internal import checks
from xmsejax._pytree import Pytree
from xmsejax.kernels.ranges import SCALE, Free

Hyper = dict[str, jax.Array]


class Kernel(Pytree):
    """A prior covariance ``P``, linear in its scales. Fixed hyper-parameters are pytree leaves."""

    @property
    def has_wide_minima(self) -> bool:
        """Whether EB's cost is known to have few, wide minima in the shape, which a coarse grid finds."""
        return False

    @property
    def parameters(self) -> dict[str, Any]:
        """Each hyper-parameter by name: its fixed value, or a ``Free``."""
        raise NotImplementedError

    def sizes(self, order: int) -> dict[str, tuple[int, ...]]:
        """The array shape of each hyper-parameter."""
        return dict.fromkeys(self.parameters, ())

    def build(self, order: int, hyper: Mapping[str, Any]) -> jax.Array:
        """``P`` from every hyper-parameter, unchecked."""
        raise NotImplementedError

    def validate(self) -> checks.Numbers:
        """Raise for a concrete fixed value out of range; return whether the traced ones are in range."""
        raise NotImplementedError

    @property
    def tuned(self) -> dict[str, Free]:
        """The hyper-parameters to tune, in the order of the rows of A, B and D."""
        return {name: value for name, value in self.parameters.items() if isinstance(value, Free)}

    def matrix(self, order: int, **hyper: Any) -> jax.Array:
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
        given = {name: checks.as_floats(name, value, 0, 1) for name, value in hyper.items()}
        for name in given.keys() & self.tuned.keys():
            check_range(name, given[name], self.tuned[name])
        return self.build(order, self.parameters | given)

    def ranges(self, order: int) -> list[Free]:
        """The range of each entry of the vector of tuned values."""
        sizes = self.sizes(order)
        return [free for name, free in self.tuned.items() for _ in range(int(np.prod(sizes[name])))]

    def unpack(self, order: int, vector: jax.Array) -> Hyper:
        """Every hyper-parameter by name, given the vector of tuned values."""
        hyper, sizes, start = self.parameters, self.sizes(order), 0
        for name in self.tuned:
            stop = start + int(np.prod(sizes[name]))
            hyper[name], start = vector[start:stop].reshape(sizes[name]), stop
        return hyper

    def at(self, order: int, vector: jax.Array) -> jax.Array:
        """``P``, given the vector of tuned values."""
        return self.build(order, self.unpack(order, vector))

    def __add__(self, other: Kernel) -> Kernel:
        from xmsejax.kernels.combined import Sum

        return Sum(self, other)


def check_kernel(kernel: Any) -> None:
    if not isinstance(kernel, Kernel):
        raise ValueError(f"kernel must be a kernel such as xmsejax.kernels.TC(), got {kernel!r:.60}")


def check_range(name: str, value: checks.Numbers, free: Free) -> checks.Numbers:
    return checks.require(
        free.axis.admits(value).all(), lambda: f"{name} must lie in {free.axis}, got {value}"
    )


class Elementary(Kernel):
    """``scale`` times ``entry(k, l, **shape)``, with ``k`` a column and ``l`` a row of 1 to n."""

    _static: ClassVar[tuple[str, ...]] = ("defaults",)
    _scale_ranks: ClassVar[tuple[int, ...]] = (0,)
    defaults: tuple[tuple[str, Free], ...]
    values: tuple[Any, ...]
    entry: Callable[..., jax.Array]

    def _declare(self, scale: Any, **shape: tuple[Any, Free]) -> None:
        """Store each hyper-parameter, given as what the user passed and its default range."""
        declared = {"scale": (scale, SCALE), **shape}
        values = []
        for name, (given, default) in declared.items():
            if given is None or given is default:
                values.append(default)
            elif isinstance(given, Free):
                values.append(given.within(name, default))
            else:
                ranks = self._scale_ranks if name == "scale" else (0,)
                values.append(checks.as_floats(name, given, *ranks).copy())
        defaults = tuple((name, default) for name, (_, default) in declared.items())
        self._set(defaults=defaults, values=tuple(values))
        self.validate()

    @property
    def parameters(self) -> dict[str, Any]:
        return {name: value for (name, _), value in zip(self.defaults, self.values, strict=True)}

    def validate(self) -> checks.Numbers:
        valid = np.True_
        for (name, default), value in zip(self.defaults, self.values, strict=True):
            if not isinstance(value, Free):
                valid &= check_range(name, value, default)
        return valid

    def build(self, order: int, hyper: Mapping[str, Any]) -> jax.Array:
        index = jnp.arange(1, order + 1)
        shape = {name: jnp.asarray(value) for name, value in hyper.items() if name != "scale"}
        entries = jnp.asarray(self.entry(index[:, None], index[None, :], **shape), float)
        if entries.shape != (order, order):
            raise ValueError(f"{self} gives a matrix of shape {entries.shape}, but the order is {order}")
        return jnp.atleast_2d(hyper["scale"]) * entries

    def __repr__(self) -> str:
        pairs = zip(self.defaults, self.values, strict=True)
        given = [f"{name}={value}" for (name, default), value in pairs if value is not default]
        return f"{type(self).__name__}({', '.join(given)})"


class Custom(Elementary):
    """Your own kernel: ``scale * entry(k, l, **shape)``, for a pure JAX function ``entry``.

    ``k`` is a column and ``l`` a row of the integers 1 to n. Give each argument of ``entry`` as a number,
    as ``Free(low, high)``, or as one of the ranges ``DECAY``, ``CORRELATION`` and ``LENGTH``.

    >>> def ringing(k, l, decay, frequency):
    ...     return decay ** ((k + l) / 2) * jnp.cos(frequency * (k - l))
    >>> list(Custom(ringing, decay=0.9, frequency=Free(0, 3.14)).tuned)
    ['scale', 'frequency']
    """

    _static = ("defaults", "entry")

    def __init__(self, entry: Callable[..., jax.Array], *, scale: Any = None, **shape: Any) -> None:
        if not callable(entry):
            raise ValueError(f"entry must be a function of (k, l, ...), got {entry!r}")
        self._set(entry=entry)
        declared = {
            name: (None, given.standalone(name)) if isinstance(given, Free) else (given, Free())
            for name, given in shape.items()
        }
        if missing := [name for name, given in shape.items() if given is None]:
            raise ValueError(f"{missing[0]} must be a number or a Free(low, high)")
        self._declare(scale, **declared)
