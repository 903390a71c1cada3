"""Normalises text and splits it into words, in any script."""

import unicodedata

import regex

UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
"""The scripts in which no space parts a word from the next one, or from its particles."""
_WORD = regex.compile(rf"{UNSPACED}|[[\p{{L}}\p{{M}}\p{{N}}]--{UNSPACED}]+", regex.V1)
_PUNCTUATION = str.maketrans("\u2018\u2019\u201c\u201d\u2010\u2013", "''\"\"--")


def normalised(text: str) -> str:
    """Remove case, and the differences between characters that read the same."""
    if not text.isascii():
        text = regex.sub(r"\p{Cf}", "", unicodedata.normalize("NFKC", text))
    return text.translate(_PUNCTUATION).casefold()


def without_accents(text: str) -> str:
    """Remove the accents of Latin letters. In other scripts, a mark may be a vowel."""
    if text.isascii():
        return text
    bare = regex.sub(r"(?<=\p{Latin})\p{Mn}+", "", unicodedata.normalize("NFD", text))
    return unicodedata.normalize("NFC", bare)


def is_unspaced(text: str) -> bool:
    return bool(regex.search(UNSPACED, text))


def words_of(text: str) -> list[str]:
    """Return a text's words and numbers. In a script without spaces, each character is a word."""
    return _WORD.findall(text)
