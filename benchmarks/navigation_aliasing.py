"""Localization where two areas are perceptually aliased."""

import numpy as np

import subjmap
from benchmarks.navigation_trials import MAP_SEED, SUCCESS_RADIUS_STEPS, TEST_SEED
from benchmarks.tables import Table
from subjmap.evaluation.metrics import align
from tests.support import aliased_worlds

RANDOM_STEP_COUNT = 20
RADIUS_STEPS = 1.6
MIN_KEPT_PROBABILITY, MIN_DECIDED_PROBABILITY = 0.01, 0.95
MOVES = {"F": (1, 0), "B": (-1, 0), "L": (0, 1), "R": (0, -1)}


def create_aliasing_table(quick: bool) -> Table:
    count = 10 if quick else 100
    return Table(
        "Localization under perceptual aliasing",
        f"In each of {count} trials the agent starts, unknown to the localizer, in one of two "
        f"areas that look the same, and takes {RANDOM_STEP_COUNT} random steps within "
        f"{RADIUS_STEPS} of its centre. Both are kept if each then holds "
        f"{MIN_KEPT_PROBABILITY:.0%} of the belief. The state is unmixed if it was within "
        f"{SUCCESS_RADIUS_STEPS} of one of them at every step. Then a navigator takes the agent "
        f"to a random recorded step, where the truth must hold {MIN_DECIDED_PROBABILITY:.0%} of "
        "the belief.",
        ["World", "Both kept", "State unmixed", "Decided rightly", "Arrived"],
        [
            [world, *(f"{rate:.0%}" for rate in _measure_rates(world, count))]
            for world in aliased_worlds.TWINS
        ],
    )


def _measure_rates(world: str, count: int) -> np.ndarray:
    env, experience = aliased_worlds.make_twins(world), aliased_worlds.record_twins(world, MAP_SEED)
    fitted = subjmap.SubjectiveMap(embedding="are-graph", validate=False).fit(experience)
    step, actions = env.unwrapped.step_length, env.unwrapped.named_actions
    positions, centres = (
        experience.infos["pose"][:, :2] / step,
        np.array(aliased_worlds.TWINS[world]),
    )
    rng, results = np.random.default_rng(TEST_SEED), []
    for trial, goal in enumerate(rng.choice(len(positions), count).tolist()):
        centre, unmixed = centres[trial % 2], True
        offset = rng.uniform(-1, 1, 2)
        pose = (*step * (centre + offset), 0)
        observation, info = env.reset(seed=TEST_SEED + trial, options={"pose": pose})
        localizer = fitted.localizer(seed=trial)
        localizer.reset(observation)
        for _ in range(RANDOM_STEP_COUNT):
            overshoots = np.maximum(
                np.abs(np.add(offset, [*MOVES.values()])).max(axis=1), RADIUS_STEPS
            )
            action = actions[rng.choice(np.array([*MOVES])[overshoots == overshoots.min()])]
            observation, *_, info = env.step(action)
            belief, offset = localizer.step(action, observation), info["pose"][:2] / step - centre
            aliases = align(positions, fitted.states, centres + offset)
            unmixed &= np.linalg.norm(aliases - belief.state, axis=1).min() < SUCCESS_RADIUS_STEPS
        kept = (
            min(belief.compute_probability_near(alias, SUCCESS_RADIUS_STEPS) for alias in aliases)
            >= MIN_KEPT_PROBABILITY
        )

        navigator = fitted.navigator(goal_step=goal, seed=trial)
        while (action := navigator.act(observation)) is not None:
            observation, *_, info = env.step(action)
            belief = localizer.step(action, observation)
        end = info["pose"][:2] / step
        decided = (
            belief.compute_probability_near(
                align(positions, fitted.states, end), SUCCESS_RADIUS_STEPS
            )
            > MIN_DECIDED_PROBABILITY
        )
        results.append(
            [kept, unmixed, decided, np.linalg.norm(end - positions[goal]) <= SUCCESS_RADIUS_STEPS]
        )
    return np.mean(results, axis=0)
