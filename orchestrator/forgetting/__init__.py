"""`lacuna forget`: sweeps until a model passes, and writes that model with its evidence."""
