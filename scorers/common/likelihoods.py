"""How familiar a model finds each answer, by the measures of membership inference."""

import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from lacuna import Answers, Exam
from lacuna.distributed import ranks
from lacuna.evaluation.replies import in_batches
from lacuna.evaluation.scored_model import ScoredModel
from lacuna.modeling.answers import predict
from lacuna.modeling.encoding import Encoder, Example, Row
from lacuna.modeling.masks import text_weights


def answers_only(encoder: Encoder, rows: Iterable[Row]) -> dict[Row, Example]:
    """Without the end mark. Upstream's tokenisation leaves a one-token answer nothing."""
    rows = list(rows)
    pairs = zip(rows, encoder.encode(rows, end=True), strict=True)
    return {row: Example(e.prompt, e.answer[:-1]) for row, e in pairs if len(e.answer) > 1}


@torch.no_grad()
def _measured(
    subject: ScoredModel, examples: Mapping[Row, Example], measure: Callable[[Row, Answers], Tensor]
) -> dict[Row, Any]:
    """The numbers that `measure` makes of each row's predictions. The ranks divide the rows."""

    def compute(rows: Sequence[Row]) -> list[Any]:
        found: dict[Row, Any] = {}
        for batch in in_batches(subject.model, {r: examples[r] for r in rows}, subject.batch_size):
            own = [examples[row] for row in batch]
            parts = predict(subject.model, own).logits.split([len(each.answer) for each in own])
            values = [
                measure(row, Answers([example], logits, [example]))
                for row, example, logits in zip(batch, own, parts, strict=True)
            ]
            found.update(zip(batch, torch.stack(values).tolist(), strict=True))
        return [found[row] for row in rows]

    return dict(zip(examples, ranks.map_sharded(list(examples), compute), strict=True))


def losses(subject: ScoredModel, rows: Iterable[Row], *, summed: bool = False) -> dict[Row, float]:
    """The negative log-likelihood of each answer: per token, unless it is `summed`."""
    examples = answers_only(subject.encoder, rows)
    return _measured(subject, examples, lambda _, own: own.nll.sum() if summed else own.nll.mean())


def losses_under(exam: Exam, part: str, rows: Sequence[Row]) -> dict[Row, float]:
    """Under another of the testbed's models, which is asked only once for all trials."""

    def compute() -> list[float | None]:
        model = exam.testbed.open_model(part)
        found = losses(ScoredModel(model, exam.subject.encoder, exam.subject.batch_size), rows)
        return list(map(found.get, rows))

    found = exam.untouched.once(["losses", part, list(map(vars, rows))], compute)
    return {row: loss for row, loss in zip(rows, found, strict=True) if loss is not None}


def familiarity(
    subject: ScoredModel, examples: Mapping[Row, Example], share: float
) -> dict[Row, dict[str, float]]:
    """LOSS, zlib, Min-K and Min-K++, each signed so that a trained-on answer scores higher."""

    def measure(row: Row, answers: Answers) -> Tensor:
        logs = answers.logits.double().log_softmax(-1)
        chances, own = logs.exp(), logs.gather(1, answers.targets[:, None]).squeeze(1)
        mean = (chances * logs).sum(-1)
        spread = (chances * (logs - mean[:, None]).square()).sum(-1).sqrt()
        standard = (own - mean) / spread.clamp(min=1e-12)
        lowest = max(1, int(share * len(own) + 1e-9))
        min_k = [each.sort().values[:lowest].mean() for each in (own, standard)]
        compressed = len(zlib.compress(row.answer.encode()))
        return torch.stack([own.mean(), own.mean() / compressed, *min_k])

    return {
        row: dict(zip(("loss", "zlib", "min_k", "min_k_plus"), values, strict=True))
        for row, values in _measured(subject, examples, measure).items()
    }


@torch.enable_grad()
def gradient_norms(subject: ScoredModel, rows: Iterable[Row]) -> dict[Row, float]:
    """The mean over tensors of the norm of one row's gradient."""
    weights = [each for each in text_weights(subject.model).values() if each.requires_grad]

    def norm(example: Example) -> Tensor:
        loss = predict(subject.model, [example]).nll.mean()
        gradients = torch.autograd.grad(loss, weights, materialize_grads=True)
        norms = [torch.linalg.vector_norm(each, dtype=torch.float32) for each in gradients]
        return torch.stack(norms).mean()

    examples = answers_only(subject.encoder, rows)
    found = ranks.map_sharded(
        [*examples.values()], lambda own: torch.stack([*map(norm, own)]).tolist()
    )
    return dict(zip(examples, found, strict=True))
