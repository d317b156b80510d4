"""Say in words what each action turned out to do."""

from operator import itemgetter

import numpy as np

from subjmap.arrays import Array, sample_evenly, wrap_angle
from subjmap.components.measurement import get_delay_steps
from subjmap.components.pipeline import Pipeline
from subjmap.data.actions import ActionSet
from subjmap.geometry.motions import Motions
from subjmap.geometry.projection import Projection

NEGLIGIBLE_FRACTION = 0.06
"""A turn or zoom below this fraction of the largest is taken for error, and omitted."""
NEGLIGIBLE_STEPS = 0.1
NO_EFFECT = "does nothing"
MAX_REGRESSION_ROWS = 20_000
MAX_DESCRIBED_AXES = 3
INVERSE_RELATIVE_TOLERANCE = 0.15


def describe_actions(motions: Motions, action_set: ActionSet) -> dict[str, str]:
    """Describe each label, or each component of a continuous action.

    A turn is positive if it is counter-clockwise on the map, which may mirror the world.
    """
    choices = motions.compute_moves(action_set.choices)
    thresholds = NEGLIGIBLE_FRACTION * np.abs(choices[:, -2:]).max(axis=0) + 1e-9
    if action_set.labels is None:
        return _describe_components(motions, action_set, thresholds)

    descriptions = {}
    for label, move in sorted(zip(action_set.labels, choices, strict=True), key=itemgetter(0)):
        effect = _describe_move(move, thresholds)
        inverse = _find_inverse(move, choices, thresholds)
        if effect and inverse is not None:
            other = action_set.labels[inverse]
            effect += "; undoes itself" if other == label else f"; undoes {other!r}"
        descriptions[str(label)] = effect or NO_EFFECT
    return descriptions


def describe_mean_effects(pipeline: Pipeline) -> dict[str, str]:
    """Describe actions by regressing the recorded changes of state, or of velocity, on them."""
    space, transitions, states = pipeline.state_space, pipeline.transitions, pipeline.states
    delay = get_delay_steps(pipeline.action_model)
    indices = delay + sample_evenly(len(transitions) - delay, MAX_REGRESSION_ROWS)
    before, after = states[transitions.source[indices]], states[transitions.target[indices]]
    changes = space.compute_increments(before, after)
    axes = Projection(space).all_axes[: changes.shape[1]]
    if space.velocity_count:
        changes = (after - before)[:, space.velocity_columns]
        axes = Projection(space).all_axes[-1 - space.velocity_count : -1]
    effects = np.linalg.lstsq(transitions.vectors[indices - delay], changes)[0]
    labels = pipeline.action_set.labels
    if labels is None:
        effects, suffix = effects[:-1], " per unit"
        names = [f"component {index}" for index in range(len(effects))]
    else:
        names, suffix = [str(label) for label in labels], " on average"
    is_notable = np.abs(effects) > NEGLIGIBLE_FRACTION * np.abs(effects).max()
    effects[:, space.position_count :][:, : space.angle_count] *= np.degrees(
        1 / np.array(space.angle_radii)
    )
    descriptions = {}
    for name, values, mask in zip(names, effects, is_notable, strict=True):
        parts = [f"{axes[i].name} by {values[i]:+.2g} {axes[i].unit}" for i in np.flatnonzero(mask)]
        descriptions[name] = (
            f"changes {' and '.join(parts[:MAX_DESCRIBED_AXES])}{suffix}"
            if parts
            else "has no mean effect"
        )
    return descriptions


def _describe_components(
    motions: Motions, action_set: ActionSet, thresholds: Array
) -> dict[str, str]:
    low, high = np.asarray(action_set.low, float), np.asarray(action_set.high, float)
    middle, half_range = (low + high) / 2, (high - low) / 2
    descriptions = {}
    for index, move in enumerate(
        motions.compute_moves(np.eye(action_set.width)[:-1] * half_range[:, None])
    ):
        effect = _describe_move(move, thresholds)
        descriptions[f"component {index}"] = (
            f"{effect} per {half_range[index]:.3g}" if effect else NO_EFFECT
        )
    if drift := _describe_move(motions.compute_moves(np.append(middle, 1)), thresholds):
        descriptions["mid-range action"] = drift
    return descriptions


def _describe_move(move: Array, thresholds: Array) -> str:
    """The parts of a move that are not negligible; empty if there is none."""
    length, turn, zoom = np.linalg.norm(move[:-2]), move[-2], move[-1]
    parts = []
    if length > NEGLIGIBLE_STEPS:
        parts.append(f"moves {length:.1f} steps")
    if abs(turn) > thresholds[0]:
        parts.append(f"turns {np.degrees(turn):+.1f}°")
    if abs(zoom) > thresholds[1]:
        # Zooming in, by a factor above 1, is what shortens the steps.
        parts.append(f"zooms by {np.exp(-zoom):.2f}")
    return " and ".join(parts)


def _find_inverse(move: Array, moves: Array, thresholds: Array) -> int | None:
    """The row of ``moves`` that is the opposite of ``move``, if one is."""
    units = np.append(np.full(len(move) - 2, NEGLIGIBLE_STEPS), thresholds)
    residuals = moves + move
    residuals[:, -2] = wrap_angle(residuals[:, -2])
    errors = np.linalg.norm(residuals / units, axis=1)
    best = int(errors.argmin())
    return (
        best if errors[best] < INVERSE_RELATIVE_TOLERANCE * np.linalg.norm(move / units) else None
    )
