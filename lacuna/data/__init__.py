"""Stored testbeds, plain text, and the wording of questions."""
