"""Measurements of a model: decoding, leaks, perplexity and ROC-AUC."""
