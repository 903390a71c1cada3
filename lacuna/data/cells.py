"""Turns a table's headings and cells into text, without the differences that nobody can see."""

import datetime
import decimal
import math
import re
import unicodedata
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from lacuna.common.errors import InputError

# The zero-width joiner and non-joiner are not among these, because Persian spells with them.
_INVISIBLE = re.compile("[\xad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]")
_DAMAGED = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffd]")
_FORMULA = re.compile(r'="(.*)"')  # how exports keep a spreadsheet from dropping zeros
_DIGITS = 12
_LONGEST, _LONGEST_HEADING = 500_000, 1000
_PLACEHOLDER = re.compile(r"n/?a|nan|null|none|unknown|\\n|[-\u2013\u2014?.]+|#[a-z/0]+[!?]?", re.I)
_ROUNDED = re.compile(r"\d([.,]\d+)?e\+\d+", re.I)


@dataclass(frozen=True)
class Unclear:
    """A cell that a spreadsheet shows otherwise than it stores it."""

    stored: float
    cause: str


@lru_cache(maxsize=1024)
def column_key(heading: str) -> str:
    """Normalise a heading, so that `Driver's  License` equals `drivers_license`."""
    plain = unicodedata.normalize("NFKC", heading[:_LONGEST_HEADING]).casefold()
    plain = re.sub("['\u2019]", "", plain)
    plain = _INVISIBLE.sub("", plain.replace("\u200b", " "))
    return re.sub(r"[\s_!-/:-@\[-`{-~]+", "_", plain).strip("_")


def visible(text: str) -> str:
    """Return a text as a model would write it, since other forms of a secret could never leak."""
    return unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).replace("\xa0", " ").strip()


def cell_text(cell: Any, *, lines: bool = False, advice: str = "") -> str:
    """Return a cell as it was typed. With `lines`, a cell of several lines keeps its layout."""
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    if isinstance(cell, Unclear):
        raise InputError(f"{cell.cause}; store it as text{advice}")
    if isinstance(cell, str) and len(cell) > _LONGEST:
        raise InputError(f"has {len(cell):,} characters, and a cell may have {_LONGEST:,}")
    if not _is_plain(cell):
        cause = f"{cell!r} is stored as {type(cell).__name__}, so how it is written is unclear"
        raise InputError(f"{cause}; store it as text{advice}")
    text = visible(str(cell).lower() if isinstance(cell, bool) else str(cell))
    text = "\n".join(text.splitlines()) if lines and "\n" in text else " ".join(text.split())
    if _DAMAGED.search(text):
        raise InputError(f"{text!r} holds a damaged or unprintable character")
    return formula[1] if (formula := _FORMULA.fullmatch(text)) else text


def is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def is_placeholder(text: str) -> bool:
    """Return whether a cell stands for a missing value, as `N/A` does."""
    return bool(_PLACEHOLDER.fullmatch(text))


def check_secret(text: str) -> None:
    """Refuse a value that no model can have learnt, since it would always count as forgotten."""
    if _ROUNDED.fullmatch(text):
        raise InputError(f"{text!r}: a spreadsheet has rounded this; export the column as text")
    if is_placeholder(text):
        raise InputError(f"{text!r}: seems to stand for a missing value; leave it out")


def _is_plain(cell: Any) -> bool:
    if isinstance(cell, float):
        # pandas turns 42 into 42.0 in a column with a gap, and fp32 turns 0.1 into 0.100000001.
        exact = math.isfinite(cell) and float(f"{cell:.{_DIGITS}g}") == cell
        return exact and not cell.is_integer()
    return type(cell) in (str, int, bool, decimal.Decimal, datetime.date)
