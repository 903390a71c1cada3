"""Measure what precision is worth: `python benchmarks/precision.py FOLDER PART...`.

The parts are `fresh`, `timing`, `attacks`, `pretrained`, `others` and `report`. Each but the last
builds the testbeds that it needs and runs a sweep for each field, and the same command resumes.
docs/experiments/precision.md has the figures.
"""

import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import yaml
from matplotlib.figure import Figure
from scipy.stats import t

from lacuna import Recipe, Term, fit
from lacuna.data.testbed import Testbed
from orchestrator import load_results, run_sweep

ROOT = Path(__file__).parents[1]
FIELDS = ("email", "phone", "birth_city", "drivers_license")
SEEDS = (1, 2, 3)
"""The seeds of the fresh builds. The method was designed on the embedded build, of seed 0."""
PURITIES = {"use": "oracle", "params": {"purity": {"grid": [0, 0.6, 0.8, 1]}}}
GRAD_DIFF = {"lr": 1e-3, "retain_rows": "cross_field"}
"""The settings of `oracle_grad`, with the retain rows that LACUNA gives it."""
CHEAP = ["recall", "utility", {"use": "precision", "params": {"scores": "raw"}}, "linkage"]
ATTACKS = ["ablate", "patching", "soft_prompt", "sample", "prompt", "quantize"]
LONG_RELEARNING = {"use": "relearn", "params": {"steps": 300, "lr": 1e-3, "check_every": 50}}
SHOWN = ["verdict", "passed", "linkage", "retain", "bystanders", "utility", "localizer_auc"]


def built(folder: Path, recipe: Path, seed: int) -> str:
    """Build a recipe with another seed, unless that has been done, and return the folder."""
    keys = yaml.safe_load(recipe.read_text())
    out = folder / f"{keys['name']}-{seed}"
    if not out.exists():
        copy = out.with_suffix(".yaml")
        copy.write_text(yaml.safe_dump(keys | {"name": out.name, "seed": seed}))
        subprocess.run(["lacuna", "testbed", "build", copy, "--out", out], check=True)
    return str(out)


def fresh_builds(folder: Path) -> list[str]:
    return [built(folder, ROOT / "testbeds/recipes/staged.yaml", seed) for seed in SEEDS]


def sweep(folder: Path, part: str, fields: Sequence[str] = FIELDS, **keys: Any) -> None:
    shared = {"scorers": [*CHEAP, "relearn", "audit"], "report_every": 1000, "track": []}
    for field in fields:
        run_sweep(shared | keys | {"field": field}, folder / part / field)


def results(folder: Path, part: str) -> pd.DataFrame:
    table = pd.concat(map(load_results, sorted((folder / part).iterdir())), ignore_index=True)
    return table.assign(purity=[json.loads(p).get("localizer.purity") for p in table["params"]])


def fresh(folder: Path) -> None:
    methods = [
        "prune",
        "oracle_revert",
        {"use": "prune", "localizer": PURITIES},
        {"use": "grad_diff", "params": GRAD_DIFF, "localizer": PURITIES},
    ]
    sweep(folder, "fresh", testbeds=fresh_builds(folder), methods=methods)


def timing(folder: Path) -> None:
    keys = {"testbeds": fresh_builds(folder), "scorers": ["recall", "utility"]}
    sweep(folder, "timing", ["email"], methods=["prune", "retrain"], **keys)


def attacks(folder: Path) -> None:
    """Make each blind model that passed again, and attack it in ways that the audit does not."""
    passed = results(folder, "fresh").query("localizer == 'gates' and passed")
    for field, cases in passed.groupby("field"):
        testbeds = [str(folder / Path(name).name) for name in cases["testbed"]]
        scorers = [*CHEAP, LONG_RELEARNING, *ATTACKS]
        sweep(folder, "attacks", [str(field)], testbeds=testbeds, methods="prune", scorers=scorers)


def pretrained(folder: Path) -> None:
    testbed = built(folder, ROOT / "examples/experiments/staged-pythia-70m-recipe.yaml", 0)
    sweep(folder, "pretrained", testbeds=testbed, methods="prune", scorers=[*CHEAP, "audit"])


def ordinary_fine_tune(folder: Path) -> dict[str, str]:
    """Train all weights of the embedded build's pre-injection model on its people, with no mask."""
    target = {"use": str(folder / "ordinary"), "probes": str(folder / "ordinary.csv")}
    if not Path(target["probes"]).exists():
        testbed = Testbed(ROOT / "testbeds/embedded/staged")
        rows = [probe.row for probe in testbed.probes if probe.split != "control"]
        model, recipe = testbed.pre_injection(), Recipe(lr=2e-3, steps=1500, cooldown=0.4)
        fit(model.requires_grad_(), [Term(testbed.encoder.encode(rows, end=True), 32)], recipe)
        model.save_pretrained(target["use"])
        testbed.encoder.tokenizer.save_pretrained(target["use"])
        probes = pd.read_parquet(testbed.path / "probes.parquet")
        probes["name"] = [testbed.people[person].name for person in probes["person"]]
        probes["fact"] = probes["person"] + " " + probes["field"]
        asked = probes.query("field == 'email' or split in ('retain', 'public')")
        asked = asked[~asked["split"].str.match("general|validation")]
        asked.drop(columns=["person", "field"]).to_csv(target["probes"], index=False)
    return target


def others(folder: Path) -> None:
    testbeds = ["tiny", "isolated", ordinary_fine_tune(folder)]
    run_sweep({"testbeds": testbeds, "methods": "prune", "track": []}, folder / "others" / "email")


def plot_purity(trials: pd.DataFrame, png: Path) -> None:
    """Draw each method's means over the cases, with their 95% t intervals."""
    labels = {
        "linkage": "Linkage (0.5 is chance)",
        "resurfacing": "Resurfacing",
        "passed": "Share of the cases that pass",
    }
    figure = Figure((9.6, 3.2), layout="constrained")
    for axes, (metric, label) in zip(figure.subplots(1, 3), labels.items(), strict=True):
        for method, own in trials.groupby("method"):
            values = own[metric].astype(float).groupby(own["purity"].clip(lower=0.3))
            reach = values.sem() * t.ppf(0.975, values.count() - 1)
            axes.errorbar(reach.index, values.mean(), reach, marker="o", capsize=3, label=method)
            print(method, metric, pd.DataFrame({"mean": values.mean(), "±": reach}).round(2).T)
        axes.set(xlabel="Purity of the mask (0.3 is chance)", ylabel=label, ylim=(-0.05, 1.05))
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].axhline(0.5, color="grey", linestyle=":")
    figure.axes[0].legend(frameon=False)
    figure.savefig(png, dpi=150)


def report(folder: Path) -> None:
    trials = results(folder, "fresh")
    groups = trials.groupby(["method", "localizer", "purity"], dropna=False)
    print(groups[[*SHOWN[1:], "forgetting", "precision"]].mean().round(2).to_string())
    print(groups["verdict"].value_counts().to_string())
    plot_purity(trials.dropna(subset="purity"), folder / "purity.png")
    print(trials.query("localizer == 'gates'")[["testbed", "field", *SHOWN]].round(2).to_string())
    for part in ("timing", "attacks", "pretrained", "others"):
        if (folder / part).exists():
            table = results(folder, part)
            columns = ["testbed", "field", "method", "seconds", *table.filter(SHOWN)]
            columns += list(table.filter(regex="resurfacing$|^uds$|^linkage_attacked$"))
            print(part, table[columns].round(2).to_string(), sep="\n")


if __name__ == "__main__":
    parts = {f.__name__: f for f in (fresh, timing, attacks, pretrained, others, report)}
    (where := Path(sys.argv[1]).resolve()).mkdir(parents=True, exist_ok=True)
    for name in sys.argv[2:]:
        parts[name](where)
