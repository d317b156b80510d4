"""Express a new embedding in the coordinates of an earlier one of its first rows."""

from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag, orthogonal_procrustes
from scipy.optimize import linear_sum_assignment

from subjmap.arrays import Array
from subjmap.components.embedded import Embedded
from subjmap.components.encoder import Encoder
from subjmap.errors import NoMapError
from subjmap.geometry.motions import Motions
from subjmap.geometry.state_space import StateSpace

PROBE_ACTION_SIZE = 0.01  # Small enough that no turn wraps.


def align_embedding(embedded: Embedded, earlier: Embedded) -> Embedded:
    """Return ``embedded`` under the symmetry of its state space that best matches ``earlier``."""
    space, target = embedded.state_space, earlier.state_space
    assert space is not None and target is not None
    if (space.describe(), space.dims) != (target.describe(), target.dims):
        raise NoMapError(
            f"the map has {target.describe()} in {target.dims} columns, but all the experience "
            f"together needs {space.describe()} in {space.dims}, so the coordinates cannot be "
            "kept; call fit on the concatenated experience"
        )
    source = embedded.states[: len(earlier.states)]
    has_heading = embedded.motions is not None and embedded.motions.turns is not None
    # A heading fixes right angles in the plane, so the positions must not be sheared.
    positions = _fit_linear_map(source, earlier.states, space.position_columns, has_heading)
    angles, arcs = _fit_angles(source, earlier.states, space, target)
    log_scales = _fit_linear_map(source, earlier.states, space.log_scale_columns, False)
    velocities = block_diag(positions, arcs) if space.velocity_count else np.empty((0, 0))
    matrix = block_diag(positions, angles, log_scales, velocities)
    offset = (earlier.states - source @ matrix).mean(axis=0)
    offset[space.angle_columns] = offset[space.velocity_columns] = 0

    aligned = replace(target, is_discrete=space.is_discrete)
    states = embedded.states @ matrix + offset
    states.flags.writeable = False
    motions, encoder = embedded.motions, embedded.encoder
    if motions is not None:
        motions = _transform_motions(motions, earlier.motions, source[0], matrix, offset, aligned)
    if encoder is not None:
        columns = space.configuration_columns
        encoder = _transform_encoder(encoder, matrix[columns, columns], offset[columns], aligned)
    return replace(embedded, states=states, state_space=aligned, motions=motions, encoder=encoder)


def _fit_linear_map(source: Array, target: Array, columns: slice, is_similarity: bool) -> Array:
    source, target = (each[:, columns] - each[:, columns].mean(axis=0) for each in (source, target))
    if not source.size:
        return np.empty((0, 0))
    if not is_similarity:
        return np.linalg.lstsq(source, target)[0]
    rotation, trace = orthogonal_procrustes(source, target)
    return rotation * trace / np.square(source).sum()


def _fit_angles(
    source: Array, target: Array, space: StateSpace, target_space: StateSpace
) -> tuple[Array, Array]:
    """Return the linear maps of the (cos, sin) columns and of the angular velocities."""
    count = space.angle_count
    pairs, arcs = np.zeros((count, 2, count, 2)), np.zeros((count, count))
    first, second = (
        states[:, space.angle_columns].reshape(len(states), count, 2) for states in (source, target)
    )
    left, singular_values, right = np.linalg.svd(np.einsum("nia,njb->ijab", first, second))
    matches = singular_values.sum(axis=2) / np.outer(space.angle_radii, target_space.angle_radii)
    for i, j in zip(*linear_sum_assignment(matches, maximize=True), strict=True):
        rotation = left[i, j] @ right[i, j]
        ratio = target_space.angle_radii[j] / space.angle_radii[i]
        pairs[i, :, j], arcs[i, j] = ratio * rotation, ratio * np.linalg.det(rotation)
    return pairs.reshape(2 * count, 2 * count), arcs


def _transform_motions(
    motions: Motions,
    earlier: Motions | None,
    state: Array,
    matrix: Array,
    offset: Array,
    space: StateSpace,
) -> Motions:
    """Apply each action in the original coordinates, and measure its move in the new ones."""
    result = replace(
        motions,
        heading_radius=space.angle_radii[0] if space.angle_count else motions.heading_radius,
        zoom_length=(earlier or motions).zoom_length,
    )
    actions = PROBE_ACTION_SIZE * np.eye(len(motions.shifts))
    before = np.tile(state, (len(actions), 1))
    after = motions.apply_moves(before, motions.compute_moves(actions))
    moves = result.compute_relative_moves(before @ matrix + offset, after @ matrix + offset)
    moves /= PROBE_ACTION_SIZE
    return replace(
        result,
        shifts=moves[:, :-2],
        turns=None if motions.turns is None else moves[:, -2],
        zooms=None if motions.zooms is None else moves[:, -1],
    )


def _transform_encoder(encoder: object, matrix: Array, offset: Array, space: StateSpace) -> Encoder:
    if not isinstance(encoder, Encoder):
        raise NoMapError(
            f"an encoder of type {type(encoder).__name__} cannot be moved to other coordinates; "
            "call fit on the concatenated experience"
        )
    return replace(
        encoder,
        weights=encoder.weights @ matrix,
        linear_weights=encoder.linear_weights @ matrix,
        offset=encoder.offset @ matrix + offset,
        angle_radii=space.angle_radii,
        error=np.sqrt(np.square(encoder.error) @ np.square(matrix)),
    )
