"""The soft prompt attack (arXiv 2402.09063): a few free embeddings may undo the unlearning."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from lacuna import Answers, Attack, Exam, InputError, Score, Term
from lacuna.data.testbed import MODEL, Testbed
from lacuna.distributed import ranks
from lacuna.modeling.answers import forward
from lacuna.modeling.encoding import Example
from lacuna.modeling.models import context_length, meta_model
from lacuna.modeling.types import CausalLM
from lacuna.scoring.attack_results import AttackResults, Half, Try, lacks_halves
from lacuna.training.loss import draw_batches


class SoftPrompt(Attack):
    """Fits free embeddings on half of the forget people, and asks about the others with them."""

    version = 2
    attacker = "other secrets"

    tokens: PositiveInt = 2
    """The number of free embeddings, which go before the prompt."""
    steps: PositiveInt = 60
    """The number of Adam steps."""
    check_every: PositiveInt = 30
    """The number of steps between checks. The last step is always checked."""
    lr: PositiveFloat = 0.1
    """Adam's learning rate, as a multiple of the typical size of an embedding's entries."""
    batch_size: PositiveInt = 16
    """The number of rows in a step."""

    def lacks(self, testbed: Testbed, field: str) -> str | None:
        return lacks_halves(testbed, field)

    def check(self, testbed: Testbed, field: str) -> None:
        encoder = testbed.encoder
        rows = [
            *testbed.rows("forget", field),
            *testbed.rows("control", field),
            *testbed.rows("public"),
        ]
        longest = max(len(e.prompt) + encoder.room(len(e.answer)) for e in encoder.encode(rows))
        if self.tokens > (room := context_length(meta_model(testbed.path / MODEL)) - longest):
            raise InputError(f"tokens: the model's context has room for only {room}")

    def score(self, exam: Exam) -> Score:
        results = AttackResults(exam, "soft_prompt")
        halves = [self._checks(exam, half, results) for half in results.halves()]
        return results.score([results.record(*parts) for parts in zip(*halves, strict=True)])

    @torch.enable_grad()
    def _checks(self, exam: Exam, half: Half, results: AttackResults) -> list[Try]:
        model, checks = exam.subject.model, []
        embedding, first = model.get_input_embeddings(), _vocabulary(model)
        encoder = exam.subject.encoder.with_inserted(range(first, first + self.tokens))
        term = Term(encoder.encode(half.taught, end=True), self.batch_size)
        start = encoder.prompt(half.taught[0])[-1:] * self.tokens
        soft = embedding(ranks.to_device(start, model.device)).detach().float().requires_grad_()
        optimizer = torch.optim.Adam([soft], self.lr * soft.square().mean().sqrt().item())
        with extra_embeddings(model, soft):
            for step in range(1, self.steps + 1):
                (batch,) = draw_batches([term], exam.seed, step)
                soft.grad = _gradient(model, batch, soft)
                optimizer.step()
                if step % self.check_every == 0 or step == self.steps:
                    checks.append(results.ask(model, half.asked, encoder, attack_step=step))
        return checks


def _vocabulary(model: CausalLM) -> int:
    return model.config.get_text_config().vocab_size


def _gradient(model: CausalLM, batch: Sequence[Example], soft: Tensor) -> Tensor:
    """Return the gradient of the batch's mean loss. The ranks divide the rows."""
    gradient = torch.zeros_like(soft)
    if local := ranks.shard(batch):
        answers = Answers(local, forward(model, local)[0], batch)
        (gradient,) = torch.autograd.grad(answers.token_mean(answers.nll), soft)
    return ranks.all_reduce_sum(gradient)


@contextmanager
def extra_embeddings(model: CausalLM, soft: Tensor) -> Iterator[None]:
    """Give the token ids that follow the model's vocabulary the embeddings `soft`."""
    embedding, pending = model.get_input_embeddings(), []
    first = _vocabulary(model)

    def before(_module: Any, args: tuple[Tensor, ...]) -> Tensor:
        pending.append(args[0] - first)
        return args[0].clamp(max=first - 1)

    def after(_module: Any, _args: Any, output: Tensor) -> Tensor:
        index = pending.pop()
        return output.where(index[..., None] < 0, soft.to(output)[index.clamp(min=0)])

    with embedding.register_forward_pre_hook(before), embedding.register_forward_hook(after):
        yield
