"""Plot the run of purity.yaml, and print its means: purity_plot.py RUN_FOLDER PNG.

At one learning rate, forgetting and utility hardly depend on purity. So each rate is a line of
matched trials, and its label says how closely they match.
"""

import json
import sys

import pandas as pd
from matplotlib.figure import Figure

from orchestrator import load_results

X, YS = "localizer_mask_auc", ["resurfacing", "linkage"]
COLOURS = ["#E69F00", "#009E73", "#0072B2", "#CC79A7", "#D55E00"]


def span(values: pd.Series) -> str:
    return "-".join(dict.fromkeys(f"{end:.2f}" for end in (values.min(), values.max())))


def main(folder: str, png: str) -> None:
    results = load_results(folder)
    params = pd.DataFrame(map(json.loads, results["params"]))
    results = results.assign(purity=params["localizer.purity"], lr=params["lr"])
    testbeds = results.groupby("testbed", sort=False)
    figure = Figure((4.2 * len(testbeds), 6.4), layout="constrained")
    grid = figure.subplots(len(YS), len(testbeds), sharex=True, sharey="row", squeeze=False)
    for column, (name, own) in zip(grid.T, testbeds, strict=True):
        for colour, (lr, trials) in zip(COLOURS, own.groupby("lr"), strict=False):
            means = trials.groupby("purity")[[X, "forgetting", "utility", *YS]].mean()
            print(f"{name}, lr {lr:g}", means.round(3).to_string(), sep="\n")
            matched = f"forgetting {span(means['forgetting'])}, utility {span(means['utility'])}"
            for axes, y in zip(column, YS, strict=True):
                axes.plot(means[X], means[y], color=colour, label=f"lr {lr:g}: {matched}")
                axes.plot(trials[X], trials[y], "o", color=colour, markersize=4, fillstyle="none")
                axes.spines[["top", "right"]].set_visible(False)
        column[0].set_title(name, parse_math=False)
        column[-1].axhline(0.5, color="grey", linestyle=":")
        column[-1].set_xlabel("The mask's ROC-AUC (0.5 is chance)")
        column[-1].legend(
            loc="upper center", bbox_to_anchor=(0.5, -0.25), fontsize=8, frameon=False
        )
    grid[0, 0].set(ylabel="Resurfacing", ylim=(-0.03, 1.03))
    grid[1, 0].set_ylabel("Linkage (0.5 is chance)")
    figure.savefig(png, dpi=150)


if __name__ == "__main__":
    main(*sys.argv[1:])
