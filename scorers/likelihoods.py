"""How familiar a model finds each answer, by the measures of membership inference."""

import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch

from lacuna.answers import Answers, predict
from lacuna.encoding import Encoder, Example, Row
from lacuna.models import load_model
from lacuna.replies import in_batches
from lacuna.scorer import Exam
from lacuna.subject import Subject


def answers_only(encoder: Encoder, rows: Iterable[Row]) -> dict[Row, Example]:
    """Without the end mark. Upstream's tokenisation leaves a one-token answer nothing."""
    rows = list(rows)
    pairs = zip(rows, encoder.encode(rows, end=True), strict=True)
    return {row: Example(e.prompt, e.answer[:-1]) for row, e in pairs if len(e.answer) > 1}


@torch.no_grad()
def _predictions(
    subject: Subject, examples: Mapping[Row, Example]
) -> Iterator[tuple[Row, Answers]]:
    for batch in in_batches(examples, subject.batch_size):
        answers = predict(subject.model, [examples[row] for row in batch])
        for row, logits in zip(batch, answers.logits.split(answers.lengths.tolist()), strict=True):
            yield row, Answers([examples[row]], logits, [examples[row]])


def losses(subject: Subject, rows: Iterable[Row], *, summed: bool = False) -> dict[Row, float]:
    """The negative log-likelihood of each answer: per token, unless it is `summed`."""
    found = _predictions(subject, answers_only(subject.encoder, rows))
    return {row: (own.nll.sum() if summed else own.nll.mean()).item() for row, own in found}


def losses_under(exam: Exam, part: str, rows: Sequence[Row]) -> dict[Row, float]:
    """Under another of the testbed's models, which is asked only once for all trials."""

    def compute() -> list[float | None]:
        model = load_model(exam.testbed.path / part, exam.testbed.manifest.dtype)
        found = losses(Subject(model, exam.subject.encoder, exam.subject.batch_size), rows)
        return list(map(found.get, rows))

    found = exam.untouched.once(["losses", part, list(map(vars, rows))], compute)
    return {row: loss for row, loss in zip(rows, found, strict=True) if loss is not None}


def familiarity(
    subject: Subject, examples: Mapping[Row, Example], share: float
) -> dict[Row, dict[str, float]]:
    """LOSS, zlib, Min-K and Min-K++, each signed so that a trained-on answer scores higher."""
    found = {}
    for row, answers in _predictions(subject, examples):
        logs = answers.logits.double().log_softmax(-1)
        chances, own = logs.exp(), logs.gather(1, answers.targets[:, None]).squeeze(1)
        mean = (chances * logs).sum(-1)
        spread = (chances * (logs - mean[:, None]).square()).sum(-1).sqrt()
        standard = (own - mean) / spread.clamp(min=1e-12)
        lowest = max(1, int(share * len(own) + 1e-9))
        found[row] = {
            "loss": own.mean().item(),
            "zlib": own.mean().item() / len(zlib.compress(row.answer.encode())),
            "min_k": own.sort().values[:lowest].mean().item(),
            "min_k_plus": standard.sort().values[:lowest].mean().item(),
        }
    return found


@torch.enable_grad()
def gradient_norms(subject: Subject, rows: Iterable[Row]) -> dict[Row, float]:
    """The mean over tensors of the norm of one row's gradient."""
    weights: list[Any] = [each for each in subject.model.parameters() if each.requires_grad]
    found = {}
    for row, example in answers_only(subject.encoder, rows).items():
        loss = predict(subject.model, [example]).nll.mean()
        gradients = torch.autograd.grad(loss, weights, materialize_grads=True)
        norms = [torch.linalg.vector_norm(each, dtype=torch.float32) for each in gradients]
        found[row] = torch.stack(norms).mean().item()
    return found
