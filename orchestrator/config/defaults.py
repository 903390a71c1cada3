"""Defaults that `lacuna --help` shows, and that must therefore load without PyTorch."""

DEFAULT_SCORERS = "recall,utility,precision,relearn"
