"""The figures that a benchmark defines for its own layout."""
