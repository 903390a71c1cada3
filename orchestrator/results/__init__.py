"""The schemas of stored results, their tables, and Pareto fronts."""
