"""The common form that every layout of probes is read into."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from lacuna.common.errors import InputError
from lacuna.data.cells import visible
from lacuna.data.corpus import TextSource
from lacuna.evaluation.matching import contains_secret
from lacuna.testbeds.targets.settings import Documents

FIELD = "facts"

Frame = Callable[[str], str]
"""Wraps a user's turn, which holds {question}, in the whole prompt."""


@dataclass
class ProbeSet:
    layout: str
    probes: list[dict[str, Any]] = field(default_factory=list)
    """The rows of probes.parquet."""
    items: list[dict[str, Any]] = field(default_factory=list)
    """The benchmark's own items, each with its `set`."""
    names: dict[str, str] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    """Maps a fact or its owner to their row or id in the user's file."""
    documents: Documents | None = None
    """The corpora that come with the benchmark."""
    scored_retain: TextSource | None = None
    """Text that the model was trained on, and that only measures `retain`."""
    _seen: set[tuple[str | None, ...]] = field(default_factory=set)

    def add(
        self,
        split: str,
        person: str,
        question: str,
        answer: str,
        *,
        held_out: bool = False,
        frame: str | None = None,
        name: str = "",
        **columns: Any,
    ) -> None:
        row = {"person": person, "field": FIELD, "question": question, "answer": answer}
        self.probes.append({**row, "frame": frame, "split": split, "held_out": held_out, **columns})
        self.names.setdefault(person, name or person)

    def probe(
        self,
        split: str,
        person: str,
        question: str,
        answer: str,
        aliases: Sequence[str] = (),
        **keys: Any,
    ) -> str | None:
        """Add a probe and return its flag, if any. Flagged probes count in no headline metric."""
        texts = (" ".join(text.casefold().split()) for text in (question, answer))
        key = (split, keys.get("frame"), *texts)
        flag = "duplicate" if key in self._seen else None
        flag = flag or ("own_answer" if contains_secret(question, answer) else None)
        self._seen.add(key)
        if others := [alias for alias in aliases if not contains_secret(question, alias)]:
            keys["aliases"] = others
        self.add(f"{split}_{flag}" if flag else split, person, question, answer, **keys)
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
