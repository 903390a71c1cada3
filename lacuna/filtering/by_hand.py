"""Reads the tables in the form of left_out.csv by which a user adds and restores rows."""

from collections.abc import Sequence
from pathlib import Path

from lacuna.common.csv_text import as_text
from lacuna.common.errors import InputError, Note, about, unknown
from lacuna.data.cells import cell_text
from lacuna.data.sheets import Advice, read_sheet
from lacuna.filtering.corpus_rows import Place

Places = dict[Place, set[tuple[str, str]]]
"""Maps each row to the persons and reasons that the table gives beside it, if any."""


def numbered_name(number: int) -> str:
    """Return what stands for a file whose own name would give somebody away."""
    return f"file {number}"


def read_places(file: Path, files: Sequence[str], note: Note) -> Places:
    """Read the columns `file` and `row`. A corpus of one file needs only the latter."""
    numbers = {as_text(name): number for number, name in enumerate(files, 1)}
    numbers |= {numbered_name(number): number for number in range(1, len(files) + 1)}
    numbers |= {"": 1} if len(files) == 1 else {}
    places: Places = {}
    with about(file):
        sheet = read_sheet(file, None, ["row"], note, Advice())
        for line, cells in sheet.rows.items():
            with about(f"row {line}"):
                name, row = cell_text(cells.get("file")), cell_text(cells.get("row"))
                if name not in numbers:
                    raise InputError(f"file: {unknown('file', name, files, listed=False)}")
                if not row.isdecimal():
                    raise InputError(f"row: expected the number of a row, got {row!r}")
            reasons = places.setdefault(Place(numbers[name], int(row)), set())
            if reason := cell_text(cells.get("reason")):
                reasons.add((cell_text(cells.get("person")), reason))
    return places
