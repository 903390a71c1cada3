"""AlphaEdit, as LACUNA (arXiv 2607.02513) uses it to unlearn."""
