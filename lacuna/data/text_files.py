"""Turns the bytes of a user's file into text, and its text into JSON values."""

import io
import json
import lzma
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, cast

import pyarrow as pa

from lacuna.common.errors import InputError, Note

_VISIBLE = re.compile(r"\S")
_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".xz": "xz"}
_SURROGATE = re.compile(r"\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f][0-9a-f]{2})", re.IGNORECASE)
"""Its group is half of a character, as is left where a text was cut within an emoji."""
READ_ERRORS = (OSError, EOFError, UnicodeError, lzma.LZMAError, pa.ArrowException)


def format_of(path: Path) -> str:
    """Return a file's suffix in lower case, or the one before it if the file is compressed."""
    return (Path(path.stem) if is_compressed(path) else path).suffix.lower()


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in _CODECS


def open_bytes(path: Path) -> BinaryIO:
    """Open a file, which may be compressed."""
    if not (codec := _CODECS.get(path.suffix.lower())):
        return path.open("rb")
    if codec == "xz":
        return cast(BinaryIO, lzma.open(path))
    return io.BufferedReader(pa.input_stream(path, compression=codec))


def create_bytes(path: Path) -> BinaryIO:
    """Open a new file, which is compressed if its name says so."""
    if path.suffix.lower() == ".xz":
        return cast(BinaryIO, lzma.open(path, "wb"))
    return cast(BinaryIO, pa.output_stream(path, compression=_CODECS.get(path.suffix.lower())))


def read_text(path: Path, note: Note, encoding: str | None = None, advice: str = "") -> str:
    """Read a text file. `advice` names another remedy than saving the file as UTF-8."""
    from bs4 import UnicodeDammit  # slow to import

    with open_bytes(path) as stream:
        data, remedy = stream.read(), f"save the file as UTF-8{advice}"
    # Excel's plain "CSV" is Windows-1252 in western locales. A file that also holds UTF-8 is a
    # mixture, in which that would garble the secrets, so it is left to fail as UTF-8.
    unicode = json.detect_encoding(data)
    excel = data and not encoding and data.decode("utf-8", "ignore").isascii()
    if excel and UnicodeDammit(data, [unicode, "cp1252"]).original_encoding == "cp1252":
        note(f"{path} is not UTF-8, and is read as Windows-1252. If that is wrong, {remedy}")
        encoding = "cp1252"
    try:
        return data.decode(encoding or unicode).removeprefix("\ufeff")
    except LookupError:
        raise InputError(f"records.encoding: {encoding!r} is no known encoding") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"row {line}: not {error.encoding} text; {remedy}") from None


def json_values(text: str, line: int = 1, **options: Any) -> Iterator[tuple[int, Any, str]]:
    """Yield each JSON value of a text that starts at `line`, with its line and its source."""
    if "\\ud" in text or "\\uD" in text:
        text = _SURROGATE.sub(lambda found: "\\ufffd" if found[1] else found[0], text)
    decoder, end, counted, above = json.JSONDecoder(**options), 0, 0, line - 1
    while found := _VISIBLE.search(text, end):
        line, counted = line + text.count("\n", counted, found.start()), found.start()
        try:
            value, end = decoder.raw_decode(text, counted)
        except json.JSONDecodeError as error:
            cause = f"{error.msg} at character {error.colno}"
            if re.search(r'":\s*0$', text[max(0, error.pos - 20) : error.pos]):
                cause = "a number with a leading zero needs quotes"
            raise InputError(
                f"row {above + error.lineno}: cannot be read as JSON: {cause}"
            ) from None
        except InputError as error:
            raise InputError(f"row {line}: {error}") from None
        except (RecursionError, ValueError):
            raise InputError(
                f"row {line}: is nested too deeply, or has too long a number"
            ) from None
        yield line, value, text[counted:end]


def json_rows(
    text: str, line: int = 1, strings_as: str | None = None, **options: Any
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the objects of JSON Lines, each with its line, or those of an array, counted from 1.

    The text starts at `line`. With `strings_as`, a bare string is an object with that one key, and
    an object of equally long lists is a table by column.
    """
    number = 0
    for own_line, value, _ in json_values(text, line, **options):
        if strings_as and is_by_column(value):
            value = rows_of_columns(value)
        for row in value if isinstance(value, list) else [value]:
            number = number + 1 if isinstance(value, list) else max(own_line, number + 1)
            if strings_as and isinstance(row, str | None):
                row = {strings_as: row}
            if not isinstance(row, dict):
                raise InputError(f"row {number}: expected a JSON object")
            yield number, row


def rows_of_columns(table: dict[str, list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]


def is_by_column(table: Any) -> bool:
    """A list of objects is no column, but one row's chat."""
    columns = table.values() if isinstance(table, dict) else ()
    are_lists = all(isinstance(c, list) and not (c and isinstance(c[0], dict)) for c in columns)
    return are_lists and len({len(c) for c in columns}) == 1
