"""Unlink, this project's own method. docs/unlink.md gives its design and its results."""
