"""Explicit tags and fields of saved objects, so that the file format survives renames."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

_REQUIRED = object()


@dataclass(frozen=True)
class Field:
    """One saved value.

    Attributes:
        types: A class or a union that the value must be an instance of. ``float`` admits ``int``.
        ndim: The number of axes that an array value must have.
        attribute: The attribute that holds the value, if it differs from the key.
        default: The value in files that were written before the field existed.
    """

    types: Any
    ndim: int | None = None
    attribute: str | None = None
    default: Any = _REQUIRED

    def accepts(self, value: object) -> bool:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, np.ndarray) and self.ndim not in (None, value.ndim):
            return False
        return isinstance(value, self.types) or (
            isinstance(value, int) and isinstance(0.0, self.types)
        )


ARRAY = Field(np.ndarray)
VECTOR = Field(np.ndarray, 1)
MATRIX = Field(np.ndarray, 2)
OPTIONAL_VECTOR = Field(np.ndarray | None, 1)
OPTIONAL_MATRIX = Field(np.ndarray | None, 2)


@dataclass(frozen=True)
class Schema:
    """The saved form of one class; see ``saved_as``."""

    tag: str
    fields: Mapping[str, Field]
    version_1_tag: str | None
    version_1_keys: Mapping[str, str]

    def extract_state(self, instance: object) -> dict[str, Any]:
        """Return the values of ``instance`` by key, after checking that none would be lost."""
        attributes = get_attributes(instance)
        state = {
            key: attributes.pop(str(field.attribute))
            for key, field in self.fields.items()
            if field.attribute in attributes
        }
        if attributes:
            raise ValueError(f"{self.tag!r} declares no field for {', '.join(attributes)}")
        self.resolve_attributes(state)
        return state

    def resolve_attributes(self, state: Mapping[str, Any]) -> dict[str, Any]:
        """Check the saved values in ``state``, and return them by attribute name."""
        if unknown := sorted(map(str, state.keys() - self.fields.keys())):
            raise ValueError(f"{self.tag!r} has the unknown field(s) {', '.join(unknown)}")
        attributes = {}
        for key, field in self.fields.items():
            value = state.get(key, field.default)
            if value is _REQUIRED:
                raise ValueError(f"{self.tag!r} lacks the field {key}")
            if not field.accepts(value):
                found = f"{value.ndim}-D array" if isinstance(value, np.ndarray) else type(value)
                raise ValueError(f"the field {key} of {self.tag!r} cannot be a {found}")
            attributes[str(field.attribute)] = value
        return attributes

    def migrate_version_1(self, state: list[Any] | Mapping[str, Any]) -> dict[str, Any]:
        """Version 1 stored attributes by name, and named tuples by position."""
        if isinstance(state, list):
            return dict(zip(self.fields, state, strict=False))
        return {self.version_1_keys.get(name, name.rstrip("_")): v for name, v in state.items()}


def saved_as[T](
    tag: str,
    /,
    *,
    version_1_tag: str | None = None,
    version_1_keys: Mapping[str, str] | None = None,
    **fields: Any,
) -> Callable[[type[T]], type[T]]:
    """Declare how the instances of a class are saved. Subclasses do not inherit the declaration.

    Args:
        tag: The name of the type in a file. A component is found by its registered name instead.
        version_1_tag: The name of the class in version 1 files.
        version_1_keys: The key of each version 1 attribute that had another name.
        fields: A ``Field`` or a type for each key. A trailing underscore belongs to the attribute
            name only.
    """
    declared = {}
    for name, value in fields.items():
        field = value if isinstance(value, Field) else Field(value)
        declared[name.rstrip("_")] = replace(field, attribute=field.attribute or name)

    def register_schema(cls: type[T]) -> type[T]:
        _schemas[cls] = Schema(tag, declared, version_1_tag, version_1_keys or {})
        return cls

    return register_schema


def get_schema(cls: type) -> Schema | None:
    return _schemas.get(cls)


def get_attributes(instance: Any) -> dict[str, Any]:
    """Return the attributes of ``instance``, without those that a ``cached_property`` derives."""
    if isinstance(instance, tuple):
        return dict(instance._asdict())  # type: ignore[attr-defined]
    return {
        name: value
        for name, value in vars(instance).items()
        if not isinstance(getattr(type(instance), name, None), cached_property)
    }


_schemas: dict[type, Schema] = {}
