"""Unlink, this project's own method. docs/experiments/unlink.md has its design and results."""
