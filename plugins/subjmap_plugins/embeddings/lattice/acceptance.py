"""Reject a map hypothesis that needs too many exceptions, or has too few revisits."""

from subjmap.errors import NoMapError
from subjmap_plugins.embeddings.lattice.map_hypothesis import MapHypothesis
from subjmap_plugins.embeddings.lattice.self_similarity import SelfSimilarity

MAX_EXCEPTION_FRACTION = 0.25
MAX_CONTRADICTION_FRACTION = 0.1
MAX_EPISODE_CONTRADICTION_FRACTION = 0.3
MIN_TESTED_EPISODE_ROWS = 30
MIN_CONFIRMED_FRACTION, MIN_PARTIAL_CONFIRMED_FRACTION = 0.5, 0.1
MIN_REVISIT_TEST_ROWS = 3000
_ADVICE = (
    "check that action t lies between observations t and t + 1, and that every episode is in the "
    "same layout (see reset_seed in collect)"
)


def check_partial_map(hypothesis: MapHypothesis) -> None:
    """Raise ``NoMapError`` if the map of a subset of the rows already rules out a lattice."""
    exceptions = (hypothesis.corrupted | hypothesis.jumped | hypothesis.failed)[
        hypothesis.assigned
    ].mean()
    if exceptions > MAX_EXCEPTION_FRACTION:
        raise NoMapError(
            f"{exceptions:.0%} of the steps would have to be failed actions or corrupted "
            f"observations; {_ADVICE}"
        )
    if hypothesis.priors.hidden_walls and hypothesis.assigned.sum() > MIN_REVISIT_TEST_ROWS:
        _require_revisits(hypothesis, MIN_PARTIAL_CONFIRMED_FRACTION)


def _require_revisits(hypothesis: MapHypothesis, min_fraction: float) -> None:
    fraction = hypothesis.confirmed[hypothesis.assigned].mean()
    if fraction < min_fraction:
        raise NoMapError(
            f"the best map confirms {fraction:.0%} of the rows by revisits, and {min_fraction:.0%} "
            f"are required; record more steps, and {_ADVICE}"
        )


def check_map(hypothesis: MapHypothesis) -> None:
    """Raise ``NoMapError`` unless the map explains every episode."""
    contradictions = hypothesis.corrupted | hypothesis.jumped
    if contradictions.mean() > MAX_CONTRADICTION_FRACTION:
        raise NoMapError(
            f"{contradictions.mean():.0%} of the observations contradict the best map; {_ADVICE}"
        )
    for index, rows in enumerate(hypothesis.priors.episodes):
        inconsistent = (
            len(rows) >= MIN_TESTED_EPISODE_ROWS
            and contradictions[rows].mean() > MAX_EPISODE_CONTRADICTION_FRACTION
        )
        if inconsistent or not hypothesis.assigned[rows].all():
            raise NoMapError(f"episode {index} does not match the other episodes' map; {_ADVICE}")

    # Hidden walls and action failures can explain any trajectory that has no revisits.
    if hypothesis.priors.hidden_walls or not hypothesis.is_noise_free:
        _require_revisits(hypothesis, MIN_CONFIRMED_FRACTION)
    similarity = SelfSimilarity(hypothesis)
    if similarity.is_periodic():
        raise NoMapError(
            "the best map's observations and walls repeat under a translation, so the world wraps "
            "around or is unbounded and periodic, and no flat map of it is determined"
        )
    # Without visible walls, a teleport is explained as a few corruptions and a new copy of the map.
    if (
        hypothesis.priors.hidden_walls
        and contradictions.any()
        and similarity.has_duplicate_region()
    ):
        raise NoMapError(
            f"the best map contains a region twice, and {contradictions.sum():,} observations "
            "contradict it, which indicates teleports, random moves or unmarked resets; mark each "
            "reset as the start of an episode"
        )
