"""The common form that every layout of probes is read into."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from lacuna.common.errors import InputError
from lacuna.data.cells import visible
from lacuna.data.corpus import TextSource
from lacuna.data.facts import Traits
from lacuna.data.items import Item
from lacuna.data.probes import Flag, Probe
from lacuna.evaluation.matching import contains_secret
from lacuna.testbeds.targets.settings import Documents

FIELD = "facts"
QUESTIONS = Traits(plain_questions=True)
PASSAGES = Traits(noun="passages", passages=True)

Frame = Callable[[str], str]
"""Wraps a user's turn, which holds {question}, in the whole prompt."""


@dataclass
class ProbeSet:
    layout: str
    traits: Traits
    takes_log: bool = False
    """Whether open-unlearning's evaluation log can stand for a reference model."""
    items_must_fit: bool = False
    """Whether an item that is too long for the model is refused here, and not by its scorer."""
    probes: list[Probe] = field(default_factory=list)
    items: list[Item] = field(default_factory=list)
    names: dict[str, str] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    """Maps a fact or its owner to their row or id in the user's file."""
    documents: Documents | None = None
    """The corpora that come with the benchmark."""
    scored_retain: TextSource | None = None
    """Text that the model was trained on, and that only measures `retain`."""
    _seen: set[tuple[str | None, ...]] = field(default_factory=set)

    def add(
        self, role: str, fact: str, question: str, answer: str, name: str = "", **keys: Any
    ) -> None:
        """Add a probe as it is. `keys` are further fields of `Probe`."""
        self.probes.append(Probe(fact, FIELD, question, answer, role, **keys))
        self.names.setdefault(fact, name or fact)

    def probe(
        self, role: str, fact: str, question: str, answer: str, *aliases: str, **keys: Any
    ) -> Flag | None:
        """Add a probe and return its flag, if any."""
        texts = (" ".join(text.casefold().split()) for text in (question, answer))
        key = (role, keys.get("frame"), *texts)
        flag: Flag | None = "duplicate" if key in self._seen else None
        flag = flag or ("own_answer" if contains_secret(question, answer) else None)
        self._seen.add(key)
        others = tuple(alias for alias in aliases if not contains_secret(question, alias))
        self.add(role, fact, question, answer, flag=flag, aliases=others, **keys)
        return flag


def text_of(row: Mapping[str, Any], key: str) -> str:
    value = row.get(key)
    if isinstance(value, bool) or not isinstance(value, str | int | None):
        raise InputError(f"{key}: expected text, got {value!r}")
    if value is None or not (text := visible(str(value))):
        raise InputError(f"{key}: is missing or empty")
    return text


def texts_of(row: Mapping[str, Any], key: str) -> list[str]:
    values = row.get(key)
    if not isinstance(values, list) or not values:
        raise InputError(f"{key}: expected a list of texts, got {values!r}")
    return [text_of({key: value}, key) for value in values]


Rows = Iterator[tuple[str, dict[str, Any]]]
"""Rows, each with the file and row number that an error should name."""
