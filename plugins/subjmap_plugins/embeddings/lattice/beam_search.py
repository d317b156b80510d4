"""A beam search over pose trajectories, each with its own local extension of the grid map."""

from operator import itemgetter
from typing import Any

from subjmap_plugins.embeddings.lattice.grid_map import GridMap

BEAM_WIDTH = 48
MIN_RELATIVE_WEIGHT = 1e-7
CONTRADICTION_LIKELIHOOD = 1e-3
CONTRADICTION_DECAY = 0.95
RELOCALIZATION_CONTRADICTIONS = 2.5
"""Above this decayed count of contradictions, any pose with the observed symbol is a candidate."""
JUMP_PROBABILITY = 1e-5
MAX_LOCAL_WALL_PROBABILITY = 0.9999

type Trajectory = tuple[float, int, int, dict[int, Any], Any]
"""Weight, pose, first pose, local map, and pose history as a linked list.

The local map holds what the grid map lacks: ``pose`` maps to its symbol and odds, and ``~edge`` to
a wall probability. It is copied on write. A tuple is several times faster to create than a class.
"""
type Extension = tuple[float, int, Trajectory, bool, float]
"""Weight, pose, parent, whether the symbol is new at that pose, and the wall posterior."""

NO_SYMBOLS: dict[int, float] = {}


class BeamSearch:
    """The most probable trajectories since ``row``, best first, with at most one per final pose."""

    def __init__(self, grid_map: GridMap, row: int, pose_priors: dict[int, float]) -> None:
        self.grid_map = grid_map
        self.row = row
        self._contradiction_count = 0.0
        self._increments = grid_map.lattice.increments.tolist()
        symbol, _, _, novel_likelihood, corruption_likelihood, genuine_odds = grid_map.steps[row]
        self.hypotheses: list[Trajectory] = []
        for pose, prior in pose_priors.items():
            odds = grid_map.symbol_odds.get(pose, NO_SYMBOLS).get(symbol, 0)
            likelihood = (odds + novel_likelihood) / (
                grid_map.totals.get(pose, 0) + 1
            ) + corruption_likelihood
            self.hypotheses.append(
                (prior * likelihood, pose, pose, {pose: (symbol, genuine_odds)}, (pose, None))
            )
        self.hypotheses.sort(key=itemgetter(0), reverse=True)

    def advance(self) -> None:
        """Process the next row. A contradiction lowers the likelihood but never ends the search."""
        self.row += 1
        symbol, action, _, _, _, genuine_odds = self.grid_map.steps[self.row]
        ranked = sorted(self._extend_trajectories().values(), key=itemgetter(0), reverse=True)
        max_weight = ranked[0][0]
        self.hypotheses = []
        for weight, target, (_, pose, first, local_map, history), is_new, wall in ranked[
            :BEAM_WIDTH
        ]:
            if weight < MIN_RELATIVE_WEIGHT * max_weight:
                break
            edge = pose * len(self._increments) + action
            if is_new or edge not in self.grid_map.walls:
                local_map = local_map | {~edge: min(wall, MAX_LOCAL_WALL_PROBABILITY)}
                if is_new:
                    local_map[target] = (symbol, genuine_odds)
            self.hypotheses.append(
                (weight / max_weight, target, first, local_map, (target, history))
            )

    def _extend_trajectories(self) -> dict[int, Extension]:
        """Return the best extension into each pose: a move, a blocked move or a jump."""
        grid_map = self.grid_map
        symbol_odds, totals, walls, action_failure = (
            grid_map.symbol_odds,
            grid_map.totals,
            grid_map.walls,
            grid_map.rates.action_failure,
        )
        symbol, action, wall_prior, novel_likelihood, corruption_likelihood, genuine_odds = (
            grid_map.steps[self.row]
        )
        increments = self._increments[action]
        headings, action_count = len(increments), len(self._increments)
        best: dict[int, Extension] = {}
        max_weight = 0.0
        for parent in self.hypotheses:
            weight, pose, _, local_map, _ = parent
            edge = pose * action_count + action
            wall = walls.get(edge) or local_map.get(~edge, wall_prior)
            increment = increments[pose % headings]
            stay = action_failure + (1 - action_failure) * wall if increment else 1.0
            for target, probability, wall_posterior in (
                (pose + increment, weight * (1 - stay), action_failure * wall),
                (pose, weight * stay, wall / stay),
            ):
                odds, total = (
                    symbol_odds.get(target, NO_SYMBOLS).get(symbol, 0.0),
                    totals.get(target, 0.0),
                )
                if local_entry := local_map.get(target):
                    total += local_entry[1]
                    if local_entry[0] == symbol:
                        odds += local_entry[1]
                probability *= (odds + novel_likelihood) / (total + 1) + corruption_likelihood
                if probability > MIN_RELATIVE_WEIGHT * max_weight and (
                    target not in best or probability > best[target][0]
                ):
                    is_new = 2 * odds < genuine_odds and (
                        not local_entry or local_entry[1] < 10 * genuine_odds
                    )
                    best[target] = (probability, target, parent, is_new, wall_posterior)
                    if probability > max_weight:
                        max_weight = probability
        self._contradiction_count = CONTRADICTION_DECAY * self._contradiction_count + (
            max_weight < CONTRADICTION_LIKELIHOOD
        )
        if (
            self._contradiction_count > RELOCALIZATION_CONTRADICTIONS
            and max_weight < CONTRADICTION_LIKELIHOOD
        ):
            for target in grid_map.poses_by_symbol.get(symbol, ()):
                probability = (
                    JUMP_PROBABILITY
                    * max_weight
                    * symbol_odds[target][symbol]
                    / (totals[target] + 1)
                )
                best.setdefault(
                    target, (probability, target, self.hypotheses[0], False, wall_prior)
                )
        return best

    def get_best_path(self, length: int) -> list[int]:
        """Return the last ``length`` poses of the best trajectory, oldest first."""
        poses, history = [], self.hypotheses[0][-1]
        for _ in range(length):
            pose, history = history
            poses.append(pose)
        return poses[::-1]

    def prune_local_maps(self) -> None:
        """Delete the local map entries that the grid map now contains."""
        symbol_odds, walls = self.grid_map.symbol_odds, self.grid_map.walls
        for index, (weight, pose, first, local_map, history) in enumerate(self.hypotheses):
            kept = {
                key: entry
                for key, entry in local_map.items()
                if key not in symbol_odds and ~key not in walls
            }
            self.hypotheses[index] = (weight, pose, first, kept, history)
