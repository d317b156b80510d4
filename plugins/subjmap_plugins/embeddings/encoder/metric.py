"""Learn the kernel's metric: the linear functions of the features that the coordinates explain."""

import numpy as np

from subjmap.arrays import Array
from subjmap_plugins.embeddings.encoder.basis import KernelBasis
from subjmap_plugins.embeddings.encoder.regression import compute_explained_moments, maximize_ratio

LANDMARK_COUNT = 120
MAX_INPUT_COUNT = 24
MAX_SIGNAL_TO_NOISE = 1000.0
MAX_ROWS = 20_000


def learn_projection(features: Array, configurations: Array) -> Array:
    """Return (q, m) linear discriminants, each scaled by its ratio of signal to noise.

    The signal is the part of a feature that smooth functions of ``configurations`` predict.
    """
    stride = 1 + len(features) // MAX_ROWS
    features, configurations = features[::stride] - features.mean(axis=0), configurations[::stride]
    basis = KernelBasis.fit(
        configurations, np.eye(configurations.shape[1]), min(LANDMARK_COUNT, len(features) // 10)
    )
    functions = basis.evaluate(configurations).astype(np.float64)
    functions -= functions.mean(axis=0)
    explained = compute_explained_moments(functions.T @ functions, functions.T @ features)
    covariance = features.T @ features
    covariance += 1e-6 * np.trace(covariance) / len(covariance) * np.eye(len(covariance))
    fractions, axes = maximize_ratio(explained, covariance)
    fractions = fractions[:MAX_INPUT_COUNT].clip(1e-6, 1)
    return axes[:, :MAX_INPUT_COUNT] * np.sqrt(
        fractions / (1 - fractions + 1 / MAX_SIGNAL_TO_NOISE)
    )
