"""The steps of the ``are-encoder`` embedding."""
