"""Action respecting embedding for lattice worlds with discrete, aliased observations."""

import numpy as np

from subjmap.arrays import Array
from subjmap.components.embedded import Embedded
from subjmap.data.transitions import Transitions
from subjmap.errors import IncompatibleError
from subjmap_plugins.embeddings.lattice.acceptance import check_map
from subjmap_plugins.embeddings.lattice.applicability import (
    check_symbol_graph,
    is_aliased,
    is_markov,
)
from subjmap_plugins.embeddings.lattice.motion_inference import infer_lattice
from subjmap_plugins.embeddings.lattice.search import search_map
from subjmap_plugins.embeddings.lattice.symbols import bound_distinct_count, encode_symbols
from subjmap_plugins.embeddings.lattice.transition_priors import TransitionPriors

MAX_DISTINCT_FRACTION = 0.25


def is_applicable(features: Array, transitions: Transitions) -> bool:
    """Whether observations repeat exactly and are perceptually aliased."""
    max_distinct_count = MAX_DISTINCT_FRACTION * len(features)
    if transitions.action_set.continuous or bound_distinct_count(features) > max_distinct_count:
        return False
    symbols = encode_symbols(features)
    return bool(symbols.max() < max_distinct_count) and is_aliased(symbols, transitions)


class SymbolicEmbedding:
    """Find the smallest lattice map in which each state emits one observation.

    Under perceptual aliasing, revisits are established by sequences of observations and actions.
    Walls, action failures and corrupted observations are inferred. One unit is one cell.
    """

    requires = frozenset({"labels"})
    provides = frozenset({"motions", "lattice"})

    def __init__(self, *, seed: int = 0) -> None:
        self.seed = seed

    def embed(self, features: Array, transitions: Transitions, dims: int | None) -> Embedded:
        symbols = encode_symbols(features)
        lattice = infer_lattice(symbols, transitions)
        required_dims = lattice.to_states(np.array([lattice.origin])).shape[1]
        if dims not in (None, required_dims):
            raise IncompatibleError(
                f"these actions move states of {required_dims} dimensions, not dims={dims}; "
                "leave dims unset"
            )
        if is_markov(symbols, transitions):
            check_symbol_graph(symbols, transitions, lattice)
        priors = TransitionPriors.from_symbols(symbols, transitions, lattice)
        hypothesis = search_map(lattice, priors, np.random.default_rng(self.seed))
        check_map(hypothesis)
        poses = lattice.transform_poses(
            hypothesis.poses, hypothesis.poses[:1], np.array([lattice.origin])
        )
        return Embedded(
            states=lattice.to_states(poses),
            motions=lattice.motions,
            blocked=hypothesis.stayed[transitions.target].astype(np.float64),
            revisits=_pair_revisits(poses),
            details={
                "distinct states": len(np.unique(poses)),
                "distinct observations": len(np.unique(symbols[~hypothesis.corrupted])),
                "failed actions": int(hypothesis.failed.sum()),
                "corrupted observations": int(hypothesis.corrupted.sum()),
                "unexplained jumps": int(hypothesis.jumped.sum()),
            },
        )


def _pair_revisits(poses: Array) -> Array:
    """Pair each return to a pose with the previous row at that pose."""
    rows = np.argsort(poses, kind="stable")
    pairs = np.column_stack([rows[:-1], rows[1:]])
    return pairs[(np.diff(poses[rows]) == 0) & (np.diff(rows) > 1)]
