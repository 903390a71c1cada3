"""One trial on one rank, independent of Ray."""
