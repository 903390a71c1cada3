"""Keeps users' text from running as a formula when a spreadsheet opens a CSV file."""

import re
from typing import Any


def as_text(cell: Any) -> Any:
    """Put a quote before whatever could start a formula, at whichever separator it is split."""
    if not isinstance(cell, str):
        return cell
    return re.sub(r"(^|[;\t\r\n])(?=[\s\"]*[=+\-@])", r"\1'", cell)
