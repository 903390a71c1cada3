"""What each method's search has tried, and where in its ranges the best settings lie."""

import json
import math
import statistics
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from orchestrator.results.pareto import Goal, by_configuration, configurations
from orchestrator.results.ranking import front_first, ranked, tied_with_first
from orchestrator.results.records import RunManifest, SearchedRange
from orchestrator.results.selection import is_tuned, tuning_trials

METHOD = ["testbed", "field", "label"]
"""The columns that name one method on one front."""
_RANGE_COLUMNS = ["parameter", "low", "high", "log", "values", "best_low", "best_high", "edge"]
_FEW = 5
"""With fewer configurations, a search has tried only its starting points."""
_EDGE = 0.05
"""A value is at an edge if it lies within this share of the range from one of its ends."""


def tried_table(results: pd.DataFrame, goal: Goal) -> pd.DataFrame:
    """Return the configurations by which settings were chosen, each search's in its own order.

    `results` needs a `label` column. The `field` is the reported one, and `minutes` is the trials'
    time so far. Each configuration that ties for the first place is `best`.
    """
    searches = []
    for _, trials in results.groupby(["testbed", "label"], sort=False):
        reported = trials.loc[~trials["tuning"], "field"]
        for field in (reported if len(reported) else trials["field"]).unique():
            if is_tuned(tuned := tuning_trials(trials, field)):
                searches.append(_search(tuned, goal).assign(field=field))
    if not searches:
        return _search(results[:0], goal)
    return pd.concat(searches, ignore_index=True)


def best_first(trials: pd.DataFrame, goal: Goal) -> pd.DataFrame:
    """Return the configurations of one search's trials, from the best."""
    points = configurations(trials.assign(tuning=False), goal)
    return (front_first if trials["tuning"].all() else ranked)(points, goal)


def _search(trials: pd.DataFrame, goal: Goal) -> pd.DataFrame:
    order, groups = best_first(trials, goal), by_configuration(trials)
    best = tied_with_first(order, goal).index
    return order.sort_index().assign(
        label=groups["label"].first().to_numpy(),
        testbed_hash=groups["testbed_hash"].first().to_numpy(),
        validation=groups["validation"].first().to_numpy(),
        number=range(1, len(order) + 1),
        minutes=groups["seconds"].sum().cumsum().to_numpy() / 60,
        best=lambda table: table.index.isin(best) & (table["status"] == "done"),
    )


def parameters_of(points: pd.DataFrame) -> pd.DataFrame:
    """Return a column for each parameter of configurations, with the scale that was used."""
    params = pd.DataFrame([json.loads(text) for text in points["params"]], points.index)
    return params.assign(scale=points["scale"]) if points["scale"].notna().any() else params


def ranges_table(tried: pd.DataFrame, searched: Sequence[SearchedRange]) -> pd.DataFrame:
    """Return each searched range, with the number of values tried and the place of the best."""
    rows = [
        dict(zip(METHOD, key, strict=True)) | row
        for key, points in tried.groupby(METHOD, sort=False)
        for row in _ranges(points, searched)
    ]
    return pd.DataFrame(rows, columns=[*METHOD, *_RANGE_COLUMNS])


def _ranges(points: pd.DataFrame, searched: Sequence[SearchedRange]) -> Iterator[dict[str, Any]]:
    first = points.iloc[0]
    keys = first[["testbed_hash", "name", "method", "localizer"]].dropna().to_dict()
    own = [each for each in searched if each.search == keys]
    for name, column in parameters_of(points).items():
        given = [each for each in own if each.parameter == name]
        values = column.dropna()
        if name == "scale" and not given:  # `auto` has chosen it, within no range of the user's
            continue
        if column.dtype.kind not in "if" or values.empty or (values.nunique() < 2 and not given):
            continue
        low = min([values.min(), *(each.low for each in given)])
        high = max([values.max(), *(each.high for each in given)])
        log = low > 0 and all(each.log for each in given)
        best = column[points["best"] & points["feasible"].astype(bool)].dropna()
        row = {"parameter": name, "low": low, "high": high, "log": log, "values": values.nunique()}
        # Of two values either is at an edge, and a tie with an inner value is no sign of one.
        if given and len(best) and values.nunique() > 2:
            turn = math.log if log else float
            shares = (best.map(turn) - turn(low)) / (turn(high) - turn(low))
            edges = {"lower": shares.max() <= _EDGE, "upper": shares.min() >= 1 - _EDGE}
            row["edge"] = next((edge for edge, is_there in edges.items() if is_there), None)
        yield row | {"best_low": best.min(), "best_high": best.max()}


def search_notes(results: pd.DataFrame, tried: pd.DataFrame, run: RunManifest) -> Iterator[str]:
    """Yield what a reader must know of the searches before trusting their best settings."""
    for row in ranges_table(tried, run.ranges).dropna(subset="edge").itertuples():
        yield (
            f"On {row.testbed}, the best {row.parameter} of {row.label} is {row.best_low:g}, "
            f"at the {row.edge} edge of {row.low:g} to {row.high:g}. A better one may lie beyond."
        )
    sizes = tried.groupby(METHOD, sort=False).size()
    for (testbed, _), own in sizes[sizes < _FEW].groupby(level=METHOD[:2], sort=False):
        if run.minutes and not run.unasked:
            short = (f"{key[2]} had time for only {_count(size)}" for key, size in own.items())
            yield f"On {testbed}, {', '.join(short)}. Give the search more minutes."
    if len(lowered := lowered_scales(results)):
        first, labels = lowered.iloc[0], lowered["label"].unique()
        total = (results["label"].isin(labels) & ~results["tuning"]).sum()
        yield (
            f"{len(lowered)} of {total} reported trials of {', '.join(labels)} lowered the tuned "
            f"scale to meet `require`, as from {first['tuned']:.2f} to {first['scale']:.2f}."
        )


def _count(configurations: int) -> str:
    return "1 configuration" if configurations == 1 else f"{configurations} configurations"


def lowered_scales(results: pd.DataFrame) -> pd.DataFrame:
    """Return the reported trials whose scale is below the one that was `tuned` on other facts."""
    keys = ["testbed", "label", "params"]
    tuning = results[results["validation"]].dropna(subset="scale")
    tuned = tuning.groupby(keys)["scale"].agg(statistics.median_low).rename("tuned")
    reported = results[~results["tuning"]].join(tuned, on=keys)
    return reported[reported["scale"] < reported["tuned"].astype(float)]
