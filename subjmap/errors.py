"""The errors that callers may want to tell apart. Each is a ValueError."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, eq=False)
class CandidateDiagnostics:
    """Why one candidate embedding was rejected.

    Attributes:
        embedding: Its name.
        reason: The cause and the remedy.
        test: The test that it failed, or None if its model does not apply.
        states: The (T, dims) rejected states, for plotting, or None.
        statistics: What the validation measured.
    """

    embedding: str
    reason: str
    test: str | None = None
    states: Any = field(default=None, repr=False)
    statistics: dict[str, float] = field(default_factory=dict)


class NoMapError(ValueError):
    """No map explains the experience. ``candidates`` has the diagnostics of each one tried."""

    def __init__(self, message: str = "", candidates: Iterable[CandidateDiagnostics] = ()) -> None:
        super().__init__(message)
        self.candidates = tuple(candidates)


class DisconnectedError(NoMapError):
    """An embedding's model fits the experience, but cannot join all parts of it.

    ``rows`` are the indices of the observations that overlap no other part, if there are any.
    """

    def __init__(self, message: str = "", rows: Iterable[int] = ()) -> None:
        super().__init__(message)
        self.rows = list(rows)


class NoPlanError(ValueError):
    """The goal is unreachable, or the search met its bound first."""


class IncompatibleError(ValueError):
    """A stage does not fit the data or another stage."""


class PluginError(ValueError):
    """A component is unknown, claimed by two plugins, or breaks its contract."""


class FileFormatError(ValueError):
    """A file is damaged, too large, or not of the expected kind."""
