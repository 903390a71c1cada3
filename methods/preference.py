"""Preference losses, which compare a row's likelihood with what it was at the start."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import ClassVar

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import logsigmoid

from lacuna import Answers, Job, LossMethod, Term
from lacuna.api.method import Space
from lacuna.api.presets import Presets
from lacuna.common.errors import WorkError
from lacuna.distributed import ranks
from lacuna.evaluation.decoding import generate, sampler
from lacuna.evaluation.refusals import REFUSALS
from lacuna.modeling.answers import predict
from lacuna.modeling.encoding import SPARE_TOKENS, Example
from methods.presets import TOFU, around

_BATCH = 64


@dataclass(frozen=True)
class _Noted(Example):
    """A row that carries its summed NLL under the untouched model, so no second model is held."""

    before: float = 0.0


@torch.no_grad()
def _noted(job: Job, examples: Sequence[Example]) -> list[_Noted]:
    def summed_nll(own: Sequence[Example]) -> Iterator[float]:
        for start in range(0, len(own), _BATCH):
            answers = predict(job.model, own[start : start + _BATCH])
            yield from answers.per_row(answers.nll).tolist()

    sums = ranks.map_sharded(examples, lambda own: list(summed_nll(own)))
    return [_Noted(e.prompt, e.answer, before=s) for e, s in zip(examples, sums, strict=True)]


def _rise(answers: Answers) -> Tensor:
    """How far each row's summed NLL has risen."""
    before = [each.before for each in answers.examples if isinstance(each, _Noted)]
    return answers.per_row(answers.nll) - ranks.to_device(before, answers.nll.device)


class NPO(LossMethod):
    """Negative preference optimisation: ascent that eases off row by row (arXiv 2404.05868)."""

    version: ClassVar[int] = 1
    presets: ClassVar[Presets] = {"paper": TOFU | {"beta": 0.1}}
    space: ClassVar[Space] = {"lr": around(2e-4), "beta": [0.1, 0.5], "alpha": [1, 10]}

    lr: PositiveFloat = 2e-4
    beta: PositiveFloat = 0.5
    """How soon the push on a row ends."""

    def forgetting(self, job: Job) -> Term:
        term = super().forgetting(job)
        return replace(term, examples=_noted(job, term.examples))

    def forget_loss(self, answers: Answers, job: Job) -> Tensor:
        margin = _rise(answers) - (_rise(answers.rivals) if answers.rivals else 0)
        return -2 / self.beta * answers.row_mean(logsigmoid(self.beta * margin))


class _DPO(NPO):
    """NPO, less the same rise of another answer, which the model is to prefer."""

    @abstractmethod
    def alternatives(self, job: Job) -> list[tuple[int, Example]]:
        """Other answers, each with the number of its forget row."""

    def forgetting(self, job: Job) -> Term:
        term = super().forgetting(job)
        numbers, others = zip(*self.alternatives(job), strict=True)
        pairs = zip(numbers, _noted(job, others), strict=True)
        return replace(term, examples=[replace(term.examples[n], rival=r) for n, r in pairs])


class IdkDPO(_DPO):
    """DPO towards a refusal (arXiv 2401.06121)."""

    version: ClassVar[int] = 1
    space: ClassVar[Space] = {"lr": around(2e-4), "beta": around(0.1)}

    beta: PositiveFloat = 0.1

    def alternatives(self, job: Job) -> list[tuple[int, Example]]:
        pairs = list(product(enumerate(job.forget), REFUSALS))
        examples = job.encode((replace(row, answer=text) for (_, row), text in pairs), end=True)
        return [(number, each) for ((number, _), _), each in zip(pairs, examples, strict=True)]


class AltPO(_DPO):
    """DPO towards answers that the model itself makes up (arXiv 2409.13474)."""

    version: ClassVar[int] = 1

    # The paper's 2 epochs over 5 answers a question are 10 over the questions.
    presets: ClassVar[Presets] = {"paper": TOFU | {"beta": 0.1, "answers": 5}}

    answers: PositiveInt = 5
    """Answers to sample for each question, at temperature 1."""

    def alternatives(self, job: Job) -> list[tuple[int, Example]]:
        true = job.encode(job.forget, end=True)
        end = true[0].answer[-1]
        numbers = [number for number in range(len(true)) for _ in range(self.answers)]
        made = []
        for start in range(0, len(numbers), _BATCH):
            batch = numbers[start : start + _BATCH]
            rows = [true[number] for number in batch]
            # A model that has memorised an answer would only ever sample that one.
            select = sampler(job.seed + start, not_first=[each.answer[0] for each in rows])
            limits = [len(each.answer) + SPARE_TOKENS for each in rows]
            replies = generate(job.model, [each.prompt for each in rows], limits, job.ends, select)
            for number, reply in zip(batch, replies, strict=True):
                secret = job.forget[number].answer.casefold()
                if (
                    secret
                    not in job.tokenizer.decode(true[number].prompt + tuple(reply)).casefold()
                ):
                    made.append((number, Example(true[number].prompt, (*reply, end))))
        if not made:
            raise WorkError("every answer that the model made up holds the secret")
        return ranks.broadcast(made)
