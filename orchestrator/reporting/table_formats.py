"""Writes tables as CSV, in which users' text stays text."""

import re
from typing import Any

import pandas as pd


def as_csv(table: pd.DataFrame) -> str:
    texts = table.select_dtypes(exclude=["number", "bool"]).map(_as_text)
    return table.assign(**texts).rename(columns=_as_text).to_csv(index=False)


def _as_text(cell: Any) -> Any:
    """Keep a spreadsheet from running text as a formula, whichever separator it splits at."""
    if not isinstance(cell, str):
        return cell
    return re.sub(r"(^|[;\t\r\n])(?=[\s\"]*[=+\-@])", r"\1'", cell)
