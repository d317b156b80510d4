"""Make an environment from a name that a user typed."""

from collections.abc import Mapping
from typing import Any

import gymnasium


def make_environment(name: str, settings: Mapping[str, Any]) -> gymnasium.Env[Any, Any]:
    """``gymnasium.make``, raising ValueError for an unknown name or setting."""
    try:
        return gymnasium.make(name, **settings)
    except (gymnasium.error.Error, ImportError, TypeError) as error:
        raise ValueError(f"cannot make {name}: {error}") from error
