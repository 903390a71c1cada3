"""From stored trials to figures for a paper. Nothing here imports PyTorch."""
