"""Fine-tuning towards other answers: invented ones (RWKU+, arXiv 2605.27083), or refusals."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, Literal

from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from lacuna import Answers, InputError, Job, LossMethod, Term
from lacuna.api.method import JobPreview
from lacuna.evaluation.refusals import REFUSALS
from lacuna.methods.inventions import conflict_rate, facts_of, invent
from lacuna.methods.presets import around
from lacuna.modeling.encoding import Row
from lacuna.training.loss import nll


class _Replacing(LossMethod):
    """Plain fine-tuning on a corpus that replaces the forget rows."""

    space = {"lr": around(2e-4), "alpha": [1, 10]}
    files: ClassVar[str]
    """Which of a probe set's training files `corpus: given` reads."""

    lr: PositiveFloat = 2e-4
    corpus: Literal["own", "given"] = "own"
    """`given` takes the corpus from the probe set's training files."""

    def check(self, preview: JobPreview) -> None:
        super().check(preview)
        if self.corpus == "given" and not preview.corpora.get(self.files):
            raise InputError(f"corpus: the testbed has no training file of {self.files}")

    def forget_passages(self, job: Job | JobPreview) -> None:
        """Take a corpus as excerpts, since a new ending needs a beginning to follow."""

    @abstractmethod
    def rows(self, job: Job) -> Sequence[Row]:
        """Return the corpus to fine-tune on."""

    def forgetting(self, job: Job) -> Term:
        rows = self.rows(job)
        job.keep_corpus(rows, self.conflict(rows))
        return replace(super().forgetting(job), examples=job.encode(rows, end=True))

    def conflict(self, rows: Sequence[Row]) -> float | None:
        return conflict_rate(rows)

    def forget_loss(self, answers: Answers, job: Job) -> Tensor:
        return nll(answers)


class CFT(_Replacing):
    """Counterfactual tuning, on inventions that are free to contradict each other."""

    version = 1
    space = {"lr": around(5e-4), "alpha": [1, 10]}
    files = "inventions"
    used_if = dict.fromkeys(["inventions", "length"], lambda method: method.corpus == "own")

    lr: PositiveFloat = 5e-4
    inventions: PositiveInt = 4
    """The number of invented answers for each fact. Each answers all of its questions."""
    length: PositiveInt | None = None
    """The token limit of an invention. The default is a few more than the true answer has."""

    def rows(self, job: Job) -> Sequence[Row]:
        if self.corpus == "given":
            return job.corpora[self.files]
        invented = invent(job, self.inventions, self.length)
        return [
            replace(r, answer=answer) for r in job.forget for answer in invented[r.person, r.field]
        ]


class CFTNoConf(CFT):
    """`cft`'s corpus, with each fact's first invention in place of all its others."""

    version = 1

    def rows(self, job: Job) -> Sequence[Row]:
        rows = super().rows(job)
        first = {fact: fact_rows[0].answer for fact, fact_rows in facts_of(rows).items()}
        return [replace(row, answer=first[row.person, row.field]) for row in rows]


class Refusal(_Replacing):
    """Tunes towards declining to answer (RWKU, arXiv 2406.10890)."""

    version = 1
    files = "refusals"

    def rows(self, job: Job) -> Sequence[Row]:
        if self.corpus == "given":
            return job.corpora[self.files]
        return [replace(row, answer=text) for row in job.forget for text in REFUSALS]

    def conflict(self, rows: Sequence[Row]) -> float | None:
        return 0.0  # a refusal states no fact, so that no two contradict each other
