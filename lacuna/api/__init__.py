"""The base classes of methods, localizers and scorers, and the objects that they receive."""
