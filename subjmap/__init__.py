"""Learn a map from observations and action labels, then localize and plan in it."""

import lazy_loader

import subjmap_envs  # noqa: F401  (registers ImageBot-v0 and RangeRoom-v0)

# The public names are listed in __init__.pyi and imported on first use, so start-up stays short.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
