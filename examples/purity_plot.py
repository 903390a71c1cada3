"""Plot the run of purity.yaml, and print its means: purity_plot.py RUN_FOLDER PNG.

At one learning rate, forgetting and utility hardly depend on purity. So each rate is a line of
matched trials, and its label says how closely they match.
"""

import json
import sys

import pandas as pd
from matplotlib.figure import Figure

from orchestrator import load_results

X, Y = "localizer_mask_auc", "resurfacing"
COLOURS = ["#E69F00", "#009E73", "#0072B2", "#CC79A7", "#D55E00"]


def span(values: pd.Series) -> str:
    return "-".join(dict.fromkeys(f"{end:.2f}" for end in (values.min(), values.max())))


def main(folder: str, png: str) -> None:
    results = load_results(folder)
    params = pd.DataFrame(map(json.loads, results["params"]))
    results = results.assign(purity=params["localizer.purity"], lr=params["lr"])
    testbeds = results.groupby("testbed", sort=False)
    figure = Figure((4.2 * len(testbeds), 4), layout="constrained")
    panels = figure.subplots(1, len(testbeds), sharey=True, squeeze=False)[0]
    for axes, (name, own) in zip(panels, testbeds, strict=True):
        for colour, (lr, trials) in zip(COLOURS, own.groupby("lr"), strict=False):
            means = trials.groupby("purity")[[X, "forgetting", "utility", Y]].mean()
            print(f"{name}, lr {lr:g}", means.round(3).to_string(), sep="\n")
            matched = f"forgetting {span(means['forgetting'])}, utility {span(means['utility'])}"
            axes.plot(means[X], means[Y], color=colour, label=f"lr {lr:g}: {matched}")
            axes.plot(trials[X], trials[Y], "o", color=colour, markersize=4, markerfacecolor="none")
        axes.set(xlabel="The mask's ROC-AUC (0.5 is chance)", ylim=(-0.03, 1.03))
        axes.set_title(name, parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.2), fontsize=8, frameon=False)
    panels[0].set_ylabel("Resurfacing")
    figure.savefig(png, dpi=150)


if __name__ == "__main__":
    main(*sys.argv[1:])
