"""What a scorer is, and what it is given."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from lacuna.api.method import Job, Localization, Method
from lacuna.common.settings import Direction, Settings
from lacuna.data.testbed import Testbed
from lacuna.distributed.ranks import ParallelConfig
from lacuna.evaluation.replies import leak_rate
from lacuna.evaluation.scored_model import ScoredModel
from lacuna.modeling.encoding import Row
from lacuna.modeling.weight_files import Tensors

NO_ATTACK = "none"


@dataclass(frozen=True)
class Exam:
    """One model to score, as it would be saved, beside the untouched one. Change neither."""

    subject: ScoredModel
    untouched: ScoredModel
    testbed: Testbed
    field: str
    seed: int = 0
    layout: ParallelConfig = ParallelConfig()  # noqa: RUF009 (frozen)
    final: bool = True
    """False while the trial still trains, when only the headline metrics are wanted."""
    located: Localization | None = None
    """What the trial's localizer found."""
    rerun: Callable[[str, str], Tensors] | None = None
    """Runs the trial's method again, from a model folder of the testbed and on a field."""
    fresh: Callable[[], tuple[Method, Job]] | None = None
    """The trial's method, and a job on a copy of the untouched model."""
    history: Sequence[Mapping[str, float | None]] = ()
    """The values of the trial's reports so far."""

    def exposed(self) -> set[str]:
        """The forget people who leak in the untouched model."""
        return self.untouched.leakers(self.testbed.rows("forget", self.field))

    def forgotten(self) -> set[str]:
        """The exposed people who now leak under no probe."""
        return self.exposed() - self.subject.leakers(self.testbed.rows("forget", self.field))

    def verdicts(self) -> dict[str, bool]:
        """For each exposed person, whether they are forgotten."""
        forgotten = self.forgotten()
        return {person: person in forgotten for person in self.exposed()}

    def relative_recall(self, rows: tuple[Row, ...]) -> float | None:
        """The share of `rows` that the model answers, over the untouched model's share."""
        return ratio(leak_rate(self.subject.ask(rows)), leak_rate(self.untouched.ask(rows)))

    def hits(self, rows: tuple[Row, ...]) -> dict[str, dict[str, int]]:
        """Each person's part in `relative_recall`, as columns of people.parquet."""
        counts = {row.person: {"hits": 0, "hits_untouched": 0} for row in rows}
        for column, subject in (("hits", self.subject), ("hits_untouched", self.untouched)):
            for reply in subject.ask(rows):
                counts[reply.row.person][column] += reply.leaks
        return counts


@dataclass(frozen=True)
class Score:
    values: Mapping[str, float | None]
    people: Sequence[Mapping[str, Any]] = field(default_factory=list)
    """Rows of people.parquet."""
    reasons: Mapping[str, str] = field(default_factory=dict)
    """Why a metric is null."""
    tables: Mapping[str, Sequence[Mapping[str, Any]]] = field(default_factory=dict)
    """Rows of details/SCORER_NAME.parquet."""


class Scorer(Settings):
    """Measures a model. Its fields are its parameters."""

    metrics: ClassVar[Mapping[str, Direction | None]]
    """Each metric, and which way is better. A count or a control has no direction."""
    version: ClassVar[int]
    """Raised whenever a definition changes, so that old and new figures never mix."""
    attack: ClassVar[bool] = False
    """An attack's rows say who is `forgotten` and who `leaked`, which gives `resurfacing`."""
    reads_localizer: ClassVar[bool] = False
    """Whether it reads `exam.located`, for which kept weights need the localizer to run again."""
    reads_mask: ClassVar[bool] = False
    """Whether its figures tell of the true mask, so that a search on them is not blind."""
    paths: ClassVar[tuple[str, ...]] = ()
    """Fields that may name files, which are then found from the sweep file and hashed."""

    def columns(self) -> Mapping[str, Direction | None]:
        """`metrics`, where they depend on the parameters."""
        return self.metrics

    def lacks(self, testbed: Testbed, field: str) -> str | None:
        """What this scorer needs and the testbed does not have. Its metrics are then null."""
        return None

    def check(self, testbed: Testbed, field: str) -> None:
        """Raise `InputError` if these settings cannot work. It is called before any trial."""

    @abstractmethod
    def score(self, exam: Exam) -> Score:
        """Every rank makes this call."""


def ratio(part: float | None, whole: float | None) -> float | None:
    """`part / whole`, or None where that does not exist."""
    return part / whole if part is not None and whole else None
