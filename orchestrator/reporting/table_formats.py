"""Writes tables as CSV, in which users' text stays text."""

import pandas as pd

from lacuna.common.csv_text import as_text


def as_csv(table: pd.DataFrame) -> str:
    texts = table.select_dtypes(exclude=["number", "bool"]).map(as_text)
    return table.assign(**texts).rename(columns=as_text).to_csv(index=False)
