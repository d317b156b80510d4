"""A map of the observations at known poses."""

import copy
from dataclasses import replace
from numbers import Integral
from os import PathLike
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, softmax

from subjmap.appearance.pose_belief import PoseBelief
from subjmap.appearance.pose_localizer import PoseLocalizer
from subjmap.appearance.pose_search import PoseSearch
from subjmap.appearance.risk import MAX_RISK_ROWS, compute_gaussian_risks, compute_risk
from subjmap.appearance.sensor import Laser, Sensor, to_observations
from subjmap.arrays import Array, as_numeric_array, sample_evenly
from subjmap.components.capabilities import BeamDensity, MomentDensity, supports
from subjmap.components.extraction import fit_features
from subjmap.components.map_files import save_map
from subjmap.components.registry import Registry
from subjmap.components.resolver import StageResolver
from subjmap.data.scans import ScanLog, validate_poses
from subjmap.errors import IncompatibleError
from subjmap.geometry.poses import PoseSpace
from subjmap.progress import Progress, report_progress, use_progress_listener

MAX_SCANS = 1_000_000
LOCATE_BATCH_SIZE = 256


class AppearanceMap:
    """Learns how scans depend on the pose, and finds the pose of new ones.

    This is the model of Vlassis and Kröse (1999), with a choice of density. Each stage takes a
    plugin's name or an object; the defaults depend on the data.

    Args:
        seed: The same scans and seed give the same map.
        registry: Where names are looked up; by default among the installed plugins.

    Example:
        >>> log = subjmap.read_scans("intel.log.gz")
        >>> known = subjmap.AppearanceMap().fit(log[:600])
        >>> known.locate(log[600:])
    """

    def __init__(
        self,
        *,
        features: object = None,
        density: object = None,
        seed: int = 0,
        registry: Registry | None = None,
    ) -> None:
        self.requested = {"features": features, "density": density}
        self.seed = seed
        self.registry = registry
        self.stage_names: dict[str, str] = {}
        self._fitted: tuple[Sensor, PoseSearch] | None = None

    def fit(
        self, scans: Any, poses: ArrayLike | None = None, *, progress: Progress | None = None
    ) -> Self:
        """Learn from a ``ScanLog``, or from (N, ...) observations of any sensor and their poses.

        Poses are (N, 2), or (N, 3) with the heading in radians. They replace a log's own.
        """
        log = scans if isinstance(scans, ScanLog) else None
        laser = None if log is None else Laser.from_log(log)
        observations = to_observations(scans, laser)
        if len(observations) > MAX_SCANS:
            raise ValueError(
                f"{len(observations):,} scans are past the limit of {MAX_SCANS:,}; subsample them"
            )
        poses = _resolve_poses(scans, poses, len(observations)).copy()
        data = ["beams"] if laser else []
        stages = StageResolver(self.requested, data, seed=self.seed, registry=self.registry)
        with use_progress_listener(progress):
            stages.resolve("features", scans=log)
            features = fit_features(stages["features"], observations, stages.describe("features"))
            stages.resolve("density", scans=log, features=features)
            density = stages["density"]
            if laser and supports(density, BeamDensity):
                density.use_beams(laser.angles, laser.max_range)
                median_range = float(np.median(observations[observations < laser.max_range]))
                space = PoseSpace(median_range, median_range if poses.shape[1] == 3 else None)
            else:
                space = PoseSpace.fit(poses, features)
            density.fit(space.to_states(poses), features)
        self.stage_names = {kind: stages.names[kind] for kind in self.requested}
        sensor = Sensor(
            stages["features"], observations.shape[1:], np.arange(features.shape[1]), laser
        )
        self._fitted = sensor, PoseSearch(density, space, poses, features)
        return self

    @property
    def poses(self) -> Array:
        """The (N, 2) or (N, 3) training poses."""
        return self._search.poses

    @property
    def density(self) -> Any:
        """The fitted density model, over the states of ``space``."""
        return self._search.density

    @property
    def space(self) -> PoseSpace:
        return self._search.space

    @property
    def sensor(self) -> Sensor:
        """The fitted ``extractor``, and the ``columns`` of its features that are in use."""
        return self._parts[0]

    @property
    def log(self) -> ScanLog | None:
        """The training scans, if the density works on their beams."""
        laser = self.sensor.laser
        if laser is None or "beams" not in getattr(self.density, "requires", ()):
            return None
        return ScanLog(self._search.features, laser.angles, self.poses, max_range=laser.max_range)

    def locate(self, scans: Any) -> Array:
        """The likeliest pose of each of n scans, each taken alone. One scan gives one pose.

        A laser scan without any return carries no information, and gets a row of NaN.
        """
        sensor = self.sensor
        if (
            not isinstance(scans, ScanLog)
            and as_numeric_array(scans, "scans").shape == sensor.shape
        ):
            return self.locate([scans])[0]
        features = sensor.features(scans)
        rows = np.arange(len(features))
        if sensor.laser:
            rows = rows[sensor.laser.has_any_return(scans)]
        located = np.full((len(features), self.poses.shape[1]), np.nan)
        for first_index in range(0, len(rows), LOCATE_BATCH_SIZE):
            batch = rows[first_index : first_index + LOCATE_BATCH_SIZE]
            poses, scores = self._search.find_modes(features[batch])
            located[batch] = poses[np.arange(len(batch)), scores.argmax(axis=1)]
            report_progress("locating", first_index + len(batch), len(rows))
        return located

    def posterior(
        self, scan: Any, poses: ArrayLike | None = None, prior: ArrayLike | None = None
    ) -> PoseBelief:
        """Return the posterior over poses given one scan.

        Args:
            poses: The candidates, such as a grid. By default every pose in the mapped area.
            prior: The candidates' prior weights. By default they are equal.
        """
        search, feature = self._search, self.sensor.extract_feature(scan)
        has_candidates = poses is not None
        if poses is None:
            if prior is not None:
                raise ValueError("a prior needs the poses that it weighs; pass poses= as well")
            poses, prior = search.sample_global_prior(feature, np.random.default_rng(self.seed))
        else:
            poses = _validate_candidates(poses, self.poses.shape[1])
            prior = _validate_prior(prior, len(poses))
        with np.errstate(divide="ignore"):
            joint = np.log(prior) + search.log_likelihood(feature, poses)
        belief = search.create_belief(poses, softmax(np.nan_to_num(joint)))
        log_ratio = search.compute_outside_log_ratio(feature, belief, refine=has_candidates)
        return belief.add_outside_hypothesis(float(expit(log_ratio)))

    def localizer(self, seed: int | None = None, *, odometry_noise: float = 0.1) -> PoseLocalizer:
        """A particle filter to ``step(odometry, scan)``; its noise is a fraction of the motion."""
        return PoseLocalizer(self.sensor, self._search, odometry_noise=odometry_noise, seed=seed)

    def risk(self, scans: Any = None, poses: ArrayLike | None = None) -> float:
        """The distance by which a posterior over the training poses errs, on average.

        As in the paper, it is measured on the training scans, unless others are given.
        """
        search = self._search
        features, truth = search.features, search.poses
        if scans is not None:
            features = self.sensor.features(scans)
            truth = _resolve_poses(scans, poses, len(features))
        rows = sample_evenly(len(features), MAX_RISK_ROWS)
        candidates = search.poses[sample_evenly(len(search.poses), MAX_RISK_ROWS)]
        return compute_risk(
            search.log_likelihoods(features[rows], candidates), truth[rows], candidates
        )

    def feature_risks(self) -> Array:
        """The risk of localizing by each feature alone."""
        if not supports(self.density, MomentDensity):
            raise IncompatibleError(
                f"the density {self.stage_names['density']!r} does not model features one by one; "
                'fit with density="rbf" or "matern"'
            )
        rows = sample_evenly(len(self.poses), MAX_RISK_ROWS)
        means, variances = self.density.moments(self.space.to_states(self.poses[rows]))
        return compute_gaussian_risks(
            self._search.features[rows], means, variances, self.poses[rows]
        )

    def select_features(self, count: int) -> Self:
        """A new map, refitted on the ``count`` features of least risk."""
        sensor, search = self._parts
        if not isinstance(count, Integral) or not 1 <= count <= len(sensor.columns):
            raise ValueError(f"count must be from 1 to {len(sensor.columns)}, not {count!r}")
        kept = np.sort(np.argsort(self.feature_risks(), kind="stable")[:count])
        density, features = copy.deepcopy(search.density), search.features[:, kept]
        density.fit(search.space.to_states(search.poses), features)
        selected = copy.copy(self)
        selected._fitted = (
            replace(sensor, columns=sensor.columns[kept]),
            replace(search, density=density, features=features),
        )
        return selected

    def facts(self) -> dict[str, Any]:
        """The summary as JSON values."""
        return {
            "kind": "appearance",
            "observations": len(self.poses),
            "observation_shape": list(self.sensor.shape),
            "heading": self.poses.shape[1] == 3,
            "extent": np.ptp(self.poses[:, :2], axis=0).tolist(),
            "features": len(self.sensor.columns),
            "stages": dict(self.stage_names),
        }

    def summary(self) -> str:
        """What the map was fitted on, and with which stages."""
        facts = self.facts()
        stages, (width, height) = facts["stages"], facts["extent"]
        return (
            f"Appearance map: {facts['observations']:,} scans of shape {self.sensor.shape}\n"
            f"Poses: {'x, y, heading' if facts['heading'] else 'x, y'}, "
            f"spanning {width:.3g} × {height:.3g}\n"
            f"Stages: features={stages['features']} ({facts['features']}), "
            f"density={stages['density']}"
        )

    def plot(self, ax: Any = None) -> Any:
        """Draw the map on a matplotlib axis, and return the axis."""
        from subjmap.plots import plot_appearance

        return plot_appearance(self, ax)

    def report(self, path: str | PathLike[str]) -> None:
        """Write a self-contained HTML page."""
        from subjmap.report import write_appearance_report

        write_appearance_report(self, path)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the map atomically, as arrays and JSON, for ``subjmap.load``."""
        save_map(self, path)

    def get_state(self) -> dict[str, Any]:
        """What a saved file holds."""
        sensor, search = self._parts
        return {
            "seed": self.seed,
            "stage_names": self.stage_names,
            "sensor": vars(sensor) | {"laser": sensor.laser and vars(sensor.laser)},
            "density": search.density,
            "space": vars(search.space),
            "poses": search.poses,
            "features": search.features,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self.seed, self.stage_names = state["seed"], state["stage_names"]
        self.requested = dict(self.stage_names)
        laser, space = state["sensor"]["laser"], PoseSpace(**state["space"])
        self._fitted = (
            Sensor(**state["sensor"] | {"laser": laser and Laser(**laser)}),
            PoseSearch(state["density"], space, validate_poses(state["poses"]), state["features"]),
        )

    def __repr__(self) -> str:
        if self._fitted is None:
            return "AppearanceMap(not fitted)"
        return f"AppearanceMap({len(self.poses):,} scans, {self.stage_names['density']})"

    @property
    def _parts(self) -> tuple[Sensor, PoseSearch]:
        if self._fitted is None:
            raise ValueError("this map is not fitted yet; call fit(scans, poses) first")
        return self._fitted

    @property
    def _search(self) -> PoseSearch:
        return self._parts[1]


def _resolve_poses(scans: Any, poses: ArrayLike | None, count: int) -> Array:
    if poses is None and isinstance(scans, ScanLog):
        poses = scans.poses
    if poses is None:
        raise ValueError("the scans have no poses; pass poses, or use a SubjectiveMap")
    return validate_poses(poses, count)


def _validate_candidates(poses: ArrayLike, width: int) -> Array:
    array = validate_poses(poses)
    if not len(array) or array.shape[1] != width:
        raise ValueError(f"poses have shape {array.shape}; give rows of {width}, as in the fit")
    return array


def _validate_prior(prior: ArrayLike | None, count: int) -> Array:
    weights = np.ones(count) if prior is None else as_numeric_array(prior, "the prior's weights")
    if weights.shape != (count,) or not (weights.min() >= 0 and 0 < weights.sum() < np.inf):
        raise ValueError(
            f"the prior must be {count} finite weights, none negative and not all 0, "
            f"not {np.array2string(weights, threshold=8)}"
        )
    return weights / weights.sum()
