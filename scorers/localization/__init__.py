"""LACUNA's localization scores, from weights that are read one tensor at a time."""
