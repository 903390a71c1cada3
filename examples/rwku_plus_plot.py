"""Draw the cosine histograms and the matched costs of run folders, and print their figures.

python examples/rwku_plus_plot.py runs/rwku-plus runs/rwku-plus-smollm counterfactual.png
"""

import sys
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from orchestrator import load_results

COLOURS = {"cft": "#D55E00", "cft_noconf": "#E69F00", "npo": "#0072B2", "refusal": "#009E73"}
LEVELS = [25, 50, 75]
COSTS = ["retain_cost", "hallucination_cost"]
SHOWN = [
    "conflict_rate",
    *(
        f"gradient_{name}"
        for name in ("cosine", "negative", "cosine_same_fact", "cosine_other_fact")
    ),
    "forget_drop",
    *(f"{cost}_at_{level}" for cost in COSTS for level in LEVELS),
]

*folders, out = map(Path, sys.argv[1:])
figure = Figure(figsize=(14, 3.3 * len(folders)), layout="constrained")
for folder, panel in zip(folders, figure.subfigures(len(folders), squeeze=False).flat, strict=True):
    results = load_results(folder).query("status == 'done'")
    print(
        results.groupby("method", sort=False)[SHOWN]
        .agg(["mean", "std", "count"])
        .T.round(3)
        .to_string()
    )
    counts = pd.read_parquet(folder / "details" / "gradient_conflict_histogram.parquet")
    panel.suptitle(results["testbed"].iloc[0], fontweight="bold", parse_math=False)
    axes = panel.subplots(1, 4)
    for method, trials in results.groupby("method", sort=False):
        style = {"color": COLOURS.get(method), "label": method}
        own = (
            counts[counts["trial_id"].isin(trials["trial_id"])]
            .groupby("low")
            .sum(numeric_only=True)
        )
        for plot, pairs in zip(axes, ("same_fact", "other_fact"), strict=False):
            plot.stairs(own[pairs] / own[pairs].sum(), [*own.index, 1], linewidth=1.6, **style)
            plot.set(
                xlabel=f"gradient cosine, {pairs.replace('_', ' ')}",
                ylabel="share of pairs",
                xlim=(-0.6, 1),
            )
        for plot, cost in zip(axes[2:], COSTS, strict=True):
            seeds = trials[[f"{cost}_at_{level}" for level in LEVELS]]
            plot.plot(LEVELS, seeds.mean(skipna=False), "o-", **style)
            plot.plot(LEVELS, seeds.T, ".", color=style["color"], alpha=0.4)
            plot.set(xlabel="forget recall lost (%)", ylabel=cost.replace("_", " "), xticks=LEVELS)
    axes[0].legend(frameon=False)
figure.savefig(out, dpi=130)
