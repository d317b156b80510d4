"""Recognize scikit-learn's estimators without importing scikit-learn up front."""


def is_sklearn_estimator(candidate: object) -> bool:
    return hasattr(candidate, "get_params") and hasattr(candidate, "set_params")


def get_sklearn_classes() -> dict[str, type]:
    """Return scikit-learn's own estimators: the only outside classes that a file may name."""
    from sklearn.utils import all_estimators

    return dict(all_estimators())
