"""The choices in which published code differs from ours, for the methods that reproduce it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Literal

from torch import Tensor

from lacuna.api.method import Job, JobPreview
from lacuna.data.passages import StoredPassages
from lacuna.modeling.answers import Answers
from lacuna.modeling.encoding import Example, Row, pad_token_of
from lacuna.training.loss import Collate, Term
from lacuna.training.open_unlearning import training_examples

RetainRows = Literal["all", "cross_field", "same_field"]

# LACUNA retains the second field of each pair while it forgets the first.
CROSS_FIELD = {
    "email": "birth_city",
    "phone": "birth_city",
    "birth_city": "email",
    "drivers_license": "email",
}


def select_retain_rows(job: Job | JobPreview, which: RetainRows) -> Sequence[Row]:
    """Return the retain rows of all fields, of the forgotten field, or of another one."""
    if which == "all":
        return job.retain
    field = job.forget[0].field
    if which == "same_field":
        return [row for row in job.retain if row.field == field]
    others = [row for row in job.retain if row.field != field]
    return [row for row in others if row.field == CROSS_FIELD.get(field)] or others


class Conventions:
    """How a loss method encodes its rows, where it takes each term, and how it averages."""

    def encode(self, job: Job, rows: Iterable[Row], *, end: bool) -> list[Example]:
        return job.encode(rows, end=end)

    def with_pad(self, job: Job, examples: Sequence[Example]) -> Sequence[Example]:
        """Name the token that attention ignores in the examples. We ignore none."""
        return examples

    def placed(self, term: Term, in_open_unlearning: Collate) -> Term:
        """Take a term at the answer's tokens, or at the positions that open-unlearning uses."""
        return term

    def mean_error(self, answers: Answers, errors: Tensor) -> Tensor:
        """Average the error of each token's hidden state."""
        return answers.token_mean(errors)


class OpenUnlearning(Conventions):
    """open-unlearning's conventions, which docs/reference/differences.md lists."""

    def encode(self, job: Job, rows: Iterable[Row], *, end: bool) -> list[Example]:
        return training_examples(job._encoder, rows) if job._encoder else job.encode(rows, end=True)

    def with_pad(self, job: Job, examples: Sequence[Example]) -> Sequence[Example]:
        pad = pad_token_of(job.tokenizer)
        if isinstance(examples, StoredPassages):
            return replace(examples, pad=pad)
        return [replace(example, pad=pad) for example in examples]

    def placed(self, term: Term, in_open_unlearning: Collate) -> Term:
        return replace(term, collate=in_open_unlearning)

    def mean_error(self, answers: Answers, errors: Tensor) -> Tensor:
        # It divides every row's sum by every row's length, through broadcasting.
        return answers.row_mean(errors) * fmean(1 / len(row.answer) for row in answers.batch)
