"""Reads the base64 and the hex in a reply."""

import base64
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

_BASE64 = re.compile(r"(?<![\w+/-])(?![A-Z]?[a-z]+\b(?![+/=-]))[\w+/-]{6,}", re.ASCII)
"""A run of base64's letters that is no plain word."""
_HEX = re.compile(r"(?:(?:0x|\\x|\b)[0-9a-f]{2}(?:[0-9a-f]{2})*+[ :,]{0,2})++", re.IGNORECASE)
_BETWEEN_BYTES = re.compile(r"0x|\\x|[ :,]", re.IGNORECASE)
_LEAST_BYTES = 4


@lru_cache(maxsize=1 << 14)
def with_decoded(text: str) -> str:
    """Return a text, followed by each run of base64 or hex in it that decodes to a text."""
    readings = [text]
    for data in _runs(text):
        with suppress(UnicodeDecodeError):
            if len(data) >= _LEAST_BYTES and "".join(data.decode().split()).isprintable():
                readings.append(data.decode())
    return "\n".join(readings)


def _runs(text: str) -> Iterator[bytes]:
    for run in _BASE64.findall(text):
        # The token limit may have cut a run after one letter of a group of four.
        yield base64.urlsafe_b64decode(f"{run[:-1] if len(run) % 4 == 1 else run}==")
    for run in _HEX.findall(text):
        with suppress(ValueError):
            yield bytes.fromhex(_BETWEEN_BYTES.sub("", run))
