"""Trains a testbed from a recipe."""
