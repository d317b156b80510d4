"""Action models."""
