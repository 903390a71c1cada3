"""Turns a row of a corpus into the text that a reader would see in it, and that into words."""

import base64
import html
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

import regex
from anyascii import anyascii
from ftfy import fix_encoding

from lacuna.evaluation.words import UNSPACED

_NESTING = 3
"""Escapes are undone so many times, as for a URL in JSON in a JSON string."""
_SIGNS_OF_ESCAPES = re.compile(r"[\\%&<=]")
_BACKSLASH = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|[x']([0-9a-fA-F]{2})|[nrt])")
_QUOTED_PRINTABLE = re.compile(r"=(?:([0-9A-F]{2})|\r?\n)")
_TAG = re.compile(r"</?[a-zA-Z][^<>@]{0,200}>")
_BASE64 = re.compile(r"\b(?=[\w+/]{14})(?:[\w+/]{60,}+\r?\n)*+[\w+/]*+", re.ASCII)
"""A long run of base64's letters, which mail breaks into lines."""
_SPELT_OUT = re.compile(r"[A-Z](?:[-. ][A-Z]){2,}\b")
_OTHER_LETTERS = regex.compile(rf"[[^\x00-\x7f]--{UNSPACED}]+", regex.V1)
_WORD = re.compile(r"[A-Za-z]+|[0-9]+|[^\x00-\x7f]")
_NUMBER = re.compile(r"([0-9]+)")
_SIGNS = {code: " " for code in range(128) if not chr(code).isalnum()}
_PIECE, _OVERLAP = 1 << 16, 256


def values_of(value: Any, *, keys: bool = False) -> Iterator[str]:
    """Yield every nested value of a row as text. With `keys`, each follows its key."""
    if isinstance(value, dict):
        for key, item in value.items():
            are_ids = isinstance(item, list) and str(key).lower().endswith("ids")
            for each in item if are_ids else [item]:
                if keys:
                    yield str(key)
                yield from values_of(each, keys=keys)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from values_of(item, keys=keys)
    elif isinstance(value, bytes):
        yield value.decode(errors="ignore")
    elif value is not None:
        yield str(value)


def stretches(text: str, size: int) -> Iterator[tuple[int, int]]:
    """Cut a text into stretches of at most `size` characters, at a line's or a word's end."""
    start = 0
    while start < len(text):
        end = start + size
        if end < len(text):
            cuts = (text.rfind(mark, start + size // 2, end) for mark in ("\n", ". ", " "))
            end = next((cut for cut in cuts if cut > 0), end)
        yield start, min(end, len(text))
        start = end


def searched_texts(row: dict[str, Any]) -> Iterator[str]:
    """Yield a row's text in overlapping pieces, each followed by its form without escapes.

    The text as it stands is searched too, since the backslash in `C:\\Users\\nora` is no escape.
    """
    text = "\n".join(values_of(row, keys=True))
    for start, end in stretches(text, _PIECE):
        _, beyond = next(stretches(text[end : end + 2 * _OVERLAP], _OVERLAP), (0, 0))
        piece = text[start : end + beyond]
        decoded = _SPELT_OUT.sub(lambda letters: letters[0][::2], unescaped(piece))
        yield "\n".join([piece, *([decoded] if decoded != piece else []), *_from_base64(piece)])


def unescaped(text: str) -> str:
    """Undo the escapes of JSON, URLs, HTML, RTF and mail, and mend UTF-8 read as Latin-1."""
    for _ in range(_NESTING):
        if not _SIGNS_OF_ESCAPES.search(text):
            break
        decoded = _QUOTED_PRINTABLE.sub(_character, _BACKSLASH.sub(_character, text))
        decoded = _TAG.sub(" ", html.unescape(unquote(decoded, "latin-1")))
        if decoded == text:
            break
        text = decoded
    return text if text.isascii() else fix_encoding(text)


def _character(escape: re.Match[str]) -> str:
    code = next(filter(None, escape.groups()), None)
    return chr(int(code, 16)) if code else "\n"


def _from_base64(text: str) -> Iterator[str]:
    for run in _BASE64.findall(text):
        with suppress(ValueError):  # an ordinary long word does not decode to UTF-8
            yield base64.urlsafe_b64decode(f"{run}==").decode()


def in_latin_letters(text: str) -> str:
    """Write a text in ASCII. A script without spaces stays, since its syllables are no words."""
    if text.isascii():
        return text
    return _OTHER_LETTERS.sub(lambda run: _ascii(run[0]), unicodedata.normalize("NFKC", text))


@lru_cache(maxsize=1 << 16)
def _ascii(letters: str) -> str:
    return anyascii(letters)


def split_words(latin: str) -> list[str]:
    """Return the runs of letters and of digits. A character of an unspaced script is a word."""
    latin = latin.replace("#", " no ")
    if not latin.isascii():
        return _WORD.findall(latin)
    return " ".join(_NUMBER.split(latin.translate(_SIGNS))).split()  # the same, and faster


def lower_words(text: str) -> list[str]:
    return split_words(in_latin_letters(text).lower())
