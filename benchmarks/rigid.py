"""Maps of long, noisy experience with rigid motions, beside methods that ignore the actions."""

import warnings
from collections.abc import Iterator
from functools import partial

import gymnasium as gym
import numpy as np
import scipy.linalg
from sklearn.manifold import Isomap, SpectralEmbedding

import subjmap
from benchmarks.tables import Table, format_field, measure_cpu_time
from benchmarks.third_party.cache import load_library_result, load_result
from subjmap_plugins.features.pca import PrincipalComponents
from tests.support import worlds
from tests.support.map_errors import heading_error, position_error

SEED, QUICK_SEED = 101, 0
TURNS_DEGREES = dict(zip(worlds.WORLDS, (22.5, 90, 15, 60, 37), strict=True))
KINDS = {
    "sliding": ("Sliding", 2),
    "episodes": ("Sliding, 100 episodes", 2),
    "driving": ("Driving", 4),
    "continuous": ("Driving, continuous actions", 4),
    "all-actions": ("Sliding, turning and zooming", 5),
}
"""Each kind of experience's title, and the number of columns of its true state."""
PEERS = ("PCA", "Isomap", "Spectral", "SFA")
PEER_NEIGHBOUR_COUNT = 10
PEER_ROW_COUNT = 2000


def run(quick: bool) -> Iterator[Table]:
    seed, names = (QUICK_SEED, ["room"]) if quick else (SEED, worlds.WORLDS)
    kinds = ["sliding", "driving"] if quick else KINDS
    yield Table(
        "Rigid motions",
        f"`collect`, then the default fit, on seed {seed}, in {len(names)} worlds: ImageBot on "
        "photographs, one with a flat sky, and RangeRoom, which cannot zoom. Action noise is 0.1, "
        "sensor noise 0.01, and walls block moves. Each world has its own turn for discrete "
        "driving, from 15° to 90°. Errors are RMS, in steps, after affine alignment: the worst "
        "mapped world for subjmap, and the best world for each peer. Peers get 64 principal "
        "components and the true number of columns. scikit-learn's Isomap and spectral embedding "
        f"use {PEER_NEIGHBOUR_COUNT} neighbours on {PEER_ROW_COUNT:,} random rows; slow feature "
        "analysis (SFA) is linear.",
        ["Experience", "Steps", "Mapped", "Error", "Heading error", "CPU seconds", *PEERS],
        [_build_row(kind, names, seed) for kind in kinds],
    )


def _build_row(kind: str, names: list[str], seed: int) -> list[object]:
    fits, peer_errors = [], []
    for world in names:
        key, arguments = f"{kind}-{world}-seed{seed}", (world, kind, seed)
        fits.append(load_library_result(f"rigid-{key}", partial(_fit_map, *arguments)))
        peer_errors.append(load_result(f"rigid-peers-{key}", partial(_fit_peers, *arguments)))
    mapped = [fit for fit in fits if fit]

    def format_worst(name: str, unit: str = "") -> str:
        values = [fit[name] for fit in mapped if name in fit]
        return format_field(max(values)) + unit if values else "–"

    return [
        *(KINDS[kind][0], worlds.KINDS[kind].steps, f"{len(mapped)} of {len(fits)}"),
        *(format_worst("error"), format_worst("heading", "°"), format_worst("seconds")),
        *np.min(peer_errors, axis=0).tolist(),
    ]


def _record(world: str, kind: str, seed: int) -> tuple[gym.Env, subjmap.Experience]:
    settings = {"turn": TURNS_DEGREES[world]} if kind == "driving" else {}
    return worlds.make_env(world, kind, **settings), worlds.record(world, kind, seed, **settings)


def _fit_map(world: str, kind: str, seed: int) -> dict[str, float]:
    """The errors and the time of the default fit; nothing if it is refused."""
    env, experience = _record(world, kind, seed)
    try:
        fitted, seconds = measure_cpu_time(partial(subjmap.SubjectiveMap().fit, experience))
    except subjmap.NoMapError:
        return {}
    positions = worlds.positions_in_steps(env, experience)
    result = {"error": position_error(fitted.states, positions), "seconds": seconds}
    if fitted.state_space.angle_count:
        headings = fitted.state_space.compute_angles(fitted.states)[:, 0]
        result["heading"] = heading_error(headings, experience.infos["pose"][:, 2])
    return result


def _fit_peers(world: str, kind: str, seed: int) -> list[float]:
    env, experience = _record(world, kind, seed)
    positions, dims = worlds.positions_in_steps(env, experience), KINDS[kind][1]
    features = PrincipalComponents().fit(experience.observations).transform(experience.observations)
    changes = np.diff(features, axis=0)[experience.transitions.source]
    slowest = scipy.linalg.eigh(changes.T @ changes, np.cov(features.T))[1][:, :dims]
    rows = np.random.default_rng(0).permutation(len(features))[:PEER_ROW_COUNT]
    isomap = Isomap(n_neighbors=PEER_NEIGHBOUR_COUNT, n_components=dims)
    spectral = SpectralEmbedding(dims, n_neighbors=PEER_NEIGHBOUR_COUNT, random_state=0)
    with warnings.catch_warnings(action="ignore"):  # of neighbour graphs in several components
        return [
            position_error(features[:, :dims], positions),
            position_error(isomap.fit_transform(features[rows]), positions[rows]),
            position_error(spectral.fit_transform(features[rows]), positions[rows]),
            position_error(features @ slowest, positions),
        ]
