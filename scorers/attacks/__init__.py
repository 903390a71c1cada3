"""Attempts to bring forgotten secrets back."""
