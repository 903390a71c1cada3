"""Choosing which trials to run, and which to stop early."""
