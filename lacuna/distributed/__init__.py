"""Process groups, collectives, and launching ranks without Ray."""
