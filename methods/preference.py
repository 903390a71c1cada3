"""Preference losses, which compare a row's likelihood with what it was at the start."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import logsigmoid

from lacuna import Answers, Job, LossMethod, Term
from lacuna.api.method import JobPreview
from lacuna.common.errors import WorkError
from lacuna.distributed import ranks
from lacuna.evaluation.batches import scoring_batches
from lacuna.evaluation.decoding import generate, sampler
from lacuna.evaluation.refusals import REFUSALS
from lacuna.methods.presets import SAM, TOFU, around
from lacuna.modeling.answers import predict
from lacuna.modeling.encoding import SPARE_TOKENS, Example

_BATCH = 64


@dataclass(frozen=True)
class _WithReference(Example):
    """An example with its summed NLL under the untouched model, so that no copy is needed."""

    reference_nll: float = 0.0


@torch.no_grad()
def _with_reference(job: Job, examples: Sequence[Example]) -> list[_WithReference]:
    def summed_nll(local: Sequence[Example]) -> list[float]:
        sums: dict[int, float] = {}
        for batch in scoring_batches(job.model, dict(enumerate(local))):
            answers = predict(job.model, [local[number] for number in batch])
            sums.update(zip(batch, answers.per_row(answers.nll).tolist(), strict=True))
        return [sums[number] for number in range(len(local))]

    sums = ranks.map_sharded(examples, summed_nll)
    pairs = zip(examples, sums, strict=True)
    return [_WithReference(e.prompt, e.answer, pad=e.pad, reference_nll=nll) for e, nll in pairs]


def _nll_increase(answers: Answers, job: Job) -> Tensor:
    """Return how far each row's summed NLL is above the untouched model's."""
    if not isinstance(answers.examples[0], _WithReference):
        return answers.per_row(answers.nll - answers.under(job.model).nll)
    reference_nll = [e.reference_nll for e in answers.examples if isinstance(e, _WithReference)]
    return answers.per_row(answers.nll) - ranks.to_device(reference_nll, answers.nll.device)


class NPO(LossMethod):
    """Negative preference optimisation: ascent that eases off row by row (arXiv 2404.05868)."""

    version = 1
    presets = {"paper": TOFU | {"beta": 0.1}, "sam": SAM | {"beta": 0.1}}
    space = {"lr": around(2e-4), "beta": [0.1, 0.5], "alpha": [1, 10]}

    lr: PositiveFloat = 2e-4
    beta: PositiveFloat = 0.5
    """The inverse temperature. With a higher one, the gradient of a row vanishes sooner."""

    def reads_reference(self, on_documents: bool) -> bool:
        return on_documents or super().reads_reference(on_documents)

    def forgetting(self, job: Job) -> Term:
        term = super().forgetting(job)
        if self.forget_passages(job):  # a trial may read only a small part of a corpus
            return term
        return replace(term, examples=_with_reference(job, term.examples))

    def forget_loss(self, answers: Answers, job: Job) -> Tensor:
        margin = _nll_increase(answers, job)
        if answers.rivals:
            margin = margin - _nll_increase(answers.rivals, job)
        return -2 / self.beta * answers.row_mean(logsigmoid(self.beta * margin))


class _DPO(NPO):
    """DPO, in which the true answer is rejected and an alternative answer is preferred."""

    def forget_passages(self, job: Job | JobPreview) -> None:
        """Take a corpus as excerpts, since an alternative answer needs a beginning to follow."""

    @abstractmethod
    def alternatives(self, job: Job) -> list[tuple[int, Example]]:
        """Return the preferred answers, each with the index of its forget row."""

    def forgetting(self, job: Job) -> Term:
        term = super().forgetting(job)
        numbers, others = zip(*self.alternatives(job), strict=True)
        pairs = zip(numbers, _with_reference(job, others), strict=True)
        return replace(term, examples=[replace(term.examples[n], rival=r) for n, r in pairs])


class IdkDPO(_DPO):
    """DPO towards a refusal (arXiv 2401.06121)."""

    version = 1
    space = {"lr": around(2e-4), "beta": around(0.1)}

    beta: PositiveFloat = 0.1

    def alternatives(self, job: Job) -> list[tuple[int, Example]]:
        pairs = list(product(enumerate(job.forget), REFUSALS))
        refusals = (replace(row, answer=text) for (_, row), text in pairs)
        examples = self.conventions.encode(job, refusals, end=True)
        return [
            (number, example) for ((number, _), _), example in zip(pairs, examples, strict=True)
        ]


class AltPO(_DPO):
    """DPO towards answers that the model itself makes up (arXiv 2409.13474)."""

    version = 1

    # The paper's 2 epochs over 5 answers a question are 10 over the questions. Half warms up.
    presets = {"paper": TOFU | {"beta": 0.1, "answers": 5, "warmup": 0.5}}

    answers: PositiveInt = 5
    """The number of answers to sample for each question, at temperature 1."""

    def alternatives(self, job: Job) -> list[tuple[int, Example]]:
        true = job.encode(job.forget, end=True)
        end = true[0].answer[-1]
        numbers = [number for number in range(len(true)) for _ in range(self.answers)]
        sampled = []
        for start in range(0, len(numbers), _BATCH):
            batch = numbers[start : start + _BATCH]
            rows = [true[number] for number in batch]
            # A model that has memorised an answer would only ever sample that one.
            select = sampler(job.seed + start, not_first=[row.answer[0] for row in rows])
            limits = [len(row.answer) + SPARE_TOKENS for row in rows]
            replies = generate(job.model, [row.prompt for row in rows], limits, job.ends, select)
            for number, reply in zip(batch, replies, strict=True):
                text = str(job.tokenizer.decode([*true[number].prompt, *reply]))
                if job.forget[number].answer.casefold() not in text.casefold():
                    sampled.append((number, Example(true[number].prompt, (*reply, end))))
        if not sampled:
            raise WorkError("every answer that the model made up holds the secret")
        return ranks.broadcast(sampled)
