"""Immutable pytrees whose constructors may validate their arguments."""

import dataclasses
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform

import jax

T = TypeVar("T")


@dataclass_transform(frozen_default=True)
def record[T](cls: type[T]) -> type[T]:
    """A frozen dataclass that is a pytree. Fields with ``metadata={"static": True}`` are not leaves."""
    plain = cls.__repr__ is object.__repr__
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False, repr=plain)(cls))


class Pytree:
    """Attributes are children, except those named in ``_static``. JAX rebuilds without ``__init__``."""

    _static: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_node(cls, cls._flatten, cls._unflatten)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"{type(self).__name__} is immutable; build a new one to change {name}")

    def _set(self, **attributes: Any) -> None:
        vars(self).update(attributes)

    def _flatten(self) -> tuple[list[Any], Any]:
        names = tuple(sorted(name for name in vars(self) if name not in self._static))
        static = tuple((name, getattr(self, name)) for name in self._static)
        return [getattr(self, name) for name in names], (names, static)

    @classmethod
    def _unflatten(cls, layout: Any, children: Any) -> Self:
        names, static = layout
        instance = object.__new__(cls)
        instance._set(**dict(zip(names, children, strict=True)), **dict(static))
        return instance
