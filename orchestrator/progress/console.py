"""Terminal output that never interprets a user's text as markup."""

import json
import re
import sys
import textwrap
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text


def printable(text: object) -> str:
    """Spell out control characters, so that a user's text cannot drive the terminal."""
    return "".join(
        repr(char)[1:-1] if unicodedata.category(char) in ("Cc", "Cs") and char != "\n" else char
        for char in str(text)
    )


def make_console() -> Console:
    console = Console(file=sys.stdout, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200  # do not wrap lines in a log file
    return console


def make_table(title: str, head: Sequence[str], rows: Iterable[Sequence[str]], left: int) -> Table:
    """Build a table whose first `left` columns are text, and whose others are numbers."""
    table = Table(
        title=Text(title, "bold"),
        title_justify="left",
        box=box.SIMPLE_HEAD,
        pad_edge=False,
        show_edge=False,
        collapse_padding=True,
        padding=(0, 0),
    )
    for number, name in enumerate(head):
        if number < left:
            table.add_column(Text(name), overflow="fold")
        else:
            table.add_column(Text(name), justify="right", no_wrap=True)
    for row in rows:
        table.add_row(*map(Text, row))
    return table


def figure_lines(values: Mapping[str, float | None], reasons: Mapping[str, str]) -> Iterator[str]:
    """Yield a line for each figure, with its value or the reason why it has none."""
    width = max(map(len, values), default=0) + 2
    for name, value in values.items():
        shown = f"null: {reasons.get(name, '')}" if value is None else f"{value:.6g}"
        yield printable(f"{name:<{width}}{shown.removesuffix(': ')}")


def print_figures(values: Mapping[str, float | None], reasons: Mapping[str, str]) -> None:
    for line in figure_lines(values, reasons):
        print(line)


def print_evidence(console: Console, evidence: str) -> None:
    """Print the evidence of a verdict as a list, with an item for each sentence."""
    for sentence in re.split(r"(?<=\.) (?=[A-Z])", printable(evidence)):
        width = min(100, console.width) if console.is_terminal else sys.maxsize
        item = textwrap.fill(sentence, width, initial_indent="- ", subsequent_indent="  ")
        console.print(item, soft_wrap=True)


@contextmanager
def json_or_text(as_json: bool) -> Iterator[dict[str, Any]]:
    """Yield a dict to fill. As JSON it is printed at the end, and all else goes to stderr."""
    record: dict[str, Any] = {}
    with redirect_stdout(sys.stderr) if as_json else nullcontext():
        yield record
    if as_json:
        print(json.dumps(record, indent=2))


def print_note(note: str) -> None:
    print(printable(f"note: {note}"), file=sys.stderr)
