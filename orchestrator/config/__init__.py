"""What the user asked for: sweep files, plugins, search spaces and trial specs."""
