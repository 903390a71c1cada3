"""Makes tables, plots and report.html from stored trials. Nothing here imports PyTorch."""
