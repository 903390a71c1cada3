"""Plot the run of purity.yaml, and print its matched figures: purity_plot.py RUN_FOLDER PNG."""

import json
import sys

import pandas as pd
from matplotlib.figure import Figure

from orchestrator import load_results

FIGURES = ["localizer_mask_auc", "precision", "forgetting", "retain", "utility", "resurfacing"]
FORGETTING, UTILITY = 0.9, 0.95


def matched(trials: pd.DataFrame) -> pd.DataFrame:
    """For each purity, the trials of the rate that forgets enough with utility nearest the mark."""
    means = trials.groupby(["purity", "lr"])[FIGURES].transform("mean")
    distance = (means["utility"] - UTILITY).abs().where(means["forgetting"] >= FORGETTING)
    return trials[distance == distance.groupby(trials["purity"]).transform("min")]


def main(folder: str, png: str) -> None:
    results = load_results(folder)
    params = pd.DataFrame(map(json.loads, results["params"]))
    results = results.assign(purity=params["localizer.purity"], lr=params["lr"])
    testbeds = results.groupby("testbed", sort=False)
    figure = Figure((3.8 * len(testbeds), 3.4), layout="constrained")
    panels = figure.subplots(1, len(testbeds), sharey=True, squeeze=False)[0]
    for axes, (name, trials) in zip(panels, testbeds, strict=True):
        chosen = matched(trials)
        means = chosen.groupby(["purity", "lr"])[FIGURES].mean()
        print(name, means.round(3).to_string(), sep="\n")
        others, x, y = trials.drop(chosen.index), "localizer_mask_auc", "resurfacing"
        axes.plot(others[x], others[y], ".", color="#BBBBBB", label="other learning rates")
        axes.plot(chosen[x], chosen[y], "o", color="#0072B2", mfc="none", label="matched: a seed")
        axes.plot(means[x], means[y], "-", color="#0072B2", label="matched: mean")
        axes.set(xlabel="The mask's ROC-AUC (0.5 is chance)", ylim=(-0.03, 1.03))
        axes.set_title(name, parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("Resurfacing (share of the forgotten)")
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False
    )
    figure.savefig(png, dpi=150)


if __name__ == "__main__":
    main(*sys.argv[1:])
