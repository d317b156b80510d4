"""Atomic writes, size-limited npz archives and the encoding of fitted objects."""
