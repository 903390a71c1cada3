"""Live output: the terminal, TensorBoard and the log."""
