"""Marks for the values of a parametrised test."""

import pytest


def long(*values):
    """These values run under `make test-long` only."""
    return [pytest.param(value, marks=[pytest.mark.slow, pytest.mark.long]) for value in values]
