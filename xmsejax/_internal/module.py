"""The package's one way to make a pytree."""

import annotationlib
import dataclasses
import inspect
from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Any, ClassVar, Self

import jax


def static(**options: Any) -> Any:
    """Declare a field that is part of the tree's structure and not a leaf, such as a size or a flag."""
    return dataclasses.field(metadata={"static": True}, **options)


class Module:
    """Each subclass is an immutable dataclass and a pytree. It may write its own ``__init__``.

    JAX rebuilds a tree without calling ``__init__``, so a constructor may validate its arguments.
    """

    _children: ClassVar[tuple[str, ...]] = ()
    _static: ClassVar[tuple[str, ...]] = ()
    _generates_init: ClassVar[bool] = True

    if TYPE_CHECKING:
        # Type checkers would give every subclass a new constructor, even one that inherits its own.
        def __init__(self, *fields: object, **named: object) -> None: ...

    def __init_subclass__(cls) -> None:
        _check_declarations(cls)
        cls._generates_init = cls._generates_init and "__init__" not in vars(cls)
        dataclasses.dataclass(init=cls._generates_init, eq=False, repr=False)(cls)
        fields = dataclasses.fields(cls)  # type: ignore[arg-type]
        cls._static = tuple(field.name for field in fields if field.metadata.get("static"))
        cls._children = tuple(field.name for field in fields if field.name not in cls._static)
        jax.tree_util.register_pytree_node(cls, cls._flatten, cls._unflatten)

    def __setattr__(self, name: str, value: object) -> None:
        if name in vars(self):
            raise AttributeError(f"{type(self).__name__} is immutable; build a new one to change {name}")
        if name not in self._children and name not in self._static:
            raise AttributeError(f"declare {name} as a field of {type(self).__name__}, as in '{name}: float'")
        vars(self)[name] = value

    def replace(self, **changes: object) -> Self:
        """A copy with these fields changed."""
        if unknown := changes.keys() - {*self._children, *self._static}:
            raise TypeError(f"{type(self).__name__} has no field {', '.join(sorted(unknown))}")
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), **changes)
        return copy

    def __repr__(self) -> str:
        fields = (f"{name}={getattr(self, name)!r}" for name in self._children + self._static)
        return f"{type(self).__name__}({', '.join(fields)})"

    def _flatten(self) -> tuple[list[object], Hashable]:
        children = [getattr(self, name) for name in self._children]
        return children, tuple([getattr(self, name) for name in self._static])

    @classmethod
    def _unflatten(cls, static_values: Any, children: Iterable[object]) -> Self:
        instance = object.__new__(cls)
        vars(instance).update(zip(cls._children + cls._static, (*children, *static_values), strict=True))
        return instance


def _check_declarations(cls: type[Module]) -> None:
    """Refuse what a dataclass would take in silence, and get wrong."""
    declared = annotationlib.get_annotations(cls, format=annotationlib.Format.FORWARDREF)
    for name in declared:
        inherited = [vars(base).get(name) for base in cls.__mro__[1:]]
        if any(inspect.isfunction(each) or isinstance(each, property) for each in inherited):
            raise TypeError(
                f"{cls.__name__}.{name} is a field with the name of an inherited method or property: "
                "rename the field, or to override the member leave out the annotation"
            )
    for name in (vars(cls).keys() - declared.keys()) & {*cls._children, *cls._static}:
        raise TypeError(
            f"{cls.__name__}.{name} needs an annotation, to change the default of an inherited field"
        )
