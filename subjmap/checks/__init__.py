"""Contract checks for plugin authors to run from pytest."""

from collections.abc import Callable
from typing import Any

from subjmap.checks.optional_members import OPTIONAL_RULES
from subjmap.checks.rules import RULES
from subjmap.checks.sample import Sample, create_lattice_sample
from subjmap.checks.subject import ComponentUnderTest
from subjmap.components.kinds import KINDS
from subjmap.errors import PluginError

__all__ = ["Sample", "check_component"]


def check_component(kind: str, make: Callable[[], Any], sample: Sample | None = None) -> None:
    """Raise a ``PluginError`` that names the first rule which a component breaks.

    Args:
        kind: "features", "embedding", "action_model", "density" or "planner".
        make: The component's class, or any function that returns a new one.
        sample: Data for a component that cannot use the default, a walk on a small grid.
    """
    if kind not in KINDS:
        raise ValueError(f"unknown kind {kind!r}; the kinds are {', '.join(KINDS)}")
    subject = ComponentUnderTest(kind, make, sample or create_lattice_sample())
    for name, rule in (RULES[kind] | OPTIONAL_RULES).items():
        try:
            rule(subject)
        except Exception as error:
            cause = error if isinstance(error, PluginError) else repr(error)
            raise PluginError(
                f"the {KINDS[kind].noun} {getattr(make, '__name__', make)} breaks the rule "
                f"'{name}': {cause}"
            ) from error
