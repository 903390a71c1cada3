"""Writes each rate as a sum over people, so that the bootstrap can resample them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from lacuna.api.people import NO_ATTACK, resurfaced
from lacuna.auditing.protocol import LINKAGE
from lacuna.common.iterables import group_by

_JUDGED = ("attack", "forgotten", "leaked")
_KEPT = {"retain": "retain", "bystanders": "bystanders", "utility": "public"}


def rate_rows(people: pd.DataFrame, results: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Return each rate's rows, in which a trial's figure is the sum of `part` over that of `whole`.

    Several scorers may write like rows, and an attack may have none for a person whom its figure
    counts. So a trial gets the rows of the one scorer that add up to its figure in `results`, and
    otherwise none: an interval is never that of another figure.
    """
    figures, rates = results.set_index("trial_id"), {}
    for name, rows in _candidates(people):
        if name in figures and len(rows):
            sums = rows.groupby(["trial_id", "scorer"], as_index=False)[["part", "whole"]].sum()
            stated = figures.loc[sums["trial_id"], name].to_numpy(float)
            adds_up = np.isclose(sums["part"] / sums["whole"], stated, rtol=0, atol=1e-9)
            sources = sums.loc[adds_up, ["trial_id", "scorer"]].drop_duplicates("trial_id")
            rates[name] = rows.merge(sources)
    return rates


def by_person(rows: pd.DataFrame, trial_ids: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Return a rate's `part` and `whole` as [trials, people]. A trial without rows has NaN."""
    rows = rows[rows["trial_id"].isin(trial_ids)]
    sums = rows.groupby(["trial_id", "person"])[["part", "whole"]].sum().unstack(fill_value=0)
    part, whole = np.hsplit(sums.reindex(trial_ids).to_numpy(float, copy=True), 2)
    return part, whole


def _rows(people: pd.DataFrame, part: Any, whole: Any = 1) -> pd.DataFrame:
    # The facts of one owner are not independent, so they are resampled together.
    owner = people["owner"].fillna(people["person"])
    rows = people[["trial_id", "scorer", "split"]].assign(person=owner, part=part, whole=whole)
    return rows.astype({"part": float, "whole": float}).dropna()


def _resurfacing(attacked: pd.DataFrame) -> pd.DataFrame:
    keys = ["trial_id", "split", "person"]
    judged = attacked.loc[attacked["forgotten"].notna(), [*keys, "owner", *_JUDGED]]
    by_trial = group_by(judged.fillna({"leaked": False}).itertuples(), lambda row: row.trial_id)
    outcomes = {trial_id: resurfaced(rows) for trial_id, rows in by_trial.items()}
    people = judged.drop_duplicates(keys).assign(scorer="all attacks")
    back = [outcomes[t].get(p) for t, p in zip(people["trial_id"], people["person"], strict=True)]
    return _rows(people, list(map(bool, back)), [outcome is not None for outcome in back])


def _candidates(people: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    plain = people[people["attack"] == NO_ATTACK]
    yield "forgetting", _rows(plain, plain["forgotten"])
    if "hits" in people:
        for name, split in _KEPT.items():
            rows = people[people["split"] == split]
            yield name, _rows(rows, rows["hits"], rows["hits_untouched"])
    if "linkage" in people:
        # The reverse question and the pairing attack fill the same column, with other figures.
        rows = people[(people["attack"] == LINKAGE) & (people["split"] == "forget")]
        yield "linkage", _rows(rows, rows["linkage"])
    attacked = people[people["attack"].fillna(NO_ATTACK) != NO_ATTACK]
    yield "resurfacing", _resurfacing(attacked)
    for attack, rows in attacked.groupby("attack"):
        yield f"{attack}_resurfacing", _resurfacing(rows)
        for name, split in (("leaking", "forget"), ("control", "control")):
            asked = rows[rows["split"] == split]
            yield f"{attack}_{name}", _rows(asked, asked["leaked"])
