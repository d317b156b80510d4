"""A small world of known geometry, on which components are checked."""

from dataclasses import dataclass

import numpy as np

from subjmap.arrays import Array
from subjmap.components.embedded import Embedded
from subjmap.data.experience import Experience
from subjmap.data.transitions import Transitions
from subjmap.geometry.motions import Motions

SIDE_CELLS = 5
STEP_COUNT = 400
MOVES = {"east": (1, 0), "north": (0, 1), "west": (-1, 0), "south": (0, -1)}


@dataclass(frozen=True)
class Sample:
    """Experience, with the features and the embedding that later stages should be given."""

    experience: Experience
    features: Array
    embedded: Embedded


def create_lattice_sample() -> Sample:
    """A random walk on a walled grid, whose observations are sinusoids of the position."""
    rng = np.random.default_rng(0)
    actions = rng.choice(list(MOVES), STEP_COUNT)
    cells = [np.zeros(2)]
    for action in actions:
        cells.append(np.clip(cells[-1] + MOVES[action], 0, SIDE_CELLS - 1))
    states = np.array(cells)
    features = np.sin(states @ rng.normal(0, 0.5, (2, 36)) + rng.uniform(0, 2 * np.pi, 36))
    experience = Experience(features.reshape(-1, 6, 6), actions)
    labels = experience.transitions.action_set.labels or ()
    embedded = Embedded(
        states,
        motions=Motions(np.array([MOVES[label] for label in labels], dtype=float)),
        blocked=np.all(states[1:] == states[:-1], axis=1).astype(float),
    )
    return Sample(experience, features, embedded)


class ExactMotions:
    """The sample's own motions as an action model, for planners to search with."""

    def fit(self, embedded: Embedded, transitions: Transitions) -> ExactMotions:
        if embedded.motions is None:
            raise ValueError("a planner's sample needs an embedding with motions")
        self.motions = embedded.motions
        return self

    def predict(self, states: Array, actions: Array) -> Array:
        return self.motions.apply_moves(states, self.motions.compute_moves(actions))

    def sample(self, states: Array, actions: Array, rng: np.random.Generator) -> Array:
        return self.predict(states, actions)
