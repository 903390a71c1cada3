"""Masks the credentials and the listed people in a command that is to be stored."""

import re
import shlex
from collections.abc import Callable, Mapping, Sequence

from lacuna.auditing.masking import MASKED

IsTelling = Callable[[str], bool]
"""Returns whether a text gives away a listed person."""

_NAME = r"(?i:token(?!s|iz|is)|key|secret|passw|passphrase|credential|auth(?!ors?\b))[\w.-]*"
_FLAG = re.compile(rf"-[\w.-]*{_NAME}")
_ASSIGNED = re.compile(rf"""({_NAME}["']?\s*[=:]).+""", re.DOTALL)
_LOGIN_IN_URL = re.compile(r"(?<=://)[^/\s]+(?=@)")
_NO_VALUE = re.compile(r"--.*|\{(corpus|out)\}")
_SHORTEST = 8
"""A shorter value of a variable, such as `true`, is in a command by chance."""


def without_credentials(words: Sequence[str], environment: Mapping[str, str]) -> list[str]:
    """Mask the value of each argument and variable that is called a token, a key or the like."""
    # The user's shell may have put a variable's value under any flag.
    values = [v for n, v in environment.items() if re.search(_NAME, n) and len(v) >= _SHORTEST]

    def masked(before: str, word: str) -> str:
        if _FLAG.fullmatch(before) and not _NO_VALUE.fullmatch(word):
            return MASKED
        for value in sorted(values, key=len, reverse=True):
            word = word.replace(value, MASKED)
        return _ASSIGNED.sub(rf"\1{MASKED}", _LOGIN_IN_URL.sub(MASKED, word))

    return list(map(masked, ["", *words], words))


def masked_command(
    words: Sequence[str], environment: Mapping[str, str], is_telling: IsTelling
) -> str:
    """Join a command's words, without its credentials and without what names a listed person."""

    def shown(word: str) -> str:
        if is_telling(word):
            flag, sign, _ = word.partition("=")
            word = f"{flag}={MASKED}" if sign and not is_telling(flag) else MASKED
        return shlex.quote(word) if re.search(r"""^$|[\s"'\\]""", word) else word

    return " ".join(map(shown, without_credentials(words, environment)))
