"""Errors, settings and file helpers. Nothing here imports PyTorch."""
