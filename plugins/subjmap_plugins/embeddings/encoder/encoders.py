"""Turn fitted coordinates into a saved ``Encoder``."""

import numpy as np
from scipy.spatial import KDTree

from subjmap.arrays import Array, wrap_angle
from subjmap.components.encoder import Encoder
from subjmap.neighbours import nearest
from subjmap_plugins.embeddings.encoder.coordinates import Coordinate
from subjmap_plugins.embeddings.encoder.design import KernelDesign

NOVELTY_QUANTILE = 0.995
NOVELTY_MARGIN = 1.5  # Recorded rows are nearer to the landmarks than new ones.
ERROR_QUANTILE = 0.99  # Larger errors are outliers, and count as this quantile.
REVISIT_STEPS = 1.0
MIN_REVISIT_FRACTION = 0.25
DISCRETE_ERROR_STEPS = 1e-3


def build_configurations(coordinates: list[Coordinate], scales: Array) -> Array:
    """Return the positions times their ``scales``, and (cos, sin) pairs of those radii."""
    columns = []
    for (values, is_angle), scale in zip(coordinates, scales, strict=True):
        columns += (
            [scale * np.cos(values), scale * np.sin(values)] if is_angle else [scale * values]
        )
    return np.column_stack(columns)


def split_configurations(configurations: Array, angle_count: int) -> list[Coordinate]:
    """Return the positions, and the angles in radians."""
    count = configurations.shape[1] - 2 * angle_count
    angles = np.arctan2(configurations[:, count + 1 :: 2], configurations[:, count::2])
    return [
        *(Coordinate(values, False) for values in configurations[:, :count].T),
        *(Coordinate(values, True) for values in angles.T),
    ]


def fit_kernel_encoder(
    design: KernelDesign,
    features: Array,
    configurations: Array,
    radii: tuple[float, ...],
    *,
    is_linear: bool,
) -> Encoder:
    """Regress ``configurations`` on the basis functions, or on the linear ones alone."""
    basis = design.basis
    regression = (
        design.regress_values(design.linear_values) if is_linear else design.value_regression
    )
    ridge = regression.select_ridge(configurations, 1e-4)
    basis_weights = regression.fit(configurations, ridge)[0]
    basis_weights = np.pad(basis_weights, [(len(design.mean) - len(basis_weights), 0), (0, 0)])
    held_out = configurations - regression.cross_validate(configurations, ridge)
    is_revisit = _find_revisits(configurations, design.folds)
    errors = []
    scales = iter(radii)
    for predicted, expected in zip(
        *(
            split_configurations(each[is_revisit], len(radii))
            for each in (held_out, configurations)
        ),
        strict=True,
    ):
        residuals = predicted.values - expected.values
        squared = np.square(
            wrap_angle(residuals) * next(scales) if expected.is_angle else residuals
        )
        error = np.sqrt(np.minimum(squared, np.quantile(squared, ERROR_QUANTILE)).mean())
        errors += [error] * (1 + expected.is_angle)
    inputs = (features[:: 1 + len(features) // 4000] - basis.feature_mean) @ basis.projection
    distance = np.quantile(nearest(inputs, basis.landmarks, 1)[0], NOVELTY_QUANTILE)
    weights, linear_weights = basis.split_weights(basis_weights)
    return Encoder(
        feature_mean=basis.feature_mean,
        projection=basis.projection,
        landmarks=basis.landmarks,
        weights=weights,
        linear_weights=linear_weights,
        offset=configurations.mean(axis=0) - design.mean @ basis_weights,
        angle_radii=radii,
        error=np.maximum(errors, 1e-6),
        novelty_distance=max(NOVELTY_MARGIN * float(distance), 1e-3),
    )


def _find_revisits(configurations: Array, folds: Array) -> Array:
    """Return (T,) whether another fold has a row within a step, or all rows if few have.

    At the other rows a held-out encoder extrapolates, which its novelty reports.
    """
    is_revisit = np.empty(len(folds), dtype=bool)
    for fold in np.unique(folds):
        tree = KDTree(configurations[folds != fold], balanced_tree=False)
        distances = tree.query(configurations[folds == fold], distance_upper_bound=REVISIT_STEPS)[0]
        is_revisit[folds == fold] = np.isfinite(distances)
    return is_revisit | (is_revisit.mean() < MIN_REVISIT_FRACTION)


def build_table_encoder(
    features: Array, symbols: Array, configurations: Array, radii: tuple[float, ...] = ()
) -> Encoder:
    """Return a lookup table from (T, q) ``features`` to their symbol's ``configurations`` row."""
    table = features[np.unique(symbols, return_index=True)[1]]
    mean = table.mean(axis=0)
    spacing = float(nearest(table, table, 2)[0][:, 1].min())
    width = configurations.shape[1]
    return Encoder(
        feature_mean=mean,
        projection=np.eye(len(mean)),
        landmarks=table - mean,
        weights=configurations,
        linear_weights=np.zeros((len(mean), width)),
        offset=np.zeros(width),
        angle_radii=radii,
        error=np.full(width, DISCRETE_ERROR_STEPS),
        novelty_distance=spacing / 3,
        is_discrete=True,
    )
