"""Imports the testbeds that LACUNA (arXiv 2607.02513) published."""
