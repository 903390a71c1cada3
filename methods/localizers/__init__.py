"""Localizers: ways to choose the weights that a loss method may change."""
