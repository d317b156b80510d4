"""A map learned from observations and actions alone."""

from dataclasses import replace
from numbers import Integral
from os import PathLike
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from threadpoolctl import threadpool_limits

from subjmap.arrays import Array, as_numeric_array, require_finite
from subjmap.components.capabilities import (
    InvertibleExtractor,
    supports,
)
from subjmap.components.embedded import Embedded, Quality
from subjmap.components.kinds import KINDS
from subjmap.components.map_files import save_map
from subjmap.components.pipeline import Pipeline, Plan
from subjmap.components.registry import Registry
from subjmap.components.resolver import StageResolver
from subjmap.data.experience import Experience
from subjmap.errors import IncompatibleError
from subjmap.fitting.extension import extend_pipeline
from subjmap.fitting.selection import fit_pipeline
from subjmap.geometry.calibration import Calibration
from subjmap.geometry.state_space import StateSpace
from subjmap.progress import Progress, use_progress_listener

if TYPE_CHECKING:
    from subjmap.localization.localizer import Localizer
    from subjmap.navigation.navigator import Navigator

MAX_STEPS = 2_000_000
AVERAGED_OBSERVATION_COUNT = 8


class SubjectiveMap:
    """Answers where the agent has been, where it is now, and how to get somewhere.

    Each stage takes a plugin's name or an object. Those left out are chosen from the data.

    Args:
        dims: The number of state coordinates; by default as few as the world needs.
        seed: The same experience and seed give the same map.
        registry: Where names are looked up; by default among the installed plugins.
        validate: False halves the time of a named embedding's fit, and leaves ``quality`` empty.

    Example:
        >>> experience = subjmap.collect(gymnasium.make("RangeRoom-v0"), steps=3000, seed=0)
        >>> fitted = subjmap.SubjectiveMap().fit(experience)
        >>> fitted.plan(fitted.states[-1], fitted.states[0]).actions
    """

    def __init__(
        self,
        *,
        features: object = None,
        embedding: object = None,
        action_model: object = None,
        density: object = None,
        planner: object = None,
        dims: int | None = None,
        seed: int = 0,
        registry: Registry | None = None,
        validate: bool = True,
    ) -> None:
        if not validate and embedding is None:
            raise ValueError(
                "validate=False needs an embedding: the validation chooses the default"
            )
        if dims is not None and (not isinstance(dims, Integral) or dims < 1):
            raise ValueError(f"dims must be a whole number from 1, or None, not {dims!r}")
        choices = (features, embedding, action_model, density, planner)
        self.requested = dict(zip(KINDS, choices, strict=True))
        self.dims = dims
        self.seed = seed
        self.validate = validate
        self.registry = registry
        self.stage_names: dict[str, str] = {}
        self._pipeline: Pipeline | None = None

    def fit(self, experience: Experience, *, progress: Progress | None = None) -> Self:
        """Learn the map. Raises ``NoMapError`` if no default embedding gives a valid one.

        ``progress`` is called with a task's name, the work done and the work in all.
        """
        stages = self._create_resolver(self.requested, experience, "fit")
        with use_progress_listener(progress), _limit_blas_threads():
            self._pipeline, names = fit_pipeline(stages, experience, self.dims, self.validate)
        self.stage_names = {kind: names[kind] for kind in KINDS}
        return self

    def partial_fit(self, experience: Experience, *, progress: Progress | None = None) -> Self:
        """Add experience from the same environment, and keep the map's coordinates.

        Its rows follow the old ones in ``states``. A ``NoMapError`` leaves the map as it was, and
        running localizers, navigators and wrappers keep the map that they started with.
        """
        if (pipeline := self._pipeline) is None:
            return self.fit(experience, progress=progress)
        components = {
            "features": pipeline.extractor,
            "embedding": self.requested["embedding"] or self.stage_names["embedding"],
            "action_model": pipeline.action_model,
            "density": pipeline.density,
            "planner": pipeline.planner,
        }
        stages = self._create_resolver(components, experience, "partial_fit", len(self.states))
        stages = stages.duplicate("action_model", "density", "planner")
        stages.names["features"] = self.stage_names["features"]
        with use_progress_listener(progress), _limit_blas_threads():
            self._pipeline, names = extend_pipeline(
                pipeline, stages, experience, self.dims, self.validate
            )
        self.stage_names = {kind: names[kind] for kind in KINDS}
        return self

    def _create_resolver(
        self, requested: dict[str, object], experience: Experience, method: str, row_count: int = 0
    ) -> StageResolver:
        _require_experience(experience, method)
        if (total := row_count + len(experience)) > MAX_STEPS:
            raise ValueError(f"{total:,} steps are past the limit of {MAX_STEPS:,}")
        if not len(transitions := experience.transitions):
            raise ValueError(
                f"{experience} holds no step; a map needs at least 2 observations in one episode"
            )
        data = ["vectors" if transitions.action_set.continuous else "labels"]
        return StageResolver(requested, data, seed=self.seed, registry=self.registry)

    def calibrate_frame(self, row_indices: Any, positions: Any) -> Self:
        """Put the map in the user's frame and unit, from the known positions of a few rows."""
        space, rows = self.state_space, np.asarray(row_indices)
        if not space.position_count:
            raise ValueError(f"the map has {space.describe()}, and no position to calibrate")
        count = len(self.states)
        if (
            rows.ndim != 1
            or rows.dtype.kind not in "iu"
            or ((rows < -count) | (rows >= count)).any()
        ):
            raise ValueError(f"row_indices must be integers below {count}, not {row_indices!r}")
        world = as_numeric_array(positions, "positions").astype(np.float64)
        require_finite(world, "positions")
        world = world[:, None] if world.ndim == 1 else world
        calibration = Calibration.fit(self.states[rows], world, space)
        self._pipeline = replace(self.pipeline, calibration=calibration)
        return self

    @property
    def calibration(self) -> Calibration | None:
        """The result of ``calibrate_frame``, with its ``residual``; None before."""
        return self.pipeline.calibration

    def to_world(self, states: Any) -> Array:
        """The positions of one state or of (N, dims) states, in the calibrated frame and unit."""
        if self.calibration is None:
            raise ValueError(
                "the map has no frame yet; call calibrate_frame(row_indices, positions)"
            )
        states = as_numeric_array(states, "states")
        if states.shape[-1:] != self.states.shape[1:]:
            raise ValueError(
                f"states have shape {states.shape}; each needs {self.states.shape[1]} columns"
            )
        return self.calibration.transform_states(states)

    @property
    def pipeline(self) -> Pipeline:
        """The fitted stages."""
        if self._pipeline is None:
            raise ValueError("this map is not fitted yet; call fit(experience) first")
        return self._pipeline

    @property
    def embedded(self) -> Embedded:
        """All that the embedding learned: spectrum, motions, blocked moves, revisits."""
        return self.pipeline.embedded

    @property
    def states(self) -> Array:
        """Where the agent has been: (T, dims), one row per observation."""
        return self.embedded.states

    @property
    def state_space(self) -> StateSpace:
        """The meaning of the columns of ``states``."""
        return self.pipeline.state_space

    @property
    def quality(self) -> Quality:
        return self.embedded.quality

    def transform(self, experience: Experience) -> Array:
        """Follow new experience through the map: (T, dims) states in the same coordinates."""
        from subjmap.localization.localizer import track_states

        _require_experience(experience, "transform")
        return track_states(self.pipeline, experience, self.seed)

    def locate(self, observations: Any) -> Array:
        """The likeliest state of each observation taken alone: (N, dims)."""
        from subjmap.localization.observation_matching import locate_observations

        return locate_observations(self.pipeline, observations)

    def predict(self, state: Any, action: Any) -> Array:
        """The likeliest state after an action."""
        pipeline = self.pipeline
        return pipeline.predict(pipeline.as_state(state), pipeline.action_set.encode(action))

    def expect(self, states: Any) -> Array:
        """The observations expected at (N, dims) states, as well as the features preserve them."""
        pipeline = self.pipeline
        if not supports(extractor := pipeline.extractor, InvertibleExtractor):
            raise IncompatibleError(
                f"the features {self.stage_names['features']!r} have no inverse_transform, "
                "so they cannot give observations back"
            )
        states = [pipeline.as_state(state) for state in states]
        ranks = np.arange(min(AVERAGED_OBSERVATION_COUNT, len(self.states))) + 1
        distances, rows = pipeline.state_tree.query(states, ranks)
        weights = 1 / (distances + 1e-9 * np.ptp(self.states) + np.finfo(np.float32).tiny)
        weights /= weights.sum(axis=1, keepdims=True)
        features = np.einsum("nk,nkq->nq", weights, pipeline.features[rows])
        return extractor.inverse_transform(features)

    def localizer(self, seed: int | None = None, *, particle_count: int | None = None) -> Localizer:
        """A particle filter that answers "where am I now?" one step at a time."""
        from subjmap.localization.localizer import Localizer

        return Localizer(self.pipeline, seed=seed, particle_count=particle_count)

    def plan(self, start: Any, goal: Any) -> Plan:
        """Actions that lead from one state to another. Raises ``NoPlanError`` if none is found."""
        return self.pipeline.plan(start, goal)

    def navigator(
        self,
        goal_state: Any = None,
        *,
        goal_step: int | None = None,
        goal_observation: Any = None,
        hold_goal: bool = False,
        goal_tolerance: float = 1.5,
        timeout_steps: int | None = None,
        particle_count: int | None = None,
        seed: int | None = None,
    ) -> Navigator:
        """A controller that localizes and goes to a state, a recorded step or an image.

        ``goal_tolerance`` is in steps. Raises ``NoPlanError`` if the image matches no mapped state.
        """
        from subjmap.navigation.navigator import Navigator

        return Navigator(
            self.pipeline,
            goal_state,
            goal_step=goal_step,
            goal_observation=goal_observation,
            hold_goal=hold_goal,
            goal_tolerance=goal_tolerance,
            timeout_steps=timeout_steps,
            particle_count=particle_count,
            seed=seed,
        )

    def summary(self) -> str:
        """What was chosen, what each action does, and how well the map holds."""
        from subjmap.report.summary import format_summary

        return format_summary(self.facts())

    def facts(self) -> dict[str, Any]:
        """The summary as JSON values."""
        from subjmap.report.summary import collect_facts

        return collect_facts(self.pipeline, self.stage_names)

    def plot(self, ax: Any = None) -> Any:
        """Draw the map on a matplotlib axis, and return the axis."""
        from subjmap.plots import plot_map

        return plot_map(self, ax)

    def report(self, path: str | PathLike[str], experience: Experience | None = None) -> None:
        """Write a self-contained HTML page. With the fitted experience, it shows real frames."""
        from subjmap.report import write_subjective_report

        write_subjective_report(self, path, experience)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the map atomically, as arrays and JSON, for ``subjmap.load``."""
        save_map(self, path)

    def get_state(self) -> dict[str, Any]:
        """What a saved file holds."""
        return {
            "dims": self.dims,
            "seed": self.seed,
            "stage_names": self.stage_names,
            "pipeline": self.pipeline,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self.dims, self.seed = state["dims"], state["seed"]
        self.stage_names = state["stage_names"]
        self.requested = dict(self.stage_names)
        pipeline = state["pipeline"]
        pipeline.check_consistency()
        # Version 1 files have no state space.
        embedded = replace(pipeline.embedded, state_space=pipeline.state_space)
        self._pipeline = replace(pipeline, embedded=embedded)
        self.states.flags.writeable = False

    def _repr_html_(self) -> str | None:
        from subjmap.report import render_notebook_html

        return None if self._pipeline is None else render_notebook_html(self)

    def __repr__(self) -> str:
        if self._pipeline is None:
            return "SubjectiveMap(not fitted)"
        rows, dims = self.states.shape
        return f"SubjectiveMap({rows:,} states, {dims}-D, {self.stage_names['embedding']})"


def _limit_blas_threads() -> threadpool_limits:
    """A fit makes many small BLAS calls, whose threads slow it tenfold when the cores are busy."""
    return threadpool_limits(1, user_api="blas")


def _require_experience(candidate: object, method: str) -> None:
    if not isinstance(candidate, Experience):
        raise ValueError(
            f"{method} takes an Experience, not {type(candidate).__name__}; "
            "make one with subjmap.Experience(observations, actions)"
        )
