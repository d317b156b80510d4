"""The stages of a map: their protocols, registration, resolution and fitted pipeline."""
