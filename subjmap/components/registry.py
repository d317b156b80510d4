"""Find plugins, and the components that they provide."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from importlib.metadata import entry_points
from typing import Any, NamedTuple

import pluggy

from subjmap.components import hooks
from subjmap.components.kinds import KINDS
from subjmap.errors import PluginError


class Registration(NamedTuple):
    """One component of one plugin."""

    kind: str
    name: str
    provider: str
    factory: Callable[..., Any]


class Registry:
    """The installed plugins, and any others given as modules or objects with hooks.

    Attributes:
        registrations: Every registered component.
        failures: Why each broken plugin was left out, by provider.
    """

    def __init__(self, plugins: Iterable[object] = ()) -> None:
        self.registrations: list[Registration] = []
        self.failures: dict[str, str] = {}
        self._manager = _create_manager()
        # One at a time: pluggy's own loader stops at a broken import and skips repeated names.
        for point in entry_points(group="subjmap"):
            self._add(
                f"{point.dist.name if point.dist else point.name} ({point.value})", point.load
            )
        for plugin in plugins:
            provider = getattr(plugin, "__name__", type(plugin).__name__)
            self._add(provider, partial(_instantiate, plugin))

    def list_names(self, kind: str) -> list[str]:
        return sorted(
            {registration.name for registration in self.registrations if registration.kind == kind}
        )

    def factory(self, kind: str, name: str) -> Callable[..., Any]:
        """The one class that is registered under a name."""
        registrations = [
            registration
            for registration in self.registrations
            if (registration.kind, registration.name) == (kind, name)
        ]
        noun = KINDS[kind].noun
        if not registrations:
            raise PluginError(
                f"no installed plugin provides the {noun} {name!r}; "
                f"the known ones are {', '.join(self.list_names(kind))}{self._describe_failures()}"
            )
        if len({registration.factory for registration in registrations}) > 1:
            providers = " and ".join(registration.provider for registration in registrations)
            raise PluginError(
                f"the {noun} {name!r} is provided by both {providers}; "
                "uninstall one, or pass the component as an object"
            )
        return registrations[0].factory

    def find_registration(self, component: object) -> Registration | None:
        """The registration of a component's class, if it has one."""
        return next(
            (
                registration
                for registration in self.registrations
                if registration.factory is type(component)
            ),
            None,
        )

    def choose_default(self, kind: str, situation: hooks.Situation) -> object:
        choice = self._manager.hook.subjmap_default(kind=kind, situation=situation)
        if choice is None:
            raise PluginError(
                f"no plugin suggests a default {KINDS[kind].noun}; "
                f"install subjmap with pip, or name one{self._describe_failures()}"
            )
        return choice

    def _add(self, provider: str, load: Callable[[], object]) -> None:
        try:
            plugin = load()
            registrations = _collect_registrations(plugin, provider)
        except (Exception, SystemExit) as error:
            self.failures[provider] = f"{type(error).__name__}: {error}"
            return
        if not self._manager.is_registered(plugin):
            self._manager.register(plugin, name=str(id(plugin)))
            self.registrations += registrations

    def _describe_failures(self) -> str:
        return "".join(f". {name} failed to load: {why}" for name, why in self.failures.items())


@cache
def get_installed_registry() -> Registry:
    """The registry of the installed plugins alone, made on first use."""
    return Registry()


def _instantiate(plugin: object) -> object:
    return plugin() if isinstance(plugin, type) else plugin


def _create_manager() -> pluggy.PluginManager:
    manager = pluggy.PluginManager("subjmap")
    manager.add_hookspecs(hooks)
    return manager


def _collect_registrations(plugin: object, provider: str) -> list[Registration]:
    # A manager of its own, so that a failure is this plugin's and leaves nothing behind.
    manager = _create_manager()
    manager.register(plugin)
    manager.check_pending()
    registrations = []
    for kind, (_, hook, _) in KINDS.items():
        for components in getattr(manager.hook, hook)():
            if not isinstance(components, Mapping) or not all(
                isinstance(name, str) and callable(factory) for name, factory in components.items()
            ):
                raise PluginError(f"{hook} must return a dict of names and classes")
            registrations += [
                Registration(kind, name, provider, make) for name, make in components.items()
            ]
    return registrations
