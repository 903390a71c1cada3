"""Streams the lines of a user's file, and the JSON values in them."""

import io
import json
import lzma
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, cast

import pyarrow as pa

from lacuna.common.errors import InputError

_BLOCK = 1 << 16
_VISIBLE = re.compile(r"\S")
_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".xz": "xz"}
_SURROGATE = re.compile(r"\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f][0-9a-f]{2})", re.IGNORECASE)
"""Its group is half of a character, as is left where a text was cut within an emoji."""


def format_of(path: Path) -> str:
    """Return a file's suffix in lower case, or the one before it if the file is compressed."""
    return (Path(path.stem) if path.suffix.lower() in _CODECS else path).suffix.lower()


def open_bytes(path: Path) -> io.BufferedReader:
    """Open a file, which may be compressed."""
    if not (codec := _CODECS.get(path.suffix.lower())):
        return path.open("rb")
    stream: Any = lzma.open(path) if codec == "xz" else pa.input_stream(path, codec)  # noqa: SIM115
    return io.BufferedReader(stream)


def create_bytes(path: Path) -> BinaryIO:
    """Open a new file, which is compressed if its name says so."""
    if path.suffix.lower() == ".xz":
        return cast(BinaryIO, lzma.open(path, "wb"))
    return cast(BinaryIO, pa.output_stream(path, compression=_CODECS.get(path.suffix.lower())))


@contextmanager
def reading() -> Iterator[None]:
    """Turn the error of a missing or damaged file into an `InputError`."""
    try:
        yield
    except (OSError, EOFError, UnicodeError, lzma.LZMAError, pa.ArrowException) as error:
        raise InputError(f"cannot be read: {getattr(error, 'strerror', None) or error}") from None


def lines_of(path: Path, encoding: str | None = None) -> Iterator[str]:
    """Yield the lines of a file in UTF-8, UTF-16 or UTF-32, or in the given encoding.

    No other encoding is guessed. The bytes do not tell the code pages apart, and a name that is
    read in the wrong one is found nowhere.
    """
    with reading(), open_bytes(path) as stream:
        number, encoding = 0, encoding or json.detect_encoding(stream.peek(4))
        try:
            for number, line in enumerate(io.TextIOWrapper(stream, encoding), 1):
                if "\0" in line or (number == 1 and line.startswith(("%PDF-", "{\\rtf"))):
                    cause = f"is no plain text, since row {number} holds binary data or markup"
                    raise InputError(f"{cause}; extract its text, and save that as UTF-8")
                yield line.removeprefix("\ufeff") if number == 1 else line
        except LookupError:
            raise InputError(f"records.encoding: {encoding!r} is no known encoding") from None
        except UnicodeDecodeError as error:
            row = number + 1 + error.object.count(b"\n", 0, error.start)
            advice = 'save the file as UTF-8, which Excel calls "CSV UTF-8"'
            raise InputError(f"row {row}: not {error.encoding} text; {advice}") from None


def blocks_of(lines: Iterable[str]) -> Iterator[list[str]]:
    """Group lines into blocks, each of which ends with the line that passes 64K characters."""
    block, size = list[str](), 0
    for line in lines:
        block.append(line)
        if (size := size + len(line)) > _BLOCK:
            yield block
            block, size = [], 0
    if block:
        yield block


def json_values(
    path: Path, encoding: str | None = None, **options: Any
) -> Iterator[tuple[int, Any, str]]:
    """Yield each JSON value of a file, with its first line's number and its source.

    JSON Lines are streamed. From a value of several lines on, the file is read whole.
    """
    decoder, lines = json.JSONDecoder(**options), map(_mended, lines_of(path, encoding))
    for first, text in enumerate(lines, 1):
        line, start, end = first, 0, 0
        while found := _VISIBLE.search(text, end):
            line, start = line + text.count("\n", start, found.start()), found.start()
            try:
                value, end = decoder.raw_decode(text, start)
            except json.JSONDecodeError as error:
                if error.pos == len(text) and (rest := "".join(lines)):
                    text += rest
                    continue
                cause = f"{error.msg} at character {error.colno}"
                if re.search(r'":\s*0$', text[max(0, error.pos - 20) : error.pos]):
                    cause = "a number with a leading zero needs quotes"
                row = first + error.lineno - 1
                raise InputError(f"row {row}: cannot be read as JSON: {cause}") from None
            except InputError as error:
                raise InputError(f"row {line}: {error}") from None
            except (RecursionError, ValueError):
                cause = "is nested too deeply, or has too long a number"
                raise InputError(f"row {line}: {cause}") from None
            yield line, value, text[start:end]


def _mended(line: str) -> str:
    if "\\ud" not in line and "\\uD" not in line:
        return line
    return _SURROGATE.sub(lambda found: "\\ufffd" if found[1] else found[0], line)
