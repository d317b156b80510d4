"""Dead reckoning with the rigid motions of a preliminary map, in deterministic environments."""

import cmath
from collections.abc import Iterator, Sequence
from math import tau
from typing import Any, NamedTuple

import numpy as np

from subjmap.arrays import Array
from subjmap.data.experience import Experience
from subjmap.exploration.graph_strategy import MIN_REPEATED_FRACTION, measure_repeated_fraction
from subjmap.exploration.loop_closing import fit_preliminary_map
from subjmap.subjective_map import SubjectiveMap

SHIFT_RESOLUTION_STEPS = 0.05
MIN_TURN_RADIANS = 0.02
TURN_TOLERANCE = 0.02  # relative
MAX_CONFLICT_FRACTION = 0.05
MAPPING_STEPS = (600, 1500, 4000, 8000)  # of the preliminary maps, until one gives odometry
RIGID_EMBEDDINGS = ("are-symbolic", "are-graph")


class Pose(NamedTuple):
    """A position x + iy in steps, and a heading in radians. Every episode starts at the default."""

    position: complex = 0j
    heading: float = 0.0


class Move(NamedTuple):
    """One step of dead reckoning. If it was blocked, ``target`` is where it would have ended."""

    source: Pose
    primitive: int
    target: Pose
    is_blocked: bool

    @property
    def result(self) -> Pose:
        return self.source if self.is_blocked else self.target


class Odometry:
    """Integrates each primitive's motion, unless an unchanged observation implies a collision.

    Attributes:
        shifts: Each primitive's displacement in the agent's frame, as complex numbers.
        turns: Each primitive's rotation, in radians.
    """

    def __init__(self, shifts: Array, turns: Array) -> None:
        self.shifts, self.turns = shifts, turns
        self._passable_pairs: set[tuple[int, int]] = set()

    def mark_passable(self, observation: Array, primitive: int) -> None:
        """Record that ``primitive`` moves the agent where it has this observation."""
        self._passable_pairs.add((hash(observation.tobytes()), primitive))

    def track(self, pose: Pose, primitive: int, before: Array, after: Array) -> Move:
        """Return the move between the observations ``before`` and ``after``."""
        # Under perceptual aliasing, a move can leave the observation unchanged. It is not a
        # collision if the same primitive has moved the agent from the same observation before.
        if not np.array_equal(before, after):
            self.mark_passable(before, primitive)
        is_passable = (hash(before.tobytes()), primitive) in self._passable_pairs
        shift = complex(self.shifts[primitive])
        position = pose.position + shift * cmath.rect(1, pose.heading)
        target = Pose(position, pose.heading + float(self.turns[primitive]))
        return Move(pose, primitive, target, bool(shift) and not is_passable)

    def track_episode(self, observations: Array, primitives: Sequence[int]) -> Iterator[Move]:
        pose = Pose()
        for index, primitive in enumerate(primitives):
            move = self.track(pose, primitive, observations[index], observations[index + 1])
            pose = move.result
            yield move


def estimate_odometry(
    experience: Experience, actions: Sequence[Any], seed: int
) -> tuple[Odometry, list[Move]] | None:
    """Return the odometry for ``actions``, and the recorded moves, if it explains them."""
    for embedding in RIGID_EMBEDDINGS if _is_repeatable(experience) else ():
        # Only the motions are used, and they are checked more cheaply than a whole map.
        if (fitted := fit_preliminary_map(experience, embedding, seed)) is None:
            continue
        try:
            vectors = np.array([fitted.pipeline.action_set.encode(action) for action in actions])
        except ValueError:  # The map lacks an action.
            continue
        if estimate := _check_motions(fitted, vectors, experience):
            return estimate
    return None


def _check_motions(
    fitted: SubjectiveMap, vectors: Array, experience: Experience
) -> tuple[Odometry, list[Move]] | None:
    """Accept the motions of ``fitted`` if dead reckoning gives one observation for each pose."""
    motions = fitted.embedded.motions
    if motions is None or motions.zooms is not None or motions.position_dims not in (1, 2):
        return None
    moves = motions.compute_moves(vectors)
    shifts = moves[:, :-2] @ np.array([1, 1j])[: motions.position_dims]
    turns = _regularize_turns(moves[:, -2])
    # Rounding makes opposite actions cancel exactly, so that errors do not accumulate.
    shifts = np.round(shifts / SHIFT_RESOLUTION_STEPS) * SHIFT_RESOLUTION_STEPS
    odometry = Odometry(shifts * np.exp(0.5j * turns), turns)

    transitions = experience.transitions
    primitives = np.array(
        [np.abs(vectors - each).sum(axis=1).argmin() for each in transitions.vectors]
    )
    # The map's states reveal the moves that left the observation unchanged.
    positions = fitted.states[:, : motions.position_dims]
    distances = np.linalg.norm(
        positions[transitions.target] - positions[transitions.source], axis=1
    )
    has_moved = distances > np.abs(shifts[primitives]) / 2
    for row, primitive in zip(transitions.source[has_moved], primitives[has_moved], strict=True):
        odometry.mark_passable(experience.observations[row], int(primitive))
    recorded = _track_experience(odometry, experience, primitives)
    return None if recorded is None else (odometry, recorded)


def _track_experience(
    odometry: Odometry, experience: Experience, primitives: Array
) -> list[Move] | None:
    """Return the move of each transition, or None if returns to a pose contradict the odometry."""
    starts = experience.starts
    episodes = np.split(primitives, (starts - np.arange(len(starts)))[1:])
    moves = [
        move
        for start, episode in zip(starts, episodes, strict=True)
        for move in odometry.track_episode(experience.observations[start:], episode.tolist())
    ]
    conflicts = _measure_conflicts(moves, experience.observations[experience.transitions.target])
    return moves if conflicts <= MAX_CONFLICT_FRACTION else None


def _measure_conflicts(moves: list[Move], observations: Array) -> float:
    """The fraction of returns to a pose at which the observation differs from the first one."""
    first_rows: dict[bytes, int] = {}
    conflicts = []
    for row, move in enumerate(moves):
        if not move.is_blocked:
            pose = np.round([move.target.position, cmath.rect(1, move.target.heading)], 3) + 0j
            if (first_row := first_rows.setdefault(pose.tobytes(), row)) != row:
                conflicts.append(not np.array_equal(observations[first_row], observations[row]))
    return float(np.mean(conflicts)) if conflicts else 1.0


def _is_repeatable(experience: Experience) -> bool:
    """Whether all episodes start with one observation, and revisits give identical ones."""
    observations, transitions = experience.observations, experience.transitions
    if not (observations[experience.starts] == observations[0]).all():
        return False
    differences = observations[transitions.source] != observations[transitions.target]
    has_changed = differences.reshape(len(differences), -1).any(axis=1)
    arrivals = observations[transitions.target[has_changed]]
    return len(arrivals) > 0 and measure_repeated_fraction(arrivals) > MIN_REPEATED_FRACTION


def _regularize_turns(turns: Array) -> Array:
    """Equalize magnitudes that nearly agree, and round those that nearly divide a full turn."""
    sizes = np.maximum(np.abs(turns), MIN_TURN_RADIANS)
    is_similar = np.abs(sizes / sizes[:, None] - 1) < 2 * TURN_TOLERANCE
    sizes = is_similar @ sizes / is_similar.sum(axis=1)
    divisors = tau / np.maximum(np.round(tau / sizes), 1)
    sizes = np.where(np.abs(divisors / sizes - 1) < TURN_TOLERANCE, divisors, sizes)
    return np.where(np.abs(turns) > MIN_TURN_RADIANS, np.sign(turns) * sizes, 0.0)
