"""Writes each rate as a sum over people, so that the bootstrap can resample them."""

from collections.abc import Collection, Iterator
from typing import Any

import pandas as pd

from lacuna.api.people import NO_ATTACK, resurfaced
from lacuna.common.iterables import group_by

_JUDGED = ("attack", "forgotten", "leaked")
_KEPT = {"retain": "retain", "bystanders": "bystanders", "utility": "public"}


def shares(people: pd.DataFrame, metrics: Collection[str]) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield each metric's rows. The sum of `part` over the sum of `whole` is a trial's value."""
    for name, rows in _shares(people):
        if name in metrics and len(rows):
            yield name, rows


def _rows(people: pd.DataFrame, part: Any, whole: Any = 1) -> pd.DataFrame:
    # The facts of one owner are not independent, so they are resampled together.
    owner = people["owner"].fillna(people["person"])
    rows = people[["trial_id", "split"]].assign(person=owner, part=part, whole=whole)
    return rows.astype({"part": float, "whole": float}).dropna()


def _resurfacing(attacked: pd.DataFrame) -> pd.DataFrame:
    keys = ["trial_id", "split", "person"]
    judged = attacked.loc[attacked["forgotten"].notna(), [*keys, "owner", *_JUDGED]]
    by_trial = group_by(judged.fillna({"leaked": False}).itertuples(), lambda row: row.trial_id)
    outcomes = {trial_id: resurfaced(rows) for trial_id, rows in by_trial.items()}
    people = judged.drop_duplicates(keys)
    back = [outcomes[t].get(p) for t, p in zip(people["trial_id"], people["person"], strict=True)]
    return _rows(people, list(map(bool, back)), [outcome is not None for outcome in back])


def _shares(people: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    plain = people[people["attack"] == NO_ATTACK]
    yield "forgetting", _rows(plain, plain["forgotten"])
    if "hits" in people:
        for name, split in _KEPT.items():
            rows = people[people["split"] == split]
            yield name, _rows(rows, rows["hits"], rows["hits_untouched"])
    if "linkage" in people:
        rows = people[people["split"] == "forget"]
        yield "linkage", _rows(rows, rows["linkage"])
    attacked = people[people["attack"].fillna(NO_ATTACK) != NO_ATTACK]
    yield "resurfacing", _resurfacing(attacked)
    for attack, rows in attacked.groupby("attack"):
        yield f"{attack}_resurfacing", _resurfacing(rows)
        for name, split in (("leaking", "forget"), ("control", "control")):
            asked = rows[rows["split"] == split]
            yield f"{attack}_{name}", _rows(asked, asked["leaked"])
