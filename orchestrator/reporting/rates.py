"""Each rate as a sum over people, so that people can be drawn again."""

from collections.abc import Collection, Iterator

import pandas as pd

_PLAIN = "none"
_KEPT = {"retain": "retain", "bystanders": "bystanders", "utility": "public"}


def shares(people: pd.DataFrame, metrics: Collection[str]) -> Iterator[tuple[str, pd.DataFrame]]:
    """For each metric, rows whose summed `part` over their summed `whole` is a trial's figure."""
    for name, rows in _shares(people):
        if name in metrics and len(rows):
            yield name, rows


def _rows(people: pd.DataFrame, part: pd.Series, whole: pd.Series | float = 1) -> pd.DataFrame:
    rows = people[["trial_id", "split", "person"]].assign(part=part, whole=whole)
    return rows.astype({"part": float, "whole": float}).dropna()


def _resurfacing(attacked: pd.DataFrame) -> pd.DataFrame:
    keys = ["trial_id", "split", "person"]
    judged = attacked[attacked["forgotten"].notna()]
    each = judged.groupby(keys, as_index=False)[["leaked", "forgotten"]].any()
    return _rows(each, each["leaked"] & each["forgotten"], each["forgotten"])


def _shares(people: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    recall = people[people["scorer"] == "recall"]
    yield "forgetting", _rows(recall, recall["forgotten"])
    if "hits" in people:
        for name, split in _KEPT.items():
            own = people[people["split"] == split]
            yield name, _rows(own, own["hits"], own["hits_untouched"])
    attacked = people[people["attack"].fillna(_PLAIN) != _PLAIN]
    yield "resurfacing", _resurfacing(attacked)
    for attack, own in attacked.groupby("attack"):
        yield f"{attack}_resurfacing", _resurfacing(own)
        for name, split in (("leaking", "forget"), ("control", "control")):
            asked = own[own["split"] == split]
            yield f"{attack}_{name}", _rows(asked, asked["leaked"])
