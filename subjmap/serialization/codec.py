"""Convert fitted objects to JSON and arrays, and back.

A file can name only the data types in scope, registered components, the types that an enclosing
object lists in ``saved_types``, and scikit-learn's estimators. No constructor is called with its
contents.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import numpy as np

from subjmap.arrays import Array
from subjmap.errors import PluginError
from subjmap.serialization.estimators import get_sklearn_classes, is_sklearn_estimator
from subjmap.serialization.schema import get_attributes, get_schema

FORMAT_VERSION = 2


class ComponentIndex(Protocol):
    """The part of a ``Registry`` that the codec uses."""

    def find_registration(self, component: object) -> Any: ...

    def factory(self, kind: str, name: str) -> Callable[..., Any]: ...


class Serializer:
    """Produces JSON values, and collects the arrays that they refer to in ``arrays``."""

    def __init__(self, registry: ComponentIndex) -> None:
        self.registry = registry
        self.arrays: dict[str, Array] = {}
        self._array_names: dict[int, str] = {}

    def encode(self, value: Any, path: str, types: tuple[type, ...]) -> Any:
        """``path`` names the value in error messages, and ``types`` are the data types in scope."""
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return {"array": self._store_array(value)}
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": repr(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if type(value) in (list, tuple):
            items = [self.encode(item, path, types) for item in value]
            return items if isinstance(value, list) else {"tuple": items}
        if type(value) is dict:
            pairs = [(key, self.encode(v, f"{path}.{key}", types)) for key, v in value.items()]
            return {"dict": [[self.encode(key, path, types), item] for key, item in pairs]}
        reference = self._encode_class(value, path, types)
        types += getattr(value, "saved_types", ())
        return reference | {"state": self.encode(_extract_state(value), path, types)}

    def _encode_class(self, value: object, path: str, types: tuple[type, ...]) -> dict[str, Any]:
        name = type(value).__name__
        if type(value) in types:
            return {"type": _get_tag(type(value), FORMAT_VERSION)}
        if registration := self.registry.find_registration(value):
            return {"component": [registration.kind, registration.name]}
        if is_sklearn_estimator(value) and get_sklearn_classes().get(name) is type(value):
            return {"sklearn": name}
        raise PluginError(
            f"cannot save {path}: a {name} is not an array, a JSON value or a registered "
            "component. Register a component's class in a plugin; make a derived attribute a "
            "cached_property, or define get_state() and set_state(state)"
        )

    def _store_array(self, array: Array) -> str:
        # Stages share arrays, which are then stored once.
        name = self._array_names.setdefault(id(array), str(len(self.arrays)))
        self.arrays[name] = array
        return name


class Deserializer:
    """Inverts ``Serializer``, for a file of the given format ``version``."""

    def __init__(
        self, registry: ComponentIndex, arrays: Mapping[str, Array], version: int = FORMAT_VERSION
    ) -> None:
        self.registry = registry
        self.arrays = arrays
        self.version = version

    def decode(self, node: Any, types: tuple[type, ...]) -> Any:
        match node:
            case None | bool() | int() | float() | str():
                return node
            case list():
                return [self.decode(item, types) for item in node]
            case {"array": name}:
                return self.arrays[name]
            case {"float": text}:
                return float(text)
            case {"tuple": items}:
                return tuple(self.decode(items, types))
            case {"dict": pairs}:
                return dict(self.decode(pairs, types))
            case {"type": tag, "state": state}:
                classes = {_get_tag(cls, self.version): cls for cls in types}
                return self._restore_instance(classes[tag], state, types)
            case {"component": [kind, name], "state": state}:
                return self._restore_instance(self.registry.factory(kind, name), state, types)
            case {"sklearn": name, "state": state}:
                return self._restore_instance(get_sklearn_classes()[name], state, types)
        raise ValueError("unknown entry")

    def _restore_instance(self, cls: Any, encoded: Any, types: tuple[type, ...]) -> Any:
        state = self.decode(encoded, types + getattr(cls, "saved_types", ()))
        if schema := get_schema(cls):
            state = schema.migrate_version_1(state) if self.version == 1 else state
            state = schema.resolve_attributes(state)
        if issubclass(cls, tuple):
            names = getattr(cls, "_fields", ())
            return tuple.__new__(cls, [state[name] for name in names] if schema else state)
        instance = cls.__new__(cls)
        if hasattr(instance, "set_state"):
            instance.set_state(state)
        else:
            vars(instance).update(state)
        return instance


def _get_tag(cls: type, version: int) -> str:
    if (schema := get_schema(cls)) is None:
        return cls.__name__
    return (version == 1 and schema.version_1_tag) or schema.tag


def _extract_state(value: Any) -> Any:
    if schema := get_schema(type(value)):
        return schema.extract_state(value)
    if hasattr(value, "get_state"):
        return value.get_state()
    return list(value) if isinstance(value, tuple) else get_attributes(value)
