"""Targets: any Hugging Face model with a probe set, stored as a testbed that has no mask."""
