"""Find how many coordinates there are, which are angles, and a first estimate of each."""

from typing import NamedTuple

import numpy as np

from subjmap.arrays import Array, wrap_angle
from subjmap_plugins.embeddings.encoder.angles import find_candidate_angles
from subjmap_plugins.embeddings.encoder.coordinates import (
    Coordinate,
    reduce_angles,
    stack_configurations,
)
from subjmap_plugins.embeddings.encoder.design import Design
from subjmap_plugins.embeddings.encoder.dynamics import estimate_structure
from subjmap_plugins.embeddings.encoder.noise import ResidualNoise
from subjmap_plugins.embeddings.encoder.positions import (
    MIN_EXPLAINED_FRACTION,
    MIN_RELATIVE_EXPLAINED_FRACTION,
    PositionSearch,
)
from subjmap_plugins.embeddings.encoder.prediction import NeighbourPredictor
from subjmap_plugins.embeddings.encoder.regression import compute_explained_moments
from subjmap_plugins.embeddings.encoder.timeline import Timeline

DRIFT_FUNCTION_COUNT = 24
STEPS_PER_DRIFT_FUNCTION = 100
# The momentum, and the ratio of the encoder's variance to the process variance.
FIRST_ORDER, SECOND_ORDER = (0.0, 30.0), (1.0, 300.0)
ANGLE_TEST_MODELS = (FIRST_ORDER, (0.96, 30.0))
SECOND_ORDER_MOMENTUM = 0.85
SECOND_ORDER_SLOWNESS_RATIO = 0.8
CHANCE_GAIN_FACTOR = 15.0
MAX_ERROR_RATE_BY_POSITIONS = 0.04
MAX_ERROR_RATE_BY_ANGLES = 0.2
REDUNDANT_FRACTION = 0.5
MIN_LOOP_STEADINESS = 0.5
MIN_LOOP_TURNS = 2.5
MAX_LOOP_SPEED_RATIO = 1.5


class Discovery(NamedTuple):
    """Positions, then angles. ``is_loop`` marks one angle that advances whatever the action."""

    coordinates: list[Coordinate]
    is_loop: bool = False


def discover_coordinates(
    design: Design, timeline: Timeline, slow: Array, features: Array
) -> Discovery:
    """The result has no coordinates if nothing follows the actions or advances steadily."""
    phases = find_candidate_angles(slow, timeline)
    controlled = _find_controlled(design, timeline, slow, phases) if timeline.actions.size else []
    loop = _find_loop(phases, timeline)
    if loop is None:
        return Discovery(controlled)
    if controlled:
        # On a fixed route the actions are functions of the progress along it. Otherwise the loop
        # is a distractor, unless it explains more of the observation than the actions do.
        by_loop, by_controlled = (
            NeighbourPredictor(each, timeline) for each in ([loop], controlled)
        )
        is_route = (
            by_loop.measure_explained_fraction(stack_configurations(controlled))
            > REDUNDANT_FRACTION
        )
        if not is_route and by_loop.measure_explained_fraction(
            features
        ) < by_controlled.measure_explained_fraction(features):
            return Discovery(controlled)
    return Discovery([loop], is_loop=True)


def _find_controlled(
    design: Design, timeline: Timeline, slow: Array, phases: list[Array]
) -> list[Coordinate]:
    drift_count = min(DRIFT_FUNCTION_COUNT, len(timeline) // STEPS_PER_DRIFT_FUNCTION)
    drift = np.column_stack([np.ones(len(timeline)), slow[:-1, :drift_count]])
    slow_design = Design(slow.astype(np.float32), timeline)
    first, second = (
        PositionSearch(
            design, slow_design, timeline, drift, ResidualNoise.from_ratio(timeline, *each)
        )
        for each in (FIRST_ORDER, SECOND_ORDER)
    )
    positions, slowness = first.find_leading_positions()
    alternative, alternative_slowness = second.find_leading_positions()
    if alternative_slowness < SECOND_ORDER_SLOWNESS_RATIO * slowness:
        positions = alternative
    if positions:
        predictor = NeighbourPredictor(positions, timeline)
        actions = timeline.delay_actions(estimate_structure(timeline, positions[:2]).delay_steps)
        phases = [
            each
            for each in phases
            if predictor.measure_phase_error_rate(each) > MAX_ERROR_RATE_BY_POSITIONS
            and not first.is_position_like(each, actions)
        ]
    angles = _select_angles(phases, slow, drift, timeline)
    if len(angles) == timeline.actions.shape[1] or not (angles or positions):
        return angles
    # At the true momentum and delay only positions follow a single action.
    structure = estimate_structure(timeline, angles or positions[:2])
    search = second if structure.momentum > SECOND_ORDER_MOMENTUM else first
    functions = list(search.find_functions(timeline.delay_actions(structure.delay_steps)).T)
    if not angles and not functions:
        return positions
    if angles:
        predictor = NeighbourPredictor(angles, timeline)
        functions = [
            each
            for each in functions
            if predictor.measure_explained_fraction(each) < REDUNDANT_FRACTION
        ]
    return [*(Coordinate(each, False) for each in functions), *angles]


def _find_loop(phases: list[Array], timeline: Timeline) -> Coordinate | None:
    """Return the steadiest of the slowest phases that keep advancing in one direction."""
    loops = []
    episodes = np.cumsum(~timeline.is_valid)[timeline.is_valid]
    for phase in phases:
        increments = wrap_angle(np.diff(phase))[timeline.is_valid]
        speed = abs(increments.mean())
        steadiness = speed / (np.abs(increments).mean() + 1e-30)
        turns = np.abs(np.bincount(episodes, increments)) / (2 * np.pi)
        if steadiness > MIN_LOOP_STEADINESS and turns[turns > 1].sum() > MIN_LOOP_TURNS:
            loops.append((speed, steadiness, phase * np.sign(increments.mean())))
    if not loops:
        return None
    max_speed = MAX_LOOP_SPEED_RATIO * min(each[0] for each in loops)
    return Coordinate(
        max((each for each in loops if each[0] < max_speed), key=lambda each: each[1])[2], True
    )


def _select_angles(
    phases: list[Array], slow: Array, drift: Array, timeline: Timeline
) -> list[Coordinate]:
    """Greedily accept the slow phases that explain actions which no real function explains."""
    if not phases:
        return []
    increments = wrap_angle(np.diff(np.column_stack(phases), axis=0))
    history = timeline.stack_action_history()
    moments = []
    for momentum, ratio in ANGLE_TEST_MODELS:
        noise = ResidualNoise.from_ratio(timeline, momentum, ratio)
        known = noise.whiten(np.hstack([noise.subtract_momentum(np.diff(slow, axis=0)), drift]))
        columns = noise.whiten(np.hstack([noise.subtract_momentum(increments), history]))
        explained = compute_explained_moments(known.T @ known, known.T @ columns)
        moments.append(columns.T @ columns - explained)
    speeds = np.sqrt(np.mean(increments[timeline.is_valid] ** 2, axis=0))
    # Uncorrelated but smooth series reach a multiple of the chance level of independent rows.
    min_gain = MIN_EXPLAINED_FRACTION + CHANCE_GAIN_FACTOR * history.shape[1] / len(timeline)
    accepted: list[Coordinate] = []
    remaining = list(range(len(phases)))
    while remaining and len(accepted) < timeline.actions.shape[1]:
        gains = np.max([_measure_gains(each, len(phases)) for each in moments], axis=0)
        remaining = [index for index in remaining if gains[index] > min_gain]
        if not remaining:
            break
        best = remaining[int(np.argmax((gains / speeds)[remaining]))]
        accepted.append(Coordinate(phases[best], True))
        min_gain = max(min_gain, MIN_RELATIVE_EXPLAINED_FRACTION * gains[best])
        moments = [
            each - np.outer(each[best], each[best]) / (each[best, best] + 1e-12) for each in moments
        ]
        predictor = NeighbourPredictor(accepted, timeline)
        remaining = [
            index
            for index in remaining
            if index != best
            and predictor.measure_phase_error_rate(phases[index]) > MAX_ERROR_RATE_BY_ANGLES
        ]
    return reduce_angles(accepted, timeline.is_valid)


def _measure_gains(moments: Array, phase_count: int) -> Array:
    """Return the squared partial correlation of each phase with the action columns after them."""
    products = moments[phase_count:, :phase_count]
    weights = np.linalg.lstsq(moments[phase_count:, phase_count:], products, rcond=1e-9)[0]
    return np.vecdot(products, weights, axis=0) / (np.abs(moments.diagonal()[:phase_count]) + 1e-12)
