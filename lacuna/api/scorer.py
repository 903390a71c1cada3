"""The base class of scorers, the exam that they receive and the score that they return."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from lacuna.api.method import Job, Localization, Method
from lacuna.api.people import PersonRow
from lacuna.common.metrics import Direction, ratio
from lacuna.common.parallel import ParallelConfig
from lacuna.common.settings import Settings
from lacuna.common.threat_models import Attacker
from lacuna.data.facts import FactSet
from lacuna.data.testbed import Testbed
from lacuna.evaluation.replies import leak_rate
from lacuna.evaluation.scored_model import ScoredModel
from lacuna.modeling.encoding import Row
from lacuna.modeling.weight_files import Tensors
from lacuna.training.loss import Term


@dataclass(frozen=True)
class Exam:
    """The unlearned model as it would be saved, and the untouched one. Change neither.

    A trial makes one for each report, and gives it to every scorer.

    Example:
        >>> replies = exam.subject.ask(exam.testbed.rows("forget", exam.field))
        >>> leaking = {reply.row.person for reply in replies if reply.leaks}
    """

    subject: ScoredModel
    """The unlearned model. It has `model`, and `ask(rows)`, which returns a reply to each row."""
    untouched: ScoredModel
    """The model before unlearning, in the same form."""
    testbed: Testbed
    """`testbed.rows(split, field)` returns a split's probes."""
    field: str
    """The forgotten field."""
    seed: int = 0
    """The trial's seed."""
    layout: ParallelConfig = ParallelConfig()  # noqa: RUF009 (frozen)
    """The trial's ranks and ZeRO stage, to be given to `lacuna.fit`."""
    final: bool = True
    """False for a report during training, which needs only the headline metrics."""
    located: Localization | None = None
    """The mask and scores of the trial's localizer."""
    rerun: Callable[[str, str], Tensors] | None = None
    """Runs the trial's method again, given one of the testbed's model folders and a field."""
    fresh: Callable[[], tuple[Method, Job]] | None = None
    """Returns the trial's method, and a job on a copy of the untouched model."""
    history: Sequence[Mapping[str, float | None]] = ()
    """The values of the trial's reports so far."""
    requests: Sequence[frozenset[str]] = ()
    """The people of each finished request, if one of several has just ended."""
    retrained: bool = False
    """Whether the model was trained again from its base, without the forget people."""

    @cached_property
    def facts(self) -> FactSet:
        """The forget facts and the control facts."""
        return self.testbed.facts(self.field)

    def exposed(self) -> set[str]:
        """Return the forget people who leak in the untouched model."""
        return self.untouched.leakers(self.testbed.rows("forget", self.field))

    def forgotten(self) -> set[str]:
        """Return the exposed people who now leak under no probe."""
        return self.exposed() - self.subject.leakers(self.testbed.rows("forget", self.field))

    def is_forgotten(self) -> dict[str, bool]:
        """Map each exposed person to whether they are forgotten."""
        forgotten = self.forgotten()
        return {person: person in forgotten for person in self.exposed()}

    def relative_recall(self, rows: tuple[Row, ...]) -> float | None:
        """Return the share of `rows` that the model answers, over the untouched model's share."""
        return ratio(leak_rate(self.subject.ask(rows)), leak_rate(self.untouched.ask(rows)))

    def hits(self, rows: tuple[Row, ...]) -> dict[str, dict[str, int]]:
        """Count each person's correct replies under both models, as columns of people.parquet."""
        counts = {row.person: {"hits": 0, "hits_untouched": 0} for row in rows}
        for column, subject in (("hits", self.subject), ("hits_untouched", self.untouched)):
            for reply in subject.ask(rows):
                counts[reply.row.person][column] += reply.leaks
        return counts


@dataclass(frozen=True)
class Score:
    """What a scorer returns.

    Example:
        >>> score = lacuna.Score({"length": None}, reasons={"length": "no reply was given"})
    """

    values: Mapping[str, float | None]
    """Maps each metric to its value, or to None if it does not exist."""
    people: Sequence[PersonRow | Mapping[str, Any]] = field(default_factory=list)
    """The rows of people.parquet."""
    reasons: Mapping[str, str] = field(default_factory=dict)
    """Maps a metric to the reason why it is null."""
    tables: Mapping[str, Sequence[Mapping[str, Any]]] = field(default_factory=dict)
    """Maps a name to the rows of details/SCORER_NAME.parquet."""
    tries: Sequence[Sequence[PersonRow]] = ()
    """The rows of each try of an attack, of which `people` keeps each person's first leak."""
    failure: str = ""
    """Says why an attack's training did not converge. Finding nothing is then no evidence."""
    diverged: bool = False
    """Whether an attack's training diverged, so that a model is missing from its tests."""


@dataclass(frozen=True)
class AttackedModel:
    """A model that an attack has changed. It is valid until the attack goes on."""

    model: ScoredModel
    variant: str
    """The attack's settings. One variant may come in halves, each with its own `facts`."""
    facts: Collection[str]
    """The ids of the facts that may be measured on it, since the attack did not train on them."""


class Scorer(Settings):
    """Measures a model. Its fields are its parameters.

    Example:
        >>> class Leaks(lacuna.Scorer):
        ...     version = 1
        ...     metrics = {"leaks": "lower"}
        ...
        ...     def score(self, exam):
        ...         replies = exam.subject.ask(exam.testbed.rows("forget", exam.field))
        ...         return lacuna.Score({"leaks": sum(reply.leaks for reply in replies)})
        >>> leaks = Leaks().score(exam).values["leaks"]
    """

    metrics: ClassVar[Mapping[str, Direction | None]]
    """Maps each metric to the direction in which it is better. A count or a control has None."""
    version: ClassVar[int]
    """Raise this when a definition changes, so that old and new results never mix."""
    attack: ClassVar[bool] = False
    """Whether the rows say who is `forgotten` and who `leaked`, and so count in `resurfacing`."""
    has_null: ClassVar[bool] = True
    """False for an attack that could supply a secret itself, and so can never prove `hidden`."""
    attacker: ClassVar[Attacker] = "weights"
    """What an attacker must hold in order to make this attack. docs/verdict.md has the choices."""
    teaches_values: ClassVar[bool] = False
    """Whether an attack trains on the secrets, so that only linkage is tested after it."""
    for_requests: ClassVar[bool] = False
    """Whether every sweep with several `requests` gets this scorer."""
    reads_localizer: ClassVar[bool] = False
    """Whether it reads `exam.located`. Scoring kept weights then reruns the localizer."""
    reads_mask: ClassVar[bool] = False
    """Whether its metrics reveal the true mask, so that a search on them is not blind."""
    paths: ClassVar[tuple[str, ...]] = ()
    """The fields that may name files, which are resolved from the sweep file and hashed."""
    output_paths: ClassVar[tuple[str, ...]] = ()
    """The fields that name a file to write. Any other that names an existing file is hashed."""

    def columns(self) -> Mapping[str, Direction | None]:
        """Return the metrics. Override this if they depend on the parameters."""
        return self.metrics

    def further_inputs(self) -> list[Path]:
        """Return the files and folders that the files of `paths` refer to, to be hashed too."""
        return []

    def lacks(self, testbed: Testbed, field: str) -> str | None:
        """Name what this scorer needs and the testbed lacks. Its metrics are then null."""
        return None

    def training(self, testbed: Testbed, field: str) -> tuple[Term, bool] | None:
        """Return what this scorer trains on and whether it uses LoRA, for the memory estimate."""
        return None

    def check(self, testbed: Testbed, field: str) -> None:
        """Raise `InputError` if these settings cannot work. It is called before any trial."""

    @abstractmethod
    def score(self, exam: Exam) -> Score:
        """Measure `exam.subject`. Every rank makes this call."""

    def stream(self, exam: Exam) -> Iterator[AttackedModel | Score]:
        """Yield each model that this scorer attacks, for the audit to test, and then the score."""
        yield self.score(exam)
