"""Repair a map hypothesis by consensus among trajectory segments.

An action failure between aliased states is unobservable, and offsets all later poses. It becomes
detectable when the segment is decoded through frequently visited states with the same symbols,
anywhere in the map. Each segment is then dead-reckoned with the detected failures, and decoded
against the map of the other segments.
"""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array

from subjmap.arrays import Array
from subjmap_plugins.embeddings.lattice.grid_map import UNASSIGNED, VOTE_POWER
from subjmap_plugins.embeddings.lattice.map_hypothesis import MapHypothesis
from subjmap_plugins.embeddings.lattice.symbols import compute_group_sums
from subjmap_plugins.embeddings.lattice.transition_priors import CERTAINTY_THRESHOLD
from subjmap_plugins.embeddings.lattice.trellis import Emission, Trellis

ALIAS_JUMP_PROBABILITY = 0.05
"""Of a jump between aliased poses, before division by the square of their number."""
VISIT_PSEUDOCOUNT = 0.1
"""A pose visited by n segments has weight n / (n + this) in failure detection."""
OTHER_START_PROBABILITY = 1e-3
MARGIN_STEPS = 3
"""The distance by which a decoded path may leave the poses of the hypothesis."""
UNMAPPED_PSEUDOCOUNT = 0.2
UNMAPPED_ODDS = 0.99
MIN_VOTE_MARGIN = 1.5
DETECTED_FAILURE_PROBABILITY, MISSED_FAILURE_PROBABILITY = 0.95, 0.002
MAX_STAY_PROBABILITY = 0.999


def repair_by_consensus(hypothesis: MapHypothesis) -> MapHypothesis:
    """Run one iteration of failure detection and decoding."""
    _, stayed = _decode_on_own_map(hypothesis, VISIT_PSEUDOCOUNT, ALIAS_JUMP_PROBABILITY)
    return decode_against_other_segments(_dead_reckon(hypothesis, stayed), stayed)


def decode_against_other_segments(hypothesis: MapHypothesis, stayed: Array) -> MapHypothesis:
    """Decode each segment against the map of the others, with the ``stayed`` rows as a prior.

    Unmapped poses have almost no penalty. Otherwise a single visit to one corner of a symmetric
    room would be merged into a more frequently visited corner.
    """
    priors, rates = hypothesis.priors, hypothesis.priors.rates
    poses = _dilate_poses(hypothesis)
    votes = _count_votes(hypothesis, poses)
    pose_symbols = votes.argmax(axis=0)
    is_confident = 2 * votes.max(axis=0).toarray() > votes.sum(axis=0) + MIN_VOTE_MARGIN
    trellis = Trellis(hypothesis.lattice, poses, priors.wall_table[:, pose_symbols] * is_confident)
    matching_poses = _group_poses_by_symbol(
        np.where(votes.sum(axis=0) > 0, pose_symbols, -1), votes.shape[0]
    )

    stays = np.where(stayed, DETECTED_FAILURE_PROBABILITY, MISSED_FAILURE_PROBABILITY)
    stays += (1 - stays) * np.maximum(priors.wall, rates.hidden_wall)
    same = priors.symbols == np.roll(priors.symbols, 1)
    corruption_likelihood = rates.corruption * priors.frequency
    staying = stays * np.where(same, 1, 2 * corruption_likelihood)
    stays = staying / (staying + (1 - stays) * (priors.successor + corruption_likelihood))
    stays = np.clip(stays, 1 - MAX_STAY_PROBABILITY, MAX_STAY_PROBABILITY)
    novel_likelihood = (
        UNMAPPED_PSEUDOCOUNT * UNMAPPED_ODDS * np.where(same, 1, priors.new_state_likelihood)
    )

    def iterate_emissions(episode: range) -> Iterator[Emission]:
        rows = np.array(episode)
        for segment in np.split(rows, np.flatnonzero(np.diff(priors.segment_indices[rows])) + 1):
            odds = (votes - _count_votes(hypothesis, poses, segment)).power(VOTE_POWER)
            scale = (1 / (odds.sum(axis=0) + UNMAPPED_PSEUDOCOUNT)).astype(np.float32)
            segment_symbols, symbol_indices = np.unique(
                priors.symbols[segment], return_inverse=True
            )
            likelihoods = (odds[segment_symbols].toarray() * scale).astype(np.float32)[
                symbol_indices
            ]
            likelihoods += np.outer(novel_likelihood[segment].astype(np.float32), scale)
            likelihoods += corruption_likelihood[segment, None].astype(np.float32)
            columns = (each[segment].tolist() for each in (priors.actions, stays, priors.symbols))
            for action, stay, symbol, row_likelihoods in zip(*columns, likelihoods, strict=True):
                yield Emission(action, stay, row_likelihoods, matching_poses[symbol], 0)

    prior = _build_start_prior(hypothesis, poses)
    paths = [
        trellis.decode_episode(prior, iterate_emissions(episode))[0] for episode in priors.episodes
    ]
    return MapHypothesis(np.concatenate(paths), hypothesis.lattice, priors)


def decode_poses(hypothesis: MapHypothesis) -> MapHypothesis:
    """Decode every row's pose with the map held fixed."""
    return MapHypothesis(
        _decode_on_own_map(hypothesis, visit_pseudocount=0, jump_probability=0)[0],
        hypothesis.lattice,
        hypothesis.priors,
    )


def _decode_on_own_map(
    hypothesis: MapHypothesis, visit_pseudocount: float, jump_probability: float
) -> tuple[Array, Array]:
    """Return each row's decoded pose, and whether its action left the pose unchanged."""
    priors, rates = hypothesis.priors, hypothesis.priors.rates
    poses = np.unique(hypothesis.poses[hypothesis.assigned])
    votes = _count_votes(hypothesis, poses)
    pose_symbols, visits = votes.argmax(axis=0), votes.max(axis=0).toarray()
    trellis = Trellis(hypothesis.lattice, poses, priors.wall_table[:, pose_symbols])
    matching_poses = _group_poses_by_symbol(pose_symbols, votes.shape[0])
    pose_weights = (visits / (visits + visit_pseudocount)).astype(np.float32)
    corruption_likelihoods = (rates.corruption * priors.frequency).tolist()
    actions, symbols = priors.actions.tolist(), priors.symbols.tolist()

    def build_emission(row: int) -> Emission:
        aliased_poses = matching_poses[symbols[row]]
        likelihoods = pose_weights * corruption_likelihoods[row]
        likelihoods[aliased_poses] = pose_weights[aliased_poses]
        alias_jump_probability = (
            jump_probability / len(aliased_poses) ** 2 if len(aliased_poses) > 1 else 0
        )
        return Emission(
            actions[row], rates.action_failure, likelihoods, aliased_poses, alias_jump_probability
        )

    prior = _build_start_prior(hypothesis, poses)
    paths, stays = zip(
        *(trellis.decode_episode(prior, map(build_emission, rows)) for rows in priors.episodes),
        strict=True,
    )
    return np.concatenate(paths), np.concatenate(stays)


def _dead_reckon(hypothesis: MapHypothesis, stayed: Array) -> MapHypothesis:
    """Dead-reckon each segment from its start pose if confirmed, else from the preceding row."""
    priors, lattice = hypothesis.priors, hypothesis.lattice
    increments, headings = lattice.increments.tolist(), lattice.headings
    first_rows = np.flatnonzero(np.diff(priors.segment_indices, prepend=-1))
    first_rows = first_rows[hypothesis.confirmed[first_rows] | (priors.actions[first_rows] < 0)]
    known = dict(zip(first_rows.tolist(), hypothesis.poses[first_rows].tolist(), strict=True))
    known |= dict.fromkeys(priors.shared_starts, lattice.origin)
    poses, pose = [], UNASSIGNED
    for row, (action, stay) in enumerate(
        zip(priors.actions.tolist(), stayed.tolist(), strict=True)
    ):
        if row in known:
            pose = known[row]
        elif not stay and pose != UNASSIGNED:
            pose += increments[action][pose % headings]
        poses.append(pose)
    return MapHypothesis(np.array(poses), lattice, priors)


def _count_votes(hypothesis: MapHypothesis, poses: Array, rows: Array | None = None) -> csr_array:
    """Return (symbols, poses) vote counts. A segment has one vote at each pose it visits."""
    priors = hypothesis.priors
    rows = np.flatnonzero(hypothesis.assigned) if rows is None else rows[hypothesis.assigned[rows]]
    columns = np.searchsorted(poses, hypothesis.poses[rows])
    vote_weights = 1 / compute_group_sums(priors.segment_indices[rows] * len(poses) + columns)
    shape = (priors.wall_table.shape[1], len(poses))
    return csr_array((vote_weights, (priors.symbols[rows], columns)), shape=shape)


def _group_poses_by_symbol(pose_symbols: Array, count: int) -> list[Array]:
    """Return, for each symbol, the indices of the poses that emit it."""
    order = np.argsort(pose_symbols)
    return np.split(order, np.searchsorted(pose_symbols[order], np.arange(count)))[1:]


def _dilate_poses(hypothesis: MapHypothesis) -> Array:
    lattice = hypothesis.lattice
    poses = np.unique(hypothesis.poses[hypothesis.assigned])
    passable = (
        hypothesis.priors.wall_table[:, _count_votes(hypothesis, poses).argmax(axis=0)]
        < CERTAINTY_THRESHOLD
    )
    frontier = (poses + lattice.increments[:, poses % lattice.headings])[passable]
    for _ in range(MARGIN_STEPS):
        frontier = np.setdiff1d(frontier, poses)
        poses = np.union1d(poses, frontier)
        frontier = frontier + lattice.increments[:, frontier % lattice.headings]
    return poses


def _build_start_prior(hypothesis: MapHypothesis, poses: Array) -> Array:
    priors = hypothesis.priors
    if priors.shared_starts or len(priors.episodes) == 1:
        start = hypothesis.lattice.origin if priors.shared_starts else hypothesis.poses[0]
        return (poses == start) + OTHER_START_PROBABILITY / len(poses)
    return np.ones(len(poses))
