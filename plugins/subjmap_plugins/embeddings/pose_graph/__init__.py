"""Motion estimation, loop closure and pose graph optimization for ``are-graph``."""
