"""An incremental grid map: the symbols observed at each pose, and the blocked edges."""

import math
from collections import Counter
from collections.abc import Iterable

from subjmap_plugins.embeddings.lattice.lattice import Lattice
from subjmap_plugins.embeddings.lattice.transition_priors import NoiseRates, TransitionPriors

UNASSIGNED = -1
VOTE_POWER = 3
"""Odds grow as this power of the vote count, so a majority dominates but can be overturned."""
WALL_VOTE_LOG_ODDS = 4.0
"""Added to an edge's wall log odds by each blocked move, and subtracted by each traversal."""
MAX_WALL_LOG_ODDS = 11.0


class GridMap:
    """Accumulates votes, so that later visits can correct an error.

    Attributes:
        symbol_odds: For each pose, the odds of each observed symbol against an unobserved one.
        totals: For each pose, the sum of those odds.
        walls: For each attempted edge, ``pose * action_count + action``, its blocking probability.
        poses_by_symbol: For each symbol, the poses at which it was observed.
        starts: The number of episodes that began at each pose.
    """

    def __init__(self, lattice: Lattice, priors: TransitionPriors, rates: NoiseRates) -> None:
        self.lattice = lattice
        self.rates = rates
        self.steps = priors.build_step_priors(rates)
        self.symbol_odds: dict[int, dict[int, float]] = {}
        self.totals: dict[int, float] = {}
        self.walls: dict[int, float] = {}
        self.poses_by_symbol: dict[int, list[int]] = {}
        self.starts: Counter[int] = Counter()
        self._wall_odds: dict[int, float] = {}

    def add_rows(
        self, rows: Iterable[int], poses: Iterable[int], previous: int = UNASSIGNED
    ) -> None:
        """Add consecutive rows at ``poses``; ``previous`` is the pose of the preceding row."""
        action_count = len(self.lattice.turns)
        for row, pose in zip(rows, poses, strict=True):
            if pose != UNASSIGNED:
                symbol, action, wall, _, _, genuine_odds = self.steps[row]
                self._vote_for_symbol(pose, symbol, genuine_odds)
                if action < 0:
                    self.starts[pose] += 1
                elif previous != UNASSIGNED:
                    self._vote_on_wall(previous * action_count + action, pose == previous, wall)
            previous = pose

    def _vote_for_symbol(self, pose: int, symbol: int, genuine_odds: float) -> None:
        pose_odds = self.symbol_odds.setdefault(pose, {})
        odds = pose_odds.get(symbol, 0.0)
        if not odds:
            self.poses_by_symbol.setdefault(symbol, []).append(pose)
        pose_odds[symbol] = (
            odds ** (1 / VOTE_POWER) + genuine_odds ** (1 / VOTE_POWER)
        ) ** VOTE_POWER
        self.totals[pose] = self.totals.get(pose, 0.0) + pose_odds[symbol] - odds

    def _vote_on_wall(self, edge: int, stayed: bool, prior: float) -> None:
        odds = self._wall_odds.get(edge) or math.log(prior / (1 - prior))
        odds = self._wall_odds[edge] = odds + (
            WALL_VOTE_LOG_ODDS if stayed else -WALL_VOTE_LOG_ODDS
        )
        self.walls[edge] = 1 / (
            1 + math.exp(-max(-MAX_WALL_LOG_ODDS, min(odds, MAX_WALL_LOG_ODDS)))
        )
