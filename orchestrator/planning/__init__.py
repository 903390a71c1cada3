"""Checks and sizes a sweep before anything trains."""
