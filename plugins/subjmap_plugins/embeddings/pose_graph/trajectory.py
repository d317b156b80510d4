"""The poses of a recorded trajectory, and the odometry constraints between them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import block_array, block_diag, csr_array

from subjmap.arrays import Array, wrap_angle
from subjmap.data.transitions import Transitions
from subjmap.geometry.motions import Motions
from subjmap_plugins.embeddings.pose_graph.breaks import split_transitions
from subjmap_plugins.embeddings.pose_graph.least_squares import (
    Equations,
    build_combination_matrix,
    build_difference_matrix,
    build_interpolation_matrix,
    solve_least_squares,
)

HEADING, SCALE = -2, -1
ACTION_NOISE = 0.1
"""The prior standard deviation of a move, as a fraction of its size."""
EXACT_ACTION_NOISE = 0.003
"""The same for actions without noise, which covers the error of the learned motions."""
MIN_VARIANCE_FRACTION = 1e-3
"""The variance floor of a move at ``ACTION_NOISE``, as a fraction of the mean squared move."""
MAX_LOG_SCALE = 5.0
SEGMENT_STEPS = 24
NOMINAL_CHI_SQUARE = 0.45
"""The median chi-square residual of a segment, in a correct map at the assumed action noise."""
RIGID_KNOT_COUNT = 150
CUT_VARIANCE = 1e6
MAX_MOTION_RESIDUAL_STEPS = 1.0
MAX_NOISE_DEVIATIONS = 5.0


class RotationResiduals(NamedTuple):
    """(n,) Each turn's deviation from its command, and the fraction of variance that remains."""

    angles: Array
    variance_fractions: Array


class Trajectory:
    """Poses, initialized by dead reckoning with every episode at the origin.

    Attributes:
        poses: (T, d + 2) Position, unwrapped heading and log scale.
        moved: (n,) The probability that each transition was not blocked.
        is_cut: (n,) The suspected breaks, across which odometry does not constrain the poses.
        segments: The transitions, with an episode boundary at every initial cut.
        lengths: (d + 2,) The distance between states per unit of each column.
    """

    def __init__(
        self,
        transitions: Transitions,
        motions: Motions,
        moved: Array,
        rotation_residuals: RotationResiduals | None = None,
        noise: float = ACTION_NOISE,
        break_priors: Array | None = None,
    ) -> None:
        self.break_priors = np.zeros(len(moved)) if break_priors is None else break_priors
        self.is_cut = self.break_priors > 0
        self.transitions, self.motions = transitions, motions
        self.moved = np.where(self.is_cut, 0, moved)
        self.segments = split_transitions(transitions, np.flatnonzero(self.is_cut))
        self._noise = noise
        self._rotation_residuals = rotation_residuals or RotationResiduals(
            np.zeros(len(moved)), np.ones(len(moved))
        )
        d = motions.position_dims
        self.position = slice(0, d)
        self.lengths = np.array([*[1.0] * d, motions.heading_radius, motions.zoom_length])
        self.poses = np.zeros((transitions.rows, d + 2))
        links = np.column_stack([transitions.source, transitions.target])
        self._steps = build_difference_matrix(links, transitions.rows)
        for columns in (HEADING, SCALE, self.position):
            self.dead_reckon(columns)

    @property
    def is_exact(self) -> bool:
        return self._noise <= EXACT_ACTION_NOISE

    def dead_reckon(self, columns: int | slice) -> None:
        """Set some columns of the poses from the motions alone."""
        transitions = self.transitions
        moves = np.zeros_like(self.poses)
        moves[transitions.target] = self.moved[:, None] * self.compute_commanded_moves()
        travelled = moves[:, columns].cumsum(axis=0)
        self.poses[:, columns] = travelled - travelled[transitions.starts][transitions.episode]

    def compute_states(self) -> Array:
        poses = self.poses
        return self.motions.compose_states(
            poses[:, self.position], poses[:, HEADING], self._get_log_scales()
        )

    def compute_offsets(self, origins: Array, others: Array) -> Array:
        """Return the poses of ``others`` minus those of ``origins``, with wrapped headings."""
        offsets = self.poses.take(others, axis=0) - self.poses.take(origins, axis=0)
        offsets[..., HEADING] = wrap_angle(offsets[..., HEADING])
        return offsets

    def compute_distances(self, pairs: Array) -> Array:
        """Return the distance in steps between the poses of each of (m, 2) ``pairs`` of rows."""
        return np.linalg.norm(self.compute_offsets(*pairs.T) * self.lengths, axis=1)

    def compute_moves(self) -> Array:
        """Return (n, d + 2) moves in the agent's frame, including rotation residuals."""
        moves = self.motions.compute_moves(self.transitions.vectors)
        moves[:, HEADING] += self._rotation_residuals.angles
        return moves

    def compute_variances(self, moves: Array) -> Array:
        """Return the variances of (n, d + 2) ``moves``, isotropic in position."""
        sizes, moved = moves**2, self.moved[:, None]
        sizes[:, self.position] = sizes[:, self.position].sum(axis=1, keepdims=True)
        floor = MIN_VARIANCE_FRACTION * min(self._noise / ACTION_NOISE, 1) ** 2
        variances = sizes * moved * self._noise**2 + floor * sizes.mean(axis=0)
        variances[:, HEADING] *= self._rotation_residuals.variance_fractions
        variances[self.is_cut] = CUT_VARIANCE
        return variances + sizes * moved * (1 - moved)

    def compute_commanded_moves(self) -> Array:
        """Return the (n, d + 2) pose change of each action if it is not blocked."""
        source = self.transitions.source
        moves = self.compute_moves()
        headings = self.poses[source, HEADING] + moves[:, HEADING] / 2
        log_scales = self._get_log_scales()[source] + moves[:, SCALE] / 2
        moves[:, self.position] = self.motions.to_map_frame(
            moves[:, self.position], headings, log_scales
        )
        return moves

    def compute_chi_squares(self) -> Array:
        """Return each segment's squared odometry residual, in units of its variance."""
        odometry = self._build_odometry(self.position)
        starts = np.arange(0, len(self.moved), SEGMENT_STEPS)
        residuals = np.add.reduceat(odometry.residuals, starts)
        squares = np.sum(residuals**2, axis=1) / max(self.motions.position_dims, 1)
        return squares / np.add.reduceat(1 / odometry.weights, starts)

    def find_contradicted_cuts(self) -> Array:
        """Return the indices of the cuts across which the poses contradict the action."""
        cuts = np.flatnonzero(self.is_cut)
        rows = self.transitions.source[cuts]
        moves = self.compute_commanded_moves()[cuts]
        residuals = self.compute_offsets(rows, rows + 1) - moves
        residuals[:, HEADING] = wrap_angle(residuals[:, HEADING])
        errors, sizes = (np.linalg.norm(each * self.lengths, axis=1) for each in (residuals, moves))
        return cuts[errors > MAX_MOTION_RESIDUAL_STEPS + MAX_NOISE_DEVIATIONS * self._noise * sizes]

    def optimize_blocks(self, constraints: Equations, max_iterations: int) -> None:
        """Solve odometry and ``constraints`` for headings, then scales, then positions."""
        for columns in self._get_active_columns():
            own = self._select_columns(constraints, columns)
            self.poses[:, columns] += solve_least_squares(
                self._build_odometry(columns), own, max_iterations
            )
        self.poses[:, SCALE] -= self.poses[:, SCALE].mean()

    def optimize_jointly(self, constraints: Equations, max_iterations: int) -> None:
        """Take one Gauss-Newton step over positions and headings together."""
        if self.motions.turns is None or self.motions.position_dims != 2:
            return self.optimize_blocks(constraints, max_iterations)
        turning, shifting = self._build_odometry(slice(2, 3)), self._build_odometry(self.position)
        source, rows = self.transitions.source[:, None], self.transitions.rows
        x, y = (self.moved[:, None] * self.compute_commanded_moves()[:, :2]).T
        jacobian_x, jacobian_y = (
            build_combination_matrix(source, arm[:, None], rows) for arm in (y, -x)
        )
        steps = self._steps
        chain = block_array(
            [[steps, None, jacobian_x], [None, steps, jacobian_y], [None, None, steps]]
        )
        blocks = [
            self._select_columns(constraints, columns) for columns in (self.position, slice(2, 3))
        ]
        change = solve_least_squares(
            _stack_columns(chain.tocsr(), [shifting, turning]),
            _stack_columns(block_diag([constraints.matrix] * 3, format="csr"), blocks),
            max_iterations,
            self._build_rigid_basis(),
        )
        self.poses[:, :3] += change.reshape(3, rows).T
        if self.motions.zooms is not None:
            zoom = slice(3, 4)
            self.poses[:, zoom] += solve_least_squares(
                self._build_odometry(zoom), self._select_columns(constraints, zoom), max_iterations
            )

    def refine_motions(self) -> None:
        """Refit the motions to the poses, preserving their zeros and their overall scale."""
        motions, transitions = self.motions, self.transitions
        states = self.compute_states()
        observed = motions.compute_relative_moves(
            states[transitions.source], states[transitions.target]
        )
        errors = observed - self.compute_moves()
        errors[:, HEADING] = wrap_angle(errors[:, HEADING])
        weighted = transitions.vectors.T * self.moved**4
        gram, gradients = weighted @ transitions.vectors, weighted @ errors

        def refit(effects: Array, gradient: Array) -> Array:
            free = effects.reshape(len(effects), -1).any(axis=1)
            refitted = effects.astype(float)
            refitted[free] += np.linalg.solve(
                gram[free][:, free] + np.eye(free.sum()), gradient[free]
            )
            return refitted

        def refit_at_size(effects: Array, gradient: Array) -> Array:
            refitted = refit(effects, gradient)
            before, after = (np.sum(part * (gram @ part)) for part in (effects, refitted))
            return refitted * np.sqrt(before / after) if after else refitted

        turns, zooms = motions.turns, motions.zooms
        self.motions = replace(
            motions,
            shifts=refit_at_size(motions.shifts, gradients[:, self.position]),
            turns=None if turns is None else refit(turns, gradients[:, HEADING]),
            zooms=None if zooms is None else refit_at_size(zooms, gradients[:, SCALE]),
        )

    def _build_rigid_basis(self) -> csr_array:
        """Return the (3 T, 3 K) basis that interpolates rigid corrections between K knots."""
        weights = build_interpolation_matrix(self.transitions.rows, RIGID_KNOT_COUNT)
        centres = weights.T @ self.poses[:, :2] / weights.sum(axis=0)[:, None]
        knots = weights.indices.reshape(-1, 2)
        x, y = np.moveaxis(self.poses[:, None, :2] - centres[knots], -1, 0)
        lever_x, lever_y = (
            build_combination_matrix(knots, weights.data.reshape(-1, 2) * arm, len(centres))
            for arm in (-y, x)
        )
        return block_array(
            [[weights, None, lever_x], [None, weights, lever_y], [None, None, weights]],
            format="csr",
        )

    def _get_log_scales(self) -> Array:
        return self.poses[:, SCALE].clip(-MAX_LOG_SCALE, MAX_LOG_SCALE)

    def _get_active_columns(self) -> list[slice]:
        d, motions = self.motions.position_dims, self.motions
        parts = [(motions.turns, slice(d, d + 1)), (motions.zooms, slice(d + 1, d + 2))]
        parts.append((motions.shifts, self.position))
        return [columns for effects, columns in parts if effects is not None and effects.any()]

    def _build_odometry(self, columns: slice) -> Equations:
        moves = self.compute_commanded_moves()
        residuals = self.moved[:, None] * moves[:, columns] - self._steps @ self.poses[:, columns]
        return Equations(
            self._steps, residuals, 1 / self.compute_variances(moves)[:, columns.start]
        )

    def _select_columns(self, constraints: Equations, columns: slice) -> Equations:
        weights = constraints.weights * self.lengths[columns.start] ** 2
        return Equations(constraints.matrix, constraints.residuals[:, columns], weights)


def _stack_columns(matrix: csr_array, parts: list[Equations]) -> Equations:
    """Combine equations over several columns into equations over one stacked column."""
    residuals = np.concatenate([part.residuals.T.ravel() for part in parts])
    weights = np.concatenate([np.tile(part.weights, part.residuals.shape[1]) for part in parts])
    return Equations(matrix, residuals[:, None], weights)
