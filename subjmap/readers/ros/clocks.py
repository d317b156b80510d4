"""Estimate when each message was captured, from its stamp and the time of its receipt.

A stamp is exact, but its clock may be the sensor's own or a simulator's. A receive time is on the
recorder's clock, which all topics share, but it includes a latency that varies.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from subjmap.arrays import Array

# A minimum latency outside this range is an offset between clocks.
MIN_LATENCY_SECONDS, MAX_LATENCY_SECONDS = -0.05, 1.0
SHARED_CLOCK_TOLERANCE_SECONDS = 0.25
WINDOW_SECONDS = 2.0
MIN_DRIFT = 0.01  # seconds per second: a simulator's clock, and not a crystal's error


@dataclass(frozen=True, eq=False)
class MessageTimes:
    """The times of one topic's messages, in seconds.

    Attributes:
        stamps: Capture times on the publisher's clock, or receive times if it sets no stamps.
        offsets: What to add to each stamp to obtain the recorder's clock.
        rate: Seconds on the publisher's clock per second on the recorder's.
    """

    stamps: Array
    offsets: Array
    rate: float = 1.0

    @classmethod
    def estimate(cls, stamps: Array, receive_times: Array) -> Self:
        is_set = stamps != 0
        if 2 * len(np.unique(stamps[is_set])) <= len(stamps):
            return cls(receive_times, np.zeros(len(stamps)))
        latencies = receive_times - stamps
        stamps = np.where(is_set, stamps, receive_times - np.median(latencies[is_set]))
        latencies = receive_times - stamps
        elapsed = receive_times - receive_times.min()
        minima = latencies[_find_window_minima(elapsed, latencies)]
        if minima.min() >= MIN_LATENCY_SECONDS and np.quantile(minima, 0.75) <= MAX_LATENCY_SECONDS:
            return cls(stamps, np.zeros(len(stamps)))
        # The least delayed message in each window gives the offset there. Medians ignore a step.
        rows = _find_window_minima(elapsed, latencies)
        rows = rows if len(rows) > 2 else np.unique(elapsed, return_index=True)[1]
        slopes = np.diff(latencies[rows]) / np.diff(elapsed[rows])
        drift = float(np.median(slopes)) if len(slopes) else 0.0
        drift = drift if abs(drift) > MIN_DRIFT and drift < 1 else 0.0
        residuals = latencies - drift * elapsed
        rows = _find_window_minima(elapsed, residuals)
        offsets = drift * elapsed + np.interp(elapsed, elapsed[rows], residuals[rows])
        return cls(stamps, offsets, 1 - drift)

    @property
    def capture_times(self) -> Array:
        """Capture times on the recorder's clock."""
        return np.asarray(self.stamps + self.offsets)

    def convert_to(self, reference: MessageTimes) -> Array:
        """Return these times on the axis of ``reference.capture_times``.

        Where both topics use one clock, their stamps keep their exact differences.
        """
        order = reference.stamps.argsort()
        offsets = np.interp(self.stamps, reference.stamps[order], reference.offsets[order])
        both_differ = self.offsets.any() and reference.offsets.any()
        tolerance = MAX_LATENCY_SECONDS if both_differ else SHARED_CLOCK_TOLERANCE_SECONDS
        overlaps = (self.stamps >= reference.stamps.min()) & (self.stamps <= reference.stamps.max())
        if not overlaps.any() or abs(np.median((offsets - self.offsets)[overlaps])) > tolerance:
            return self.capture_times
        outside = self.stamps - np.clip(self.stamps, *reference.stamps[order[[0, -1]]])
        return np.asarray(self.stamps + offsets + outside * (1 / reference.rate - 1))


@dataclass(frozen=True, eq=False)
class Series:
    """One row of ``values`` for each message of a topic."""

    values: Array
    times: MessageTimes

    def take(self, rows: Array) -> Self:
        times = replace(
            self.times, stamps=self.times.stamps[rows], offsets=self.times.offsets[rows]
        )
        return type(self)(self.values[rows], times)

    def sort(self) -> Self:
        return self.take(self.times.capture_times.argsort(kind="stable"))


def _find_window_minima(elapsed: Array, values: Array) -> Array:
    """Return the row of the minimum value in each window of time."""
    windows = np.minimum(elapsed // WINDOW_SECONDS, max(0, elapsed.max() // WINDOW_SECONDS - 1))
    order = np.lexsort((values, windows))
    return np.asarray(order[np.unique(windows[order], return_index=True)[1]])
