"""Linkage: whether a model still knows which secret is whose."""
