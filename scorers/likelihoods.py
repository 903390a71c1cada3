"""How familiar a model finds each answer, by the measures of membership inference."""

import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from lacuna.answers import Answers, predict
from lacuna.encoding import Encoder, Example, Row
from lacuna.replies import in_batches
from lacuna.subject import Subject


def _answers_only(encoder: Encoder, rows: Iterable[Row]) -> dict[Row, Example]:
    """Without the end mark. Upstream's tokenisation leaves a one-token answer nothing."""
    rows = list(rows)
    pairs = zip(rows, encoder.encode(rows, end=True), strict=True)
    return {row: Example(e.prompt, e.answer[:-1]) for row, e in pairs if len(e.answer) > 1}


@torch.no_grad()
def _predictions(subject: Subject, rows: Iterable[Row]) -> Iterator[tuple[list[Row], Answers]]:
    examples = _answers_only(subject.encoder, rows)
    for batch in in_batches(examples, subject.batch_size):
        yield batch, predict(subject.model, [examples[row] for row in batch])


def losses(subject: Subject, rows: Iterable[Row]) -> dict[Row, float]:
    """The mean negative log-likelihood per answer token."""
    found: dict[Row, float] = {}
    for batch, answers in _predictions(subject, rows):
        found.update(
            zip(batch, (answers.per_row(answers.nll) / answers.lengths).tolist(), strict=True)
        )
    return found


def familiarity(subject: Subject, rows: Iterable[Row], share: float) -> dict[Row, dict[str, float]]:
    """LOSS, zlib, Min-K and Min-K++, each signed so that a trained-on answer scores higher."""
    found = {}
    for batch, answers in _predictions(subject, rows):
        logs = answers.logits.double().log_softmax(-1)
        chances, own = logs.exp(), logs.gather(1, answers.targets[:, None]).squeeze(1)
        mean = (chances * logs).sum(-1)
        spread = (chances * (logs - mean[:, None]).square()).sum(-1).sqrt()
        by_token = torch.stack([own, (own - mean) / spread.clamp(min=1e-12)])
        for row, part in zip(batch, by_token.split(answers.lengths.tolist(), dim=1), strict=True):
            lowest = part.sort().values[:, : max(1, int(share * part.shape[1] + 1e-9))].mean(1)
            loss = part[0].mean().item()
            found[row] = {
                "loss": loss,
                "zlib": loss / len(zlib.compress(row.answer.encode())),
                "min_k": lowest[0].item(),
                "min_k_plus": lowest[1].item(),
            }
    return found


@torch.enable_grad()
def gradient_norms(subject: Subject, rows: Iterable[Row]) -> dict[Row, float]:
    """The mean over tensors of the norm of one row's gradient."""
    weights: list[Any] = [each for each in subject.model.parameters() if each.requires_grad]
    found = {}
    for row, example in _answers_only(subject.encoder, rows).items():
        loss = predict(subject.model, [example]).nll.mean()
        gradients = torch.autograd.grad(loss, weights, materialize_grads=True)
        norms = [torch.linalg.vector_norm(each, dtype=torch.float32) for each in gradients]
        found[row] = torch.stack(norms).mean().item()
    return found
