"""Lattice inference under perceptual aliasing for ``are-symbolic``."""
