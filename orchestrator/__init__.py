"""Sweeps, their results and their reports, from Python."""

from orchestrator.api import (
    compare,
    load_results,
    load_studies,
    pareto_front,
    plot_pareto,
    plot_sizes,
    report,
    run_sweep,
)

__all__ = [
    "compare",
    "load_results",
    "load_studies",
    "pareto_front",
    "plot_pareto",
    "plot_sizes",
    "report",
    "run_sweep",
]
