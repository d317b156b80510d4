"""Data collection from Gymnasium environments."""
