"""Propose and score rigid transforms between the components of a pose graph.

A match between two components proposes a transform. It is scored on the rows around the match:
each row that lands near a row of the other component must have similar features.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from subjmap.arrays import Array, sample_evenly, wrap_angle
from subjmap.neighbours import nearest
from subjmap_plugins.embeddings.pose_graph.revisits import Revisits
from subjmap_plugins.embeddings.pose_graph.trajectory import HEADING, SCALE, Trajectory
from subjmap_plugins.embeddings.pose_graph.turn_operator import fit_turn_operator

BLOCK_ROWS = 64
"""Transforms are scored on blocks of at most this many rows, which are assumed to be rigid."""
SAMPLE_ROWS = 24
MAX_BLOCKS_PER_COMPONENT = 12
MAX_HYPOTHESES_PER_BLOCK = 12
MAX_ROTATED_ROWS = 400
HYPOTHESIS_CELL_STEPS = 1.0
COMPETING_DISTANCE_STEPS = 3.0
DRIFT_FRACTION = 0.25
"""Two blocks agree within the competing distance plus this fraction of their separation."""
OVERLAP_DEVIATION_STEPS = 0.8
POSE_ERROR_STEPS = 0.4
DISTANCE_EXPONENT = 0.8
"""Feature distance grows as this power of pose distance, over the first steps."""
NATS_PER_ROW = 4.0
CORRELATION_EXPONENT = 0.75
"""The weight of each of n rows at one position, as during a turn, is n to minus this power."""
ROTATED_HEADING_FRACTION = 0.05
"""With a turn operator, the weight of heading in the search for overlapping rows."""
COMPONENT_SPACING_STEPS = 1e4


class Hypotheses(NamedTuple):
    """Scored transforms. Each moves one of ``rows`` to ``poses``, in the frame of ``matches``.

    Attributes:
        scores: The log likelihood ratio against no overlap.
        margins: The score minus that of the best competitor, or minus 0 if that is higher.
        separations: The distance in steps to that competitor; infinite if there is none.
    """

    rows: Array
    matches: Array
    poses: Array
    scores: Array
    margins: Array
    separations: Array


def transform_poses(trajectory: Trajectory, samples: Array, rows: Array, poses: Array) -> Array:
    """Return the poses of (h, s) ``samples`` after moving (h,) ``rows`` rigidly to ``poses``."""
    origins, position = trajectory.poses[rows], trajectory.position
    changes = np.repeat(poses - origins, samples.shape[1], axis=0)
    offsets = (trajectory.poses[samples] - origins[:, None]).reshape(changes.shape)
    offsets[:, position] = trajectory.motions.to_map_frame(
        offsets[:, position], changes[:, HEADING], changes[:, SCALE]
    )
    return poses[:, None] + offsets.reshape(*samples.shape, poses.shape[1])


class Registration:
    """Finds transforms between components, from the current poses of ``trajectory``."""

    def __init__(self, trajectory: Trajectory, revisits: Revisits, step_changes: Array) -> None:
        self._trajectory, self._revisits, self._step_changes = trajectory, revisits, step_changes
        segments = trajectory.segments
        lengths = np.diff(segments.starts, append=segments.rows)[segments.episode]
        elapsed = segments.elapsed_steps
        is_first = np.diff(elapsed * np.ceil(lengths / BLOCK_ROWS) // lengths, prepend=0) > 0
        is_first |= elapsed == 0
        self._blocks = np.cumsum(is_first) - 1
        self._block_bounds = np.append(np.flatnonzero(is_first), segments.rows)
        self._turn_operator = fit_turn_operator(trajectory, revisits, step_changes)

    def find_hypotheses(self, labels: Array, ranks: Array, distance_ratio: float) -> Hypotheses:
        """Return transforms of components, given by (T,) ``labels``, into those of higher rank.

        A row supports a transform if its feature distance is below ``distance_ratio`` times the
        expected one.
        """
        rows, matches, poses = self._propose_transforms(labels, ranks)
        blocks, targets = self._blocks[rows], labels[matches]
        starts, lengths = self._block_bounds[blocks], np.diff(self._block_bounds)[blocks]
        samples = starts[:, None] + np.arange(SAMPLE_ROWS) * lengths[:, None] // SAMPLE_ROWS
        samples = np.column_stack([rows, samples])
        sample_poses = transform_poses(self._trajectory, samples, rows, poses)
        scores = self._score_overlap(samples, sample_poses, labels, targets, distance_ratio)

        competing_scores, separations = np.zeros(len(rows)), np.full(len(rows), np.inf)
        states = self._compose_states(sample_poses[:, 1::4])
        for shift in range(1, min(MAX_HYPOTHESES_PER_BLOCK, len(rows))):
            distances = np.linalg.norm(states[shift:] - states[:-shift], axis=2).mean(axis=1)
            competes = (blocks[shift:] == blocks[:-shift]) & (targets[shift:] == targets[:-shift])
            first = np.flatnonzero(competes & (distances > COMPETING_DISTANCE_STEPS))
            for one, other in ((first, first + shift), (first + shift, first)):
                is_better = scores[other] > competing_scores[one]
                competing_scores[one[is_better]] = scores[other[is_better]]
                separations[one[is_better]] = distances[first[is_better]]
        hypotheses = Hypotheses(
            rows, matches, poses, scores, scores - competing_scores, separations
        )
        order = np.argsort(-scores, kind="stable")
        best = order[_rank_within_groups((blocks * len(labels) + targets)[order]) == 0]
        return self._pool_blocks(Hypotheses(*(field[best] for field in hypotheses)), labels)

    def _propose_transforms(self, labels: Array, ranks: Array) -> tuple[Array, Array, Array]:
        """Return the rows, matches and poses of each block's best distinct transforms."""
        revisits, trajectory = self._revisits, self._trajectory
        rows, columns = np.nonzero(ranks[revisits.neighbours] > ranks[:, None])
        matches = revisits.neighbours[rows, columns]
        distances, turns = revisits.neighbour_distances[rows, columns], np.zeros(len(rows))
        if self._turn_operator is not None:
            parts = zip((rows, matches, distances, turns), self._match_rotated(ranks), strict=True)
            rows, matches, distances, turns = map(np.concatenate, parts)
        order = np.argsort(distances, kind="stable")
        order = order[(revisits.is_valid[rows] & revisits.is_valid[matches])[order]]
        blocks = self._blocks[rows[order]]
        best = np.sort(np.unique(blocks, return_index=True)[1])
        best = best[_rank_within_groups(labels[rows[order[best]]]) < MAX_BLOCKS_PER_COMPONENT]
        order = order[np.isin(blocks, blocks[best])]
        rows, matches, poses = rows[order], matches[order], trajectory.poses[matches[order]]
        poses[:, HEADING] -= turns[order]
        blocks = self._blocks[rows]
        first_poses = transform_poses(trajectory, self._block_bounds[blocks, None], rows, poses)[
            :, 0
        ]
        first_poses[:, HEADING] = wrap_angle(first_poses[:, HEADING])
        cells = np.round(first_poses * trajectory.lengths / HYPOTHESIS_CELL_STEPS)
        keys = _label_distinct_rows(np.column_stack([blocks, labels[matches], cells]))
        keep = np.sort(np.unique(keys, return_index=True)[1])
        keep = keep[_rank_within_groups(blocks[keep]) < MAX_HYPOTHESES_PER_BLOCK]
        keep = keep[np.argsort(blocks[keep], kind="stable")]
        return rows[keep], matches[keep], poses[keep]

    def _match_rotated(self, ranks: Array) -> tuple[Array, Array, Array, Array]:
        """Match some rows, at every heading, to the component of highest rank."""
        operator, features = self._turn_operator, self._revisits.features
        assert operator is not None
        rows, targets = np.flatnonzero(ranks < ranks.max()), np.flatnonzero(ranks == ranks.max())
        rows = rows[sample_evenly(len(rows), MAX_ROTATED_ROWS)]
        half_count = round(np.pi / operator.angle)
        turn_counts = np.tile(np.arange(-half_count, half_count), len(rows))
        rows = np.repeat(rows, 2 * half_count)
        distances, found = nearest(
            operator.rotate(features[rows], turn_counts), features[targets], 1
        )
        distances = distances[:, 0] / self._step_changes[rows]
        return rows, targets[found[:, 0]], distances, turn_counts * operator.angle

    def _score_overlap(
        self, samples: Array, poses: Array, labels: Array, targets: Array, distance_ratio: float
    ) -> Array:
        """Return the (h,) log likelihood ratios of (h, s) ``samples`` at their ``poses``."""
        revisits, trajectory, operator = self._revisits, self._trajectory, self._turn_operator
        is_used = (np.diff(samples, prepend=-1) != 0) & revisits.is_valid[samples]
        is_used[:, 1:] &= samples[:, 1:] != samples[:, :1]
        indices = np.nonzero(is_used)[0]
        rows, poses = samples[is_used], poses[is_used]
        others = np.flatnonzero(revisits.is_valid & np.isin(labels, targets))
        heading_weight = 1.0 if operator is None else ROTATED_HEADING_FRACTION
        points, queries = (
            np.column_stack(
                [self._compose_states(each, heading_weight), COMPONENT_SPACING_STEPS * label]
            )
            for each, label in (
                (trajectory.poses[others], labels[others]),
                (poses, targets[indices]),
            )
        )
        found = KDTree(points).query(queries, distance_upper_bound=2 * OVERLAP_DEVIATION_STEPS)[1]
        overlaps = found < len(others)
        indices, rows, others = indices[overlaps], rows[overlaps], others[found[overlaps]]
        offsets = trajectory.poses[others] - poses[overlaps]
        offsets[:, HEADING] = wrap_angle(offsets[:, HEADING])
        features, noise = revisits.features[rows], np.full(len(rows), revisits.noise_distance)
        if operator is not None:
            turn_counts = np.round(offsets[:, HEADING] / operator.angle)
            offsets[:, HEADING] -= turn_counts * operator.angle
            features = operator.rotate(features, turn_counts)
            noise = np.sqrt(noise**2 + np.abs(turn_counts) * operator.error**2)
        distances = np.linalg.norm(offsets * trajectory.lengths, axis=1)
        expected = np.sqrt(self._step_changes[rows] * self._step_changes[others])
        expected *= np.hypot(distances, POSE_ERROR_STEPS) ** DISTANCE_EXPONENT
        observed = np.linalg.norm(features - revisits.features[others], axis=1) + 1e-9
        log_ratios = np.log(distance_ratio * np.hypot(expected, noise) / observed).clip(-1, 1)
        positions = trajectory.compute_offsets(samples[indices, 0], rows)
        positions = positions[:, : max(trajectory.motions.position_dims, 1)]
        cells = _label_distinct_rows(np.column_stack([indices, positions.round()]))
        weights = np.bincount(cells)[cells] ** -CORRELATION_EXPONENT
        weights *= np.exp(-0.5 * (distances / OVERLAP_DEVIATION_STEPS) ** 2)
        return NATS_PER_ROW * np.bincount(indices, weights * log_ratios, len(samples))

    def _pool_blocks(self, hypotheses: Hypotheses, labels: Array) -> Hypotheses:
        """Let the blocks of a component vote, so that an aliased region cannot decide alone."""
        rows, matches, poses, _, margins, separations = hypotheses
        groups = _label_distinct_rows(np.column_stack([labels[rows], labels[matches]]))
        for group in np.flatnonzero(np.bincount(groups[margins > 0]) > 1):
            members = np.flatnonzero((groups == group) & (margins > 0))
            samples = np.tile(rows[members], (len(members), 1))
            states = self._compose_states(
                transform_poses(self._trajectory, samples, rows[members], poses[members])
            )
            own_states = self._compose_states(poses[members])
            distances = np.linalg.norm(states - own_states, axis=2)
            spans = np.linalg.norm(states - own_states[:, None], axis=2)
            agrees = distances < COMPETING_DISTANCE_STEPS + DRIFT_FRACTION * spans
            support = agrees @ margins[members]
            opposition = np.where(agrees, 0, support)
            margins[members] = support - opposition.max(axis=1)
            opposed = np.flatnonzero(~agrees.all(axis=1))
            separations[members[opposed]] = distances[opposed, opposition[opposed].argmax(axis=1)]
        return hypotheses

    def _compose_states(self, poses: Array, heading_weight: float = 1.0) -> Array:
        motions, flat = self._trajectory.motions, poses.reshape(-1, poses.shape[-1])
        states = motions.compose_states(flat[:, :HEADING], flat[:, HEADING], flat[:, SCALE])
        states[:, motions.position_dims :][:, :2] *= heading_weight
        return states.reshape(*poses.shape[:-1], states.shape[1])


def _rank_within_groups(groups: Array) -> Array:
    """Return how many earlier entries of ``groups`` have the same value as each entry."""
    order = np.argsort(groups, kind="stable")
    ranks = np.empty(len(groups), dtype=np.int64)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return ranks


def _label_distinct_rows(keys: Array) -> Array:
    """Return labels from 0 that are equal where the rows of ``keys`` are."""
    order = np.lexsort(keys.T)
    labels = np.empty(len(keys), dtype=np.int64)
    labels[order] = np.cumsum(np.diff(keys[order], axis=0, prepend=np.nan).any(axis=1)) - 1
    return labels
