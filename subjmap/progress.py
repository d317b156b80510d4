"""Let any stage report progress without passing a callback through every signature."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

type Progress = Callable[[str, int, int], None]
"""Called with a task's name, the work done and the work in all."""

_listener: ContextVar[Progress | None] = ContextVar("progress", default=None)


def report_progress(task: str, done: int, total: int) -> None:
    """Tell the current listener, if there is one, how far a task has come."""
    if listener := _listener.get():
        listener(task, done, total)


@contextmanager
def use_progress_listener(listener: Progress | None) -> Iterator[None]:
    """Send the reports made inside the block to ``listener``; None changes nothing."""
    token = _listener.set(listener or _listener.get())
    try:
        yield
    finally:
        _listener.reset(token)
