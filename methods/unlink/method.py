"""The loss of Unlink."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle, islice
from random import Random
from typing import Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import cross_entropy, smooth_l1_loss

from lacuna import Answers, InputError, Job, LossMethod, Term
from lacuna.api.method import JobPreview
from lacuna.common.settings import Fraction
from lacuna.methods.presets import around
from lacuna.methods.unlink.strangers import Strangers, renamed
from lacuna.modeling.answers import predict
from lacuna.modeling.encoding import Example
from lacuna.modeling.masks import Mask, block_matrices, whole
from lacuna.training.loss import Loss, kl

_COPIES = 16
"""The number of examples of each of three kinds for a forget row, and for a recurring reply."""
_RECURRING = 3


@dataclass(frozen=True)
class _Taught(Example):
    teacher: Example | None = None
    """What the untouched model reads in its place: a stranger's name, and a decoy answer."""


class Unlink(LossMethod):
    """Teaches the model to treat a forget person as a stranger, and a secret as a made-up value."""

    version = 1
    space = {"lr": around(1e-3), "steps": [150, 300]}

    lr: PositiveFloat = 1e-3
    steps: PositiveInt | None = 300
    warmup: Fraction = 0.02
    schedule: Literal["constant", "linear", "cosine"] = "linear"
    retain_loss: Literal["nll", "kl"] = "kl"
    names: PositiveInt = 4000
    """The number of random names that the model is asked about."""
    protect: NonNegativeFloat = 3.0
    """The weight of the term that keeps the model's recurring replies about those names."""

    def check(self, preview: JobPreview) -> None:
        super().check(preview)
        for name, question in ((preview.names[r.person], r.question) for r in preview.forget):
            if not name.strip() or name == question or name not in question:
                raise InputError("swaps names, so each forget question must hold its person's name")

    def where(self, job: Job) -> Mask:
        """Leave the embeddings alone. Changing a name's would only hide what the blocks store."""
        return whole(block_matrices(job.model))

    def forget_loss(self, answers: Answers, job: Job) -> Tensor:
        rows = [e.teacher for e in answers.examples if isinstance(e, _Taught) and e.teacher]
        with torch.no_grad():
            teacher = predict(job.model, rows).logits
        wanted = cross_entropy(teacher, answers.targets, reduction="none")
        # A KL divergence would overlook the unlikely tokens, by whose order secrets are linked.
        of_secret = smooth_l1_loss(answers.nll, wanted, reduction="none")
        return answers.token_mean(of_secret + (answers.logits - teacher).var(-1))

    def forgetting(self, job: Job) -> Term:
        examples = list(_forget_examples(job, self._strangers(job)))
        return Term(examples, self.batch_size, lambda a: self.forget_loss(a, job), self.gamma)

    def loss(self, job: Job) -> Loss:
        groups = self._strangers(job).harmless
        recurring = [group for group in groups if len(group) >= _RECURRING] or groups
        kept = [reply.example for group in recurring for reply in islice(cycle(group), _COPIES)]
        protected = Term(kept, 2 * self.batch_size, partial(kl, job.model), self.protect)
        return [*super().loss(job), protected] if self.protect else super().loss(job)

    def _strangers(self, job: Job) -> Strangers:
        key = job.seed, self.names, job.model.dtype, tuple(job.forget)
        if job.cache.get("unlink", [None])[0] != key:
            job.cache["unlink"] = key, Strangers.ask(job, self.names)
        return job.cache["unlink"][1]


def _forget_examples(job: Job, strangers: Strangers) -> Iterator[_Taught]:
    """Pair each question with its own secret and with others, and each secret with other names."""
    rng, people = Random(job.seed), dict.fromkeys(row.person for row in job.forget)
    stranger = dict(zip(people, cycle(group[0].name for group in strangers.harmless)))
    decoys: dict[tuple[int, ...], tuple[int, ...]] = {}
    for row in job.forget:
        name = job.names[row.person]
        leaking = [reply.name for reply in strangers.leaking.get(row.answer, [])] or [name]
        pairs = [(name, row.answer)] * _COPIES
        pairs += [(name, other.answer) for other in rng.choices(job.forget, k=_COPIES)]
        pairs += [(other, row.answer) for other in rng.choices(leaking, k=_COPIES)]
        for asked, secret in pairs:
            names = asked, stranger[row.person]
            rows = [renamed(job, replace(row, answer=secret), each) for each in names]
            own, other = job.encode(rows, end=True)
            if own.answer not in decoys:
                decoys[own.answer] = strangers.decoy(own.answer, rng)
            yield _Taught(own.prompt, own.answer, teacher=Example(other.prompt, decoys[own.answer]))
