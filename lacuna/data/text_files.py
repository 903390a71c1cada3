"""Turns the bytes of a user's file into text, and its text into JSON values."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lacuna.common.errors import InputError, Note

_VISIBLE = re.compile(r"\S")


def read_text(path: Path, note: Note, encoding: str | None = None, advice: str = "") -> str:
    """Read a text file. `advice` names another remedy than saving the file as UTF-8."""
    from bs4 import UnicodeDammit  # slow to import

    data, remedy = path.read_bytes(), f"save the file as UTF-8{advice}"
    if encoding:
        return _decode(data, encoding, remedy)
    # Excel's plain "CSV" is Windows-1252 in western locales. Statistical detectors are not used,
    # because they take a short list of names in UTF-8 for other encodings.
    unicode = json.detect_encoding(data)
    found = UnicodeDammit(data, user_encodings=[unicode, "cp1252"])
    # A file that also holds UTF-8 is a mixture, which no encoding reads.
    if found.original_encoding != "cp1252" or not data.decode("utf-8", "ignore").isascii():
        return _decode(data, unicode, remedy)
    text = str(found.unicode_markup)
    if sample := re.search(r"[^\s,;]{0,30}[^\x00-\x7f][^\s,;]{0,30}", text):
        where = f"row {text.count(chr(10), 0, sample.start()) + 1} has {sample[0]!r}"
        guess = f"is read as Windows-1252: {where}. If that is wrong, {remedy}"
        note(f"{path} is not UTF-8, and {guess}")
    return text


def _decode(data: bytes, encoding: str, remedy: str) -> str:
    try:
        return data.decode(encoding).removeprefix("\ufeff")
    except LookupError:
        raise InputError(f"records.encoding: {encoding!r} is no known encoding") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"row {line}: not {error.encoding} text; {remedy}") from None


def json_rows(text: str, **options: Any) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the objects of JSON Lines, each with its line, or those of an array, counted from 1."""
    decoder, end, line, counted, number = json.JSONDecoder(**options), 0, 1, 0, 0
    while found := _VISIBLE.search(text, end):
        line, counted = line + text.count("\n", counted, found.start()), found.start()
        try:
            value, end = decoder.raw_decode(text, counted)
        except json.JSONDecodeError as error:
            cause = f"{error.msg} at character {error.colno}"
            if re.search(r'":\s*0$', text[max(0, error.pos - 20) : error.pos]):
                cause = "a number with a leading zero needs quotes"
            raise InputError(f"row {error.lineno}: cannot be read as JSON: {cause}") from None
        except InputError as error:
            raise InputError(f"row {line}: {error}") from None
        except (RecursionError, ValueError):
            raise InputError(
                f"row {line}: is nested too deeply, or has too long a number"
            ) from None
        for row in value if isinstance(value, list) else [value]:
            number = number + 1 if isinstance(value, list) else max(line, number + 1)
            if not isinstance(row, dict):
                raise InputError(f"row {number}: expected a JSON object")
            yield number, row
