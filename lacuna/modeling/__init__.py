"""Hugging Face models: weights, masks, tokens and the forward pass."""
