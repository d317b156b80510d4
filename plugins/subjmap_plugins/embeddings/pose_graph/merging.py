"""Merge disconnected episodes, by transforms that beat every competing transform."""

from functools import cached_property

import numpy as np
from scipy.special import expit

from subjmap.arrays import Array
from subjmap_plugins.embeddings.pose_graph.breaks import PRIOR_CUT_COUNT
from subjmap_plugins.embeddings.pose_graph.exact_odometry import find_shared_starts
from subjmap_plugins.embeddings.pose_graph.registration import (
    COMPETING_DISTANCE_STEPS,
    Hypotheses,
    Registration,
    transform_poses,
)
from subjmap_plugins.embeddings.pose_graph.revisits import Revisits
from subjmap_plugins.embeddings.pose_graph.submaps import label_components
from subjmap_plugins.embeddings.pose_graph.trajectory import HEADING, Trajectory

STRICT_DISTANCE_RATIO, RELAXED_DISTANCE_RATIO = 1.0, 1.3
DECISIVE_MARGIN_NATS = 3.0
MIN_SCORE_NATS = -3.0
MARGIN_LOGIT_SLOPE = 1.5
MAX_FRAGMENT_ROWS = 12
MAX_RESTORED_PROBABILITY = 0.35


class Components:
    """The partition of a trajectory's rows into sets that share a coordinate frame.

    Attributes:
        labels: (T,) Each row's component.
        anchors: (a, 2) The pairs of rows by which components were merged.
        anchor_turns: (a,) The heading of each anchor's second row minus that of its first.
        misplacement: (T,) The probability that a row's component was merged by a wrong transform.
        separations: (T,) The distance in steps to the likeliest alternative; infinite if unknown.
    """

    def __init__(self, trajectory: Trajectory, revisits: Revisits, step_changes: Array) -> None:
        self._trajectory, self._revisits, self._step_changes = trajectory, revisits, step_changes
        segments = trajectory.segments
        # Dead reckoning starts every episode at the origin, so these need no transform.
        self.anchors = np.empty((0, 2), dtype=np.int64)
        if trajectory.is_exact:
            self.anchors = find_shared_starts(segments.starts, revisits, step_changes)
        self._shared_start_count = len(self.anchors)
        self.anchor_turns = np.zeros(len(self.anchors))
        links = segments.episode[self.anchors]
        self.labels = label_components(len(segments.starts), links)[segments.episode]
        self.misplacement, self.separations = np.zeros((2, len(self.labels)))

    @cached_property
    def _registration(self) -> Registration:
        return Registration(self._trajectory, self._revisits, self._step_changes)

    def merge(self) -> bool:
        """Merge components on the strongest evidence available, and return whether there was any.

        Between two small components a symmetric alternative may be invisible, because the true
        overlap is with a third. Weaker evidence therefore only merges into the largest component.
        """
        sizes = np.bincount(self.labels)
        if sizes.max() == len(self.labels):
            return False
        ranks = np.argsort(np.argsort(sizes, kind="stable"))[self.labels]
        found = self._registration.find_hypotheses(self.labels, ranks, STRICT_DISTANCE_RATIO)
        if self._apply_hypotheses(found, found.margins > DECISIVE_MARGIN_NATS, ranks):
            return True
        if self._restore_cuts():
            return True
        is_largest = ranks == ranks.max()
        found = self._registration.find_hypotheses(self.labels, is_largest, RELAXED_DISTANCE_RATIO)
        # A fragment has too few rows to refute its best match, and too few to distort the map.
        is_fragment = sizes[self.labels[found.rows]] <= MAX_FRAGMENT_ROWS
        is_plausible = is_fragment | (found.scores > MIN_SCORE_NATS)
        # The best go first, since they add overlap with which to decide the others.
        min_margin = min(found.margins[is_plausible].max(initial=-np.inf), 2 * DECISIVE_MARGIN_NATS)
        is_accepted = is_plausible & (found.margins >= min_margin - DECISIVE_MARGIN_NATS)
        return self._apply_hypotheses(found, is_accepted, ranks)

    def detach_unconfirmed_episodes(self, is_inlier: Array) -> Array:
        """Detach the episodes that were merged on weak evidence, or that most matches contradict.

        An early merge cannot see competitors that the finished map shows. ``is_inlier`` masks the
        candidate revisits; the result is the mask of those that remain.
        """
        trajectory, revisits = self._trajectory, self._revisits
        episodes = trajectory.segments.episode
        ends = episodes[revisits.pairs]
        is_across = ends[:, 0] != ends[:, 1]
        is_voter = is_across & revisits.is_reliable
        distances = trajectory.compute_distances(revisits.pairs[is_voter])
        votes = np.where(distances < COMPETING_DISTANCE_STEPS, 1, -1)
        is_detached = np.bincount(ends[is_voter].ravel(), votes.repeat(2), episodes[-1] + 1) < 0
        is_detached[np.bincount(episodes).argmax()] = False
        is_detached[episodes[self.misplacement > 0]] = True
        if not is_detached.any():
            return is_inlier
        is_inlier = is_inlier & ~(is_detached[ends].any(axis=1) & is_across)
        is_kept = ~is_detached[episodes[self.anchors]].any(axis=1)
        is_kept |= np.isin(
            self.anchors[:, 0], trajectory.transitions.source[~trajectory.is_cut]
        ) & (np.diff(self.anchors)[:, 0] == 1)
        is_kept[: self._shared_start_count] = True
        self.anchors, self.anchor_turns = self.anchors[is_kept], self.anchor_turns[is_kept]
        links = np.vstack([ends[is_inlier], episodes[self.anchors]])
        self.labels = label_components(len(is_detached), links)[episodes]
        self.misplacement[:] = 0
        return is_inlier

    def _apply_hypotheses(self, found: Hypotheses, is_accepted: Array, ranks: Array) -> bool:
        """Apply the best accepted transform of each component, and return whether there was one."""
        accepted = np.flatnonzero(is_accepted)
        accepted = accepted[np.lexsort((-found.scores[accepted], -found.margins[accepted]))]
        accepted = accepted[np.unique(self.labels[found.rows[accepted]], return_index=True)[1]]
        offsets = found.poses - self._trajectory.poses[found.matches]
        # Larger components move first, so that every target is already in its final frame.
        for index in accepted[np.argsort(-ranks[found.rows[accepted]])]:
            rows = self._move_component(found.rows[index], found.matches[index], offsets[index])
            if found.margins[index] <= DECISIVE_MARGIN_NATS:
                self.misplacement[rows] = expit(-MARGIN_LOGIT_SLOPE * found.margins[index])
                self.separations[rows] = found.separations[index]
        return bool(len(accepted))

    def _restore_cuts(self) -> bool:
        """Merge by odometry across unresolved cuts that are probably not breaks.

        The cuts that matches have resolved update the prior probability of the others.
        """
        trajectory = self._trajectory
        cuts = np.flatnonzero(trajectory.is_cut)
        rows = trajectory.transitions.source[cuts]
        is_resolved = self.labels[rows] == self.labels[rows + 1]
        break_count = np.isin(cuts[is_resolved], trajectory.find_contradicted_cuts()).sum()
        probabilities = break_count + PRIOR_CUT_COUNT * trajectory.break_priors[cuts]
        probabilities /= is_resolved.sum() + PRIOR_CUT_COUNT
        is_restored = ~is_resolved & (probabilities < MAX_RESTORED_PROBABILITY)
        for cut, row in zip(cuts[is_restored], rows[is_restored], strict=True):
            if self.labels[row] != self.labels[row + 1]:
                trajectory.is_cut[cut], trajectory.moved[cut] = False, 1
                self._move_component(row + 1, row, trajectory.compute_commanded_moves()[cut])
        return bool(is_restored.any())

    def _move_component(self, row: int, match: int, offset: Array) -> Array:
        """Merge the component of ``row`` into that of ``match``, with ``row`` at ``offset``."""
        trajectory, rows = self._trajectory, np.flatnonzero(self.labels == self.labels[row])
        pose = trajectory.poses[match] + offset
        trajectory.poses[rows] = transform_poses(
            trajectory, rows[None], np.array([row]), pose[None]
        )[0]
        self.labels[rows] = self.labels[match]
        self.anchors = np.vstack([self.anchors, [match, row]])
        self.anchor_turns = np.append(self.anchor_turns, offset[HEADING])
        return rows
