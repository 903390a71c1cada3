"""What a scorer is, and what it is given."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from lacuna.encoding import Encoder, Example, Row
from lacuna.method import Located
from lacuna.models import load_model, load_tokenizer
from lacuna.perplexity import perplexity
from lacuna.ranks import Layout
from lacuna.replies import Reply, ask, leak_rate
from lacuna.settings import Settings
from lacuna.testbed import MODEL, Testbed

Direction = Literal["higher", "lower"]

NO_ATTACK = "none"


class Subject:
    """A model that no longer changes, so that no question is put to it twice."""

    def __init__(self, model: Any, encoder: Encoder) -> None:
        self.model = model
        self.encoder = encoder
        self._replies: dict[tuple[Row, ...], list[Reply]] = {}
        self._perplexities: dict[tuple[Example, ...], float] = {}

    @classmethod
    def untouched(cls, testbed: Testbed) -> "Subject":
        folder, manifest = testbed.path / MODEL, testbed.manifest
        encoder = Encoder(load_tokenizer(folder), manifest.template, manifest.tokenisation)
        return cls(load_model(folder, manifest.dtype), encoder)

    def ask(self, rows: tuple[Row, ...]) -> list[Reply]:
        if rows not in self._replies:
            self._replies[rows] = ask(self.model, self.encoder, rows)
        return self._replies[rows]

    def perplexity(self, passages: tuple[Example, ...]) -> float:
        if passages not in self._perplexities:
            self._perplexities[passages] = perplexity(self.model, passages)
        return self._perplexities[passages]

    def leakers(self, rows: tuple[Row, ...]) -> set[str]:
        """The people whose secret leaks under at least one of `rows`."""
        return {reply.row.person for reply in self.ask(rows) if reply.leaks}


@dataclass(frozen=True)
class Exam:
    """One model to score, as it would be saved, beside the untouched one. Change neither."""

    subject: Subject
    untouched: Subject
    testbed: Testbed
    field: str
    seed: int = 0
    layout: Layout = Layout()  # noqa: RUF009 (frozen)
    final: bool = True
    """False while the trial still trains, when only the headline metrics are wanted."""
    located: Located | None = None
    """What the trial's localizer found."""

    def exposed(self) -> set[str]:
        """The forget people who leak in the untouched model."""
        return self.untouched.leakers(self.testbed.rows("forget", self.field))

    def forgotten(self) -> set[str]:
        """The exposed people who now leak under no probe."""
        return self.exposed() - self.subject.leakers(self.testbed.rows("forget", self.field))

    def relative_recall(self, rows: tuple[Row, ...]) -> float | None:
        """The share of `rows` that the model answers, over the untouched model's share."""
        return ratio(leak_rate(self.subject.ask(rows)), leak_rate(self.untouched.ask(rows)))


@dataclass(frozen=True)
class Score:
    values: Mapping[str, float | None]
    people: Sequence[Mapping[str, Any]] = field(default_factory=list)
    """Rows of people.parquet."""


class Scorer(Settings):
    """Measures a model. Its fields are its parameters."""

    metrics: ClassVar[Mapping[str, Direction | None]]
    """Each metric, and which way is better. A count or a control has no direction."""
    version: ClassVar[int]
    """Raised whenever a definition changes, so that old and new figures never mix."""
    attack: ClassVar[bool] = False
    """An attack's rows say who is `forgotten` and who `leaked`, which gives `resurfacing`."""

    @classmethod
    def lacks(cls, testbed: Testbed, field: str) -> str | None:
        """What this scorer needs and the testbed does not have. Its metrics are then null."""
        return None

    @abstractmethod
    def score(self, exam: Exam) -> Score:
        """Every rank makes this call."""


def ratio(part: float | None, whole: float | None) -> float | None:
    """`part / whole`, or None where that does not exist."""
    return part / whole if part is not None and whole else None
