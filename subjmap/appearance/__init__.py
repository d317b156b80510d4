"""Localization in a map with known training poses."""
