"""Models that are known to hold their secrets or not, for audits.py. All people are synthetic."""
