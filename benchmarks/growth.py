"""The time and memory of operations at a usual size, and at ten times that."""

import tracemalloc
from collections.abc import Callable, Iterator
from typing import NamedTuple, Self

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import TransformObservation

from benchmarks.tables import measure_cpu_time
from tests.support import worlds

COLUMNS = ["Operation", "Input", "Seconds", "MB", "Time at 10×", "Memory at 10×"]
METHOD = (
    "Time is CPU time, the better of two calls if one takes under a second. Memory is the peak "
    "that Python and NumPy allocate."
)

type Operations = Iterator[tuple[str, Callable[[], object]]]


class Cost(NamedTuple):
    cpu_seconds: float
    peak_bytes: int

    @classmethod
    def measure(cls, operation: Callable[[], object]) -> Self:
        _, seconds = measure_cpu_time(operation)
        if seconds < 1:
            seconds = min(seconds, measure_cpu_time(operation)[1])
        # Tracing slows the operation, so it gets a call of its own.
        tracemalloc.start()
        operation()
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return cls(seconds, peak_bytes)


def measure_growth(operations: Callable[[int], Operations], size: int, unit: str) -> Iterator[list]:
    small, large = (
        {label: Cost.measure(operation) for label, operation in operations(each)}
        for each in (size, 10 * size)
    )
    for label, cost in small.items():
        yield build_growth_row(label, f"{size:,} {unit}", cost, large[label])


def build_growth_row(label: str, size: str, cost: Cost, large_cost: Cost | None = None) -> list:
    ratios = ["–", "–"]
    if large_cost is not None:
        ratios = [f"{ratio:.1f}×" for ratio in np.divide(large_cost, cost)]
    return [label, size, cost.cpu_seconds, cost.peak_bytes / 1e6, *ratios]


def create_colour_env() -> gym.Env:
    """A noisy sliding ImageBot with 200 × 200 images in false colour."""
    grey = worlds.make_env("cat", "sliding", view=200, arena=8)
    space = gym.spaces.Box(0, 255, (200, 200, 3), np.uint8)
    return TransformObservation(grey, lambda image: np.dstack([image, image // 2, ~image]), space)
