"""Continuous dynamics with momentum, drift, delay, contact and noise."""

from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from subjmap.arrays import Array
from subjmap.components.embedded import Embedded, resolve_state_space
from subjmap.data.transitions import Transitions
from subjmap.geometry.coordinates import Coordinates
from subjmap.geometry.state_space import StateSpace
from subjmap.serialization.schema import MATRIX, VECTOR, saved_as
from subjmap_plugins.action_models.contacts import ContactPlanes
from subjmap_plugins.action_models.force_basis import ForceBasis
from subjmap_plugins.action_models.identification import (
    Equation,
    Trajectory,
    estimate_noise,
    identify_equation,
)

MIN_PROCESS_NOISE_FRACTION = 0.05  # Of the actions' effect.
MIN_NOISE_STEPS = 0.003
SPEED_QUANTILE, SPEED_MARGIN = 0.999, 1.1
NOISE_DEGREES_OF_FREEDOM = 4
MAX_CALIBRATION_ROWS = 3000
MIN_SLIDING_ROWS = 20
STATIONARY_FRACTION = 0.2  # Of a long move.
MAX_STATIONARY_RATE = 0.15
REPEAT_STEPS = 1e-5
MIN_REPEATS = 20
MIN_CATCH_UP_RATIO = 1.4


@saved_as(
    "dynamics",
    state_space_=StateSpace,
    delay_steps=int,
    momentum_=MATRIX,
    basis_=ForceBasis,
    weights_=MATRIX,
    mean_action_=VECTOR,
    late_gain_=MATRIX,
    max_speeds_=VECTOR,
    contacts_=ContactPlanes,
    process_variances_=VECTOR,
    measurement_variances_=VECTOR,
    move_variances_=VECTOR,
    has_stale_frames_=bool,
)
class Dynamics:
    """Predicts v' = A v + g(x) + B u and x' = x + v', then resolves contacts.

    Without momentum A is 0 and the state holds no velocity.

    Attributes:
        delay_steps: The steps between a command and its effect. ``predict`` takes the action that
            takes effect, so callers queue commands for this long.
        momentum_: (n, n) A, applied to row vectors.
        basis_: The regressors of the drift g and the gain B.
        weights_: (terms, n) Their coefficients.
        late_gain_: (k, n) The part of an action's impulse that moves x only in the next step.
        max_speeds_: (n,) The limit of each velocity.
        contacts_: The walls and joint limits.
        process_variances_: (n,) The variance that one step adds to each velocity or displacement.
        measurement_variances_: (n,) The variance of the encoder's frame-to-frame noise.
        move_variances_: (n,) The mean square of each displacement.
        has_stale_frames_: Whether the agent moves on while an observation repeats exactly.
    """

    saved_types = (ContactPlanes, ForceBasis)

    def fit(self, embedded: Embedded, transitions: Transitions) -> Self:
        self.state_space_ = resolve_state_space(embedded, transitions)
        vars(self).pop("coordinates", None)
        coordinates, step = self.coordinates, self.state_space_.step_length
        delay = int(embedded.details.get("delay_steps", 0))
        trajectory = Trajectory.from_embedded(embedded, transitions, coordinates, delay)
        is_repeat = np.linalg.norm(trajectory.moves, axis=1) < REPEAT_STEPS * step
        self.has_stale_frames_ = _detect_stale_frames(trajectory.moves, is_repeat)
        observed = trajectory
        if self.has_stale_frames_:
            trajectory = trajectory.interpolate(is_repeat)
            observed = trajectory.exclude(is_repeat | np.roll(is_repeat, 1))
        # An embedding that reports stale frames has interpolated their states itself.
        self.has_stale_frames_ |= bool(embedded.details.get("stale_fraction"))

        # Contacts bias the regression, and a drift would absorb them. So they are first located
        # without drift, and the transitions that touch them are excluded.
        moving = _exclude_blocked_moves(observed)
        equation = identify_equation(moving, coordinates, delay, degrees=(0,))
        contacts = ContactPlanes.fit(trajectory, moving, equation, coordinates, step)
        ends = trajectory.sources + trajectory.moves
        free = moving.exclude(contacts.find_touching(coordinates, ends))
        equation = identify_equation(free, coordinates, delay)
        self._adopt_equation(equation, trajectory)
        self._calibrate_noise(equation, free, trajectory)
        self.contacts_ = ContactPlanes.fit(trajectory, free, equation, coordinates, step)
        if not trajectory.has_momentum:
            self.contacts_ = replace(self.contacts_, sliding=self._fit_sliding(observed))
        return self

    @cached_property
    def coordinates(self) -> Coordinates:
        return Coordinates(self.state_space_)

    def predict(self, states: Array, actions: Array) -> Array:
        coordinates = self.coordinates
        return coordinates.to_states(self.advance(coordinates.from_states(states), actions))

    def sample(self, states: Array, actions: Array, rng: np.random.Generator) -> Array:
        coordinates = self.coordinates
        noise = rng.standard_t(NOISE_DEGREES_OF_FREEDOM, (len(states), coordinates.count))
        noise *= np.sqrt(self.process_variances_)
        return coordinates.to_states(self.advance(coordinates.from_states(states), actions, noise))

    def advance(self, points: Array, actions: Array, noise: Array | float = 0.0) -> Array:
        """``predict`` in minimal coordinates, with ``noise`` added to the force."""
        count = self.coordinates.count
        moves, velocities = self._integrate(points, actions, noise)
        moves, normals = self.contacts_.resolve(self.coordinates, points[:, :count], moves)
        if not self.coordinates.velocity_count:
            return points + moves
        if np.count_nonzero(normals):
            velocities -= np.minimum(np.vecdot(velocities, normals), 0)[:, None] * normals
        return np.concatenate([points[:, :count] + moves, velocities], axis=1)

    def predict_velocities(self, points: Array, actions: Array) -> Array:
        """The (P, n) velocity after one step, or its displacement, without contacts or limits."""
        if actions.ndim == 1:
            actions = actions[None].repeat(len(points), axis=0)
        velocities = self.basis_.evaluate(points, actions) @ self.weights_
        if self.coordinates.velocity_count:
            velocities += points[:, self.coordinates.count :] @ self.momentum_
        return velocities

    def _integrate(
        self, points: Array, actions: Array, noise: Array | float
    ) -> tuple[Array, Array]:
        velocities = self.predict_velocities(points, actions) + noise
        if not self.coordinates.velocity_count:
            return velocities, velocities
        velocities = np.minimum(np.maximum(velocities, -self.max_speeds_), self.max_speeds_)
        return velocities - (actions - self.mean_action_) @ self.late_gain_, velocities

    def _adopt_equation(self, equation: Equation, trajectory: Trajectory) -> None:
        count, vectors = self.coordinates.count, trajectory.transitions.vectors
        self.basis_, self.weights_ = equation.basis, equation.weights
        self.momentum_ = np.zeros((count, count))
        if trajectory.has_momentum:
            # The regression is on the central velocity, which contains half of the acceleration.
            half_damping = equation.weights[-count:] / 2
            inverse = np.linalg.pinv(np.eye(count) - half_damping)
            momentum = (np.eye(count) + half_damping) @ inverse
            self.momentum_ = momentum / max(1.0, np.abs(np.linalg.eigvals(momentum)).max())
            self.weights_ = equation.weights[:-count] @ inverse
        self.delay_steps = int(equation.lag)
        self.mean_action_ = vectors.mean(axis=0)
        self.late_gain_ = equation.lag % 1 * self.weights_[: vectors.shape[1]]

    def _calibrate_noise(
        self, equation: Equation, free: Trajectory, trajectory: Trajectory
    ) -> None:
        speeds = np.abs(trajectory.moves * trajectory.is_motion[:, None])
        self.max_speeds_ = SPEED_MARGIN * np.quantile(speeds, SPEED_QUANTILE, axis=0)
        process, measurement = estimate_noise(free, equation)
        floor = (MIN_NOISE_STEPS * self.state_space_.step_length) ** 2
        model_error = (MIN_PROCESS_NOISE_FRACTION * equation.effect) ** 2 / len(process)
        self.process_variances_ = np.maximum(process, floor + model_error)
        self.measurement_variances_ = measurement + floor
        self.move_variances_ = np.mean(np.minimum(speeds, self.max_speeds_) ** 2, axis=0) + floor

    def _fit_sliding(self, trajectory: Trajectory) -> float:
        """The least-squares ratio of observed to intended tangential motion during contacts."""
        rows = trajectory.find_rows(1)[:MAX_CALIBRATION_ROWS]
        if len(rows) < MIN_SLIDING_ROWS:
            return 1.0
        starts, observed = trajectory.sources[rows], trajectory.moves[rows]
        intended = self.predict_velocities(starts, trajectory.get_actions(self.delay_steps)[rows])
        moves, normals = self.contacts_.resolve(self.coordinates, starts, intended)
        tangents = moves - np.vecdot(moves, normals)[:, None] * normals
        tangents *= normals.any(axis=1, keepdims=True)
        if np.count_nonzero(tangents.any(axis=1)) < MIN_SLIDING_ROWS:
            return 1.0
        return float(np.clip(np.sum(tangents * observed) / np.sum(tangents**2), 0, 1))


def _exclude_blocked_moves(trajectory: Trajectory) -> Trajectory:
    """Drop the stationary transitions if they are so many that a robust fit could follow them."""
    lengths = np.linalg.norm(trajectory.moves, axis=1)
    is_stationary = lengths < STATIONARY_FRACTION * np.quantile(lengths, 0.9)
    if trajectory.has_momentum or is_stationary.mean() < MAX_STATIONARY_RATE:
        return trajectory
    return trajectory.exclude(is_stationary)


def _detect_stale_frames(moves: Array, is_repeat: Array) -> bool:
    """Whether the displacement after a repeated frame makes up for the missing one."""
    lengths, follows_repeat = np.linalg.norm(moves, axis=1), np.roll(is_repeat, 1)
    catch_ups, others = lengths[~is_repeat & follows_repeat], lengths[~is_repeat & ~follows_repeat]
    if min(len(catch_ups), len(others)) < MIN_REPEATS:
        return False
    return bool(np.quantile(catch_ups, 0.8) > MIN_CATCH_UP_RATIO * np.quantile(others, 0.8))
