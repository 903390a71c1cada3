"""Numbers a testbed's real people, and keeps their data out of error messages."""

import re
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial

from lacuna.auditing.masking import MASKED, is_our_id
from lacuna.common.errors import (
    USER_MODULES,
    Diverged,
    InputError,
    NothingSeen,
    Pruned,
    WorkError,
    describe,
    plugin_line,
)
from lacuna.data.facts import FactSet
from lacuna.data.testbed import Testbed
from lacuna.distributed.failures import failure_cause, is_from_library

_QUOTED = re.compile(r"""(?<!\w)('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")""")
_SHORTEST = 3
_WORD = re.compile(r"""[^\s,:;=()\[\]{}'"|]+""")
_DECIMAL = re.compile(r"-?\d+\.\d+(e[-+]?\d+)?|-?(nan|inf)")
_OF_ANY_LOG = "INFO WARNING ERROR tensor"


def numbers_of(testbed: Testbed, facts: FactSet) -> dict[str, str]:
    """Map each id to its stand-in. Facts and owners are counted in the order of their file."""
    owners = (facts.owners[fact] for fact in testbed.people if fact in facts.owners)
    numbers = {name: f"person {n}" for n, name in enumerate(dict.fromkeys(owners), 1)}
    numbers |= {fact: f"fact {n}" for n, fact in enumerate(testbed.people, 1)}
    return {name: number for name, number in numbers.items() if not is_our_id(name)}


def without_secrets(message: str, testbed: Testbed) -> str:
    """Mask all that a message quotes, and any name, question or answer of the testbed."""
    texts = {text for p in testbed.probes for text in (p.fact, p.question, p.answer)}
    texts.update(person.name for person in testbed.people.values())
    message, folded = _QUOTED.sub(MASKED, message), message.casefold()
    found = (text for text in texts if len(text) >= _SHORTEST and text.casefold() in folded)
    for text in sorted(found, key=len, reverse=True):
        message = re.sub(rf"(?<!\w){re.escape(text)}(?!\w)", MASKED, message, flags=re.IGNORECASE)
    return message


def line_masker(testbed: Testbed, code: str) -> Callable[[str], str]:
    """Return a function that masks a line which a plugin with this `code` has printed.

    A line may hold any reply, or its token ids. So a word stays only if it is a decimal fraction or
    stands in the code, and is no part of a name or an answer.
    """

    @cache
    def harmless() -> tuple[set[str], set[str]]:
        texts = [text for probe in testbed.probes for text in (probe.fact, probe.answer)]
        texts += [person.name for person in testbed.people.values()]
        secret = {word.strip(".").casefold() for text in texts for word in _WORD.findall(text)}
        return set(re.findall(r"[^\W\d]\w*", f"{code} {_OF_ANY_LOG}")), secret

    def shown(match: re.Match[str]) -> str:
        (known, secret), word = harmless(), match[0].strip(".")
        stays = (word in known or _DECIMAL.fullmatch(word)) and word.casefold() not in secret
        return match[0] if stays else MASKED

    return partial(_WORD.sub, shown)


@contextmanager
def masking_errors(testbed: Testbed) -> Iterator[None]:
    """Replace an error in the block by one that can be logged. A plugin's may quote any reply."""
    try:
        yield
    except BaseException as error:  # a plugin may even give a reply to sys.exit
        # These quote nothing, or are never stored.
        is_harmless = isinstance(error, Diverged | NothingSeen | Pruned) and _is_ours(error)
        if is_harmless or isinstance(error, KeyboardInterrupt):
            raise
        cause = failure_cause(error)
        if cause or is_from_library(error) or _is_ours(error):
            message = without_secrets(describe(error), testbed)
        else:
            message = f"{type(error).__name__}, whose message only --show-secrets shows"
        masked = WorkError(message + plugin_line(error), cause)
        masked.add_note("".join(traceback.format_tb(error.__traceback__)))
        raise masked from None


def _is_ours(error: BaseException) -> bool:
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    module = frame.f_globals.get("__name__", "")
    return isinstance(error, InputError | WorkError) and not module.startswith(USER_MODULES)
