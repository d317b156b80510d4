"""Results as Markdown tables."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass


@dataclass
class Table:
    """Measured figures, and in a sentence or three how they were measured."""

    title: str
    method: str
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]

    def to_markdown(self) -> str:
        rows = [self.columns, ["---"] * len(self.columns), *self.rows]
        lines = ["| " + " | ".join(map(format_field, row)) + " |" for row in rows]
        return "\n".join([f"### {self.title}", "", self.method, "", *lines, ""])


def format_field(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def format_quantity(value: float, unit: str) -> str:
    return f"{format_field(float(value))}{unit}"


def measure_wall_time[Result](function: Callable[[], Result]) -> tuple[Result, float]:
    """Return what ``function`` returns, and its wall time in seconds."""
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def measure_cpu_time[Result](function: Callable[[], Result]) -> tuple[Result, float]:
    """Return what ``function`` returns, and its CPU time in seconds."""
    start = time.process_time()
    return function(), time.process_time() - start
