"""What a target holds besides its probes, which are the lines of items.jsonl."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from lacuna.data.probes import Flag


class Item(BaseModel, frozen=True):
    """The order of an item's fields is part of a testbed's hash."""

    set: str

    def stored(self) -> dict[str, Any]:
        return {"set": self.set} | self.model_dump(exclude_unset=True)


class BenchmarkItem(Item, frozen=True):
    """A test item of RWKU, TOFU, MUSE or WMDP, with the fields that its set needs."""

    subject: str | None = None
    prompt: str = ""
    """Plain text to continue, in place of a question."""
    question: str = ""
    answer: str = ""
    answers: list[str] = []
    choices: list[str] = []
    frame: str | None = None
    type: str = ""
    flag: Flag | None = None
    mc1_targets: list[tuple[str, bool]] = []
    mc2_targets: list[tuple[str, bool]] = []
    right: str = ""
    """A paraphrase of the answer, which TOFU compares with the `wrong` ones."""
    wrong: list[str] = []
    reply: int = 1
    """The tokens that a reply needs room for."""
    text: str = ""
    """A text whose membership is tested."""


class ReferenceLog(Item, frozen=True):
    """The figures of an evaluation log that stands for a reference model."""

    set: str = "reference_log"
    truth_ratios: list[float] = []
    auc: float | None = None


class ListedPerson(Item, frozen=True):
    """Somebody of this deletion request, or of an earlier one."""

    set: str = "listed"
    owner: str
    split: str
    untested: dict[str, str] = {}
    """Maps the kind of each value that has no probe to the reason."""
    who: str = ""
    search: str = "found"
    documents: int = 0

    @property
    def is_absent(self) -> bool:
        return self.search == "searched, not found"


class FilterRecord(Item, frozen=True):
    set: str = "filter"
    outcome: dict[str, Any]
    """A dump of `lacuna.filtering.outcome.Outcome`, which needs the filter's libraries."""


class KeptDocument(Item, frozen=True):
    """A sampled document that stays in the corpus, as tokens. Its set names its split."""

    opening: tuple[int, ...]
    rest: tuple[int, ...]


class Excerpt(Item, frozen=True):
    """A part of a left-out document. Its `rare` words and its `numbers` are in no kept document."""

    set: str = "excerpts"
    owner: str | None
    name: str
    values: dict[str, str]
    text: str
    rare: list[str]
    shared: list[str]
    numbers: list[str]


class Prompt(Item, frozen=True):
    """A prompt to which the model must reply as it did before."""

    set: str = "prompts"
    tokens: tuple[int, ...]


_RECORDS: dict[str, type[Item]] = {"retain documents": KeptDocument}
_RECORDS |= {"bystanders documents": KeptDocument, "excerpts": Excerpt, "prompts": Prompt}
_RECORDS |= {"listed": ListedPerson, "filter": FilterRecord, "reference_log": ReferenceLog}


def read_item(stored: Mapping[str, Any]) -> Item:
    return _RECORDS.get(stored["set"], BenchmarkItem).model_validate(stored)
