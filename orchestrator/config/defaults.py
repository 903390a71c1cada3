"""Defaults that `lacuna --help` shows, and that must therefore load without PyTorch."""

DEFAULT_SCORERS = "recall,utility,precision,linkage,relearn"
AUDIT_SCORERS = f"{DEFAULT_SCORERS},relearn_half,logit_lens,membership"
