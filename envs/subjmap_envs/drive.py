"""The kinematic model: the effect of each action on a pose."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from subjmap_envs import settings

AHEAD, LEFT, TURN, ZOOM = range(4)
MOVES = {
    "F": (AHEAD, 1),
    "B": (AHEAD, -1),
    "L": (LEFT, 1),
    "R": (LEFT, -1),
    "l": (TURN, 1),
    "r": (TURN, -1),
    "i": (ZOOM, 1),
    "o": (ZOOM, -1),
}
ACTION_SUBSETS = {"slide": "FBLR", "drive": "FBlr"}


class Pose(NamedTuple):
    """Heading is in radians, anticlockwise from the x axis."""

    x: float
    y: float
    heading: float = 0.0
    log_zoom: float = 0.0


class Drive:
    """Turns actions into noisy moves. A shift with a turn follows an arc, as on wheels.

    Args:
        actions: "all", "slide", "drive", or a list of names from ``MOVES``.
        continuous: Take a vector with one entry in [-1, 1] for each axis that the actions use.
        step: The length of a shift.
        turn: The size of a turn, in degrees.
        zoom: The factor of a zoom; None for a robot that has none.
        noise: The deviation of a move, as a fraction of its size.
    """

    def __init__(
        self,
        actions: str | Sequence[str],
        *,
        continuous: bool,
        step: float,
        turn: float,
        zoom: float | None,
        noise: float,
    ) -> None:
        self.continuous = continuous
        self.noise = settings.check_non_negative("action_noise", noise)
        self.step = settings.check_greater("step", step)
        self.turn = math.radians(settings.check_greater("turn", turn))
        log_zoom = 0.0 if zoom is None else math.log(settings.check_greater("zoom", zoom, 1))
        self._sizes = np.array([self.step, self.step, self.turn, log_zoom])

        names = _resolve_action_names(
            actions, [name for name in MOVES if self._sizes[MOVES[name][0]]]
        )
        self._commands = np.array([np.eye(4)[MOVES[name][0]] * MOVES[name][1] for name in names])
        self.axes = sorted({MOVES[name][0] for name in names})
        self.space: spaces.Space[Any]
        self.named_actions: dict[str, Any]
        if continuous:
            self.space = spaces.Box(-1, 1, (len(self.axes),), np.float32)
            vectors = self._commands[:, self.axes].astype(np.float32)
            self.named_actions = dict(zip(names, vectors, strict=True))
        else:
            self.space = spaces.Discrete(len(names))
            self.named_actions = {name: index for index, name in enumerate(names)}

    @property
    def exact(self) -> bool:
        """Whether every move is a whole step or turn."""
        return not (self.continuous or self.noise)

    def move(self, pose: Pose, action: Any, rng: np.random.Generator) -> Pose:
        """Return the pose after ``action``, ignoring collisions."""
        move = self._decode_action(action) * self._sizes
        if self.noise:
            length = math.hypot(move[AHEAD], move[LEFT])
            move += self.noise * rng.standard_normal(4) * (length, length, *move[TURN:])
        ahead, left, turn, zoom = move.tolist()
        # A step is a fixed fraction of the view, so it shrinks as the view zooms in.
        scale = math.exp(-(pose.log_zoom + zoom / 2))
        midway = pose.heading + turn / 2
        cos, sin = scale * math.cos(midway), scale * math.sin(midway)
        return Pose(
            pose.x + cos * ahead - sin * left,
            pose.y + sin * ahead + cos * left,
            math.remainder(pose.heading + turn, math.tau),
            pose.log_zoom + zoom,
        )

    def _decode_action(self, action: Any) -> settings.Array:
        if self.continuous:
            command = np.zeros(4)
            command[self.axes] = settings.check_vector("an action", action, [len(self.axes)]).clip(
                -1, 1
            )
            return command
        if not self.space.contains(action):
            raise ValueError(f"unknown action {action!r}; the actions are {self.named_actions}")
        return self._commands[int(action)]


def _resolve_action_names(actions: str | Sequence[str], available: list[str]) -> list[str]:
    if isinstance(actions, str):
        subsets = {"all": "".join(available), **ACTION_SUBSETS}
        return list(
            subsets[settings.check_choice("actions, unless a list of names,", actions, subsets)]
        )
    names = [settings.check_choice("an action's name", name, available) for name in actions]
    if not names or len(set(names)) < len(names):
        raise ValueError(f"actions must list at least one name, and each only once, not {names}")
    return names
