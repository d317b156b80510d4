"""Turn the user's choice of stages into components, and fill in the rest with defaults."""

import copy
import inspect
from collections.abc import Iterable, Mapping
from typing import Any, Self
from weakref import WeakValueDictionary

from subjmap.components.hooks import Situation
from subjmap.components.kinds import KINDS
from subjmap.components.registry import Registry, get_installed_registry
from subjmap.components.sklearn_features import SklearnFeatures
from subjmap.errors import IncompatibleError, PluginError
from subjmap.serialization.estimators import is_sklearn_estimator
from subjmap.serialization.schema import get_attributes

_REQUIREMENTS = {
    "labels": "labelled (discrete) actions",
    "vectors": "continuous actions",
    "beams": "laser scans with beam geometry and known poses",
    "motions": "an embedding that learns each action's motion",
    "lattice": "an embedding whose states lie on a lattice, such as 'are-symbolic'",
}

# Objects that some map has fitted. A second fit gets a copy, or it would overwrite the first map.
_in_use: WeakValueDictionary[int, Any] = WeakValueDictionary()


class StageResolver:
    """The components of one fit.

    Args:
        requested: For each kind in use, a name, a class, an object, or None for the default.
        data: What the data provides, such as "labels".
    """

    def __init__(
        self,
        requested: Mapping[str, object],
        data: Iterable[str],
        *,
        seed: int = 0,
        registry: Registry | None = None,
    ) -> None:
        self.registry = registry or get_installed_registry()
        self.names: dict[str, str] = {}
        self.components: dict[str, Any] = {}
        self._data = frozenset(data)
        self._seed = seed
        for kind, choice in requested.items():
            if choice is not None:
                self._adopt(kind, choice)

    def resolve(self, *kinds: str, **known: Any) -> None:
        """Choose defaults for those of ``kinds`` still open, and refuse any that does not fit.

        ``known`` holds the ``Situation``'s transitions, features and scans, as far as they exist.
        """
        for kind in kinds:
            if kind not in self.components:
                self._adopt(kind, self.choose_default(kind, **known))
            for requirement in sorted(
                set(getattr(self[kind], "requires", ())) - self._collect_provided()
            ):
                description = _REQUIREMENTS.get(requirement, repr(requirement))
                raise IncompatibleError(
                    f"{self.describe(kind)} needs {description}, which this data and the other "
                    f"stages do not provide; choose another, or leave {kind}= unset"
                )

    def choose_default(self, kind: str, **known: Any) -> object:
        return self.registry.choose_default(
            kind, Situation(dict(self.names), self._collect_provided(), **known)
        )

    def replace(self, **choices: object) -> Self:
        """Return a resolver with ``choices``, which shares the other components with this one."""
        other = copy.copy(self)
        other.names, other.components = dict(self.names), dict(self.components)
        for kind, choice in choices.items():
            other._adopt(kind, choice)
        return other

    def exclude(self, *kinds: str) -> Self:
        """Return a resolver in which ``kinds`` are left to the defaults."""
        other = self.replace()
        for kind in kinds:
            del other.names[kind], other.components[kind]
        return other

    def duplicate(self, *kinds: str) -> Self:
        """Return a resolver with copies of the components of ``kinds``, for a second fit."""
        other = self.replace()
        other.components |= {k: _copy_component(self[k]) for k in kinds if k in self.components}
        return other

    def __getitem__(self, kind: str) -> Any:
        return self.components[kind]

    def describe(self, kind: str) -> str:
        """A stage as messages name it."""
        return f"the {KINDS[kind].noun} {self.names[kind]!r}"

    def _collect_provided(self) -> frozenset[str]:
        return self._data.union(*(getattr(c, "provides", ()) for c in self.components.values()))

    def _adopt(self, kind: str, choice: object) -> None:
        component = self._build(kind, choice)
        registration = self.registry.find_registration(component)
        name = registration.name if registration else type(component).__name__
        self.names[kind] = choice if isinstance(choice, str) else name
        if missing := [name for name in KINDS[kind].methods if not hasattr(component, name)]:
            raise PluginError(f"{self.describe(kind)} lacks the method(s) {', '.join(missing)}")
        if kind == "features" and is_sklearn_estimator(component):
            component = SklearnFeatures(component)
        self.components[kind] = component

    def _build(self, kind: str, choice: object) -> Any:
        if isinstance(choice, str | type):
            factory = self.registry.factory(kind, choice) if isinstance(choice, str) else choice
            seeded = "seed" in inspect.signature(factory).parameters
            return factory(seed=self._seed) if seeded else factory()
        if id(choice) in _in_use:
            return _copy_component(choice)
        if hasattr(choice, "__weakref__") and kind != "embedding":
            _in_use[id(choice)] = choice
        return choice


def _copy_component(component: Any) -> Any:
    """Copy a component without what a ``cached_property`` derived from an earlier fit."""
    duplicate = copy.deepcopy(component)
    if hasattr(duplicate, "__dict__"):
        for name in vars(duplicate).keys() - get_attributes(duplicate).keys():
            del vars(duplicate)[name]
    return duplicate
