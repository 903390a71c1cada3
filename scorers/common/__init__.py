"""Measures that several scorers share."""
