"""A binary Bayes filter for whether the agent is inside the map."""

from collections import deque

import numpy as np
from scipy.special import expit

from subjmap.arrays import Array

# The log odds are bounded before each update, since the agent may enter or leave at any step. So
# is each update, since consecutive observations share their errors.
PRIOR_LOG_ODDS_RANGE, UPDATE_RANGE = (-3.0, 4.0), (-6.0, 2.5)
LOST_LOG_ODDS = -5.2
# Weak evidence is mostly the map's error at that location, so a revisit adds little.
WEAK_LOG_ODDS_RANGE = (-0.6, 1.0)
REVISIT_WEIGHT, REVISIT_RADIUS_STEPS, REVISIT_MEMORY_COUNT = 0.1, 0.8, 12


class InsideFilter:
    """The log odds that the leading hypothesis is not an alias of unmapped space."""

    def __init__(self) -> None:
        self.log_odds = 0.0
        self._locations: deque[Array] = deque(maxlen=REVISIT_MEMORY_COUNT)

    @property
    def outside_probability(self) -> float:
        return float(expit(-self.log_odds))

    @property
    def lost(self) -> bool:
        return self.log_odds < LOST_LOG_ODDS

    def reset(self, log_odds: float, location: Array) -> None:
        """Start from the evidence of a global search, which found ``location``, in steps."""
        self.log_odds = float(log_odds)
        self._locations.clear()
        self._locations.append(location)

    def update(self, log_odds: float, location: Array) -> None:
        """Add the evidence of an observation at the predicted ``location``, in steps."""
        low, high = WEAK_LOG_ODDS_RANGE
        if low < log_odds < high and self._is_revisit(location):
            log_odds *= REVISIT_WEIGHT
        else:
            self._locations.append(location)
        self.log_odds = _clip(self.log_odds, *PRIOR_LOG_ODDS_RANGE) + _clip(log_odds, *UPDATE_RANGE)

    def _is_revisit(self, location: Array) -> bool:
        distances = np.linalg.norm(np.array(self._locations) - location, axis=1)
        return bool(distances.min() < REVISIT_RADIUS_STEPS)


def _clip(value: float, low: float, high: float) -> float:
    return float(min(max(value, low), high))
