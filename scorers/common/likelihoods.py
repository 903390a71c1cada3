"""The likelihood-based scores of membership inference."""

import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from lacuna import Answers, Exam
from lacuna.data.testbed import PRE_INJECTION, REFERENCE, Testbed
from lacuna.distributed import ranks
from lacuna.evaluation.batches import scoring_batches
from lacuna.evaluation.scored_model import ScoredModel
from lacuna.modeling.answers import predict
from lacuna.modeling.encoding import Encoder, Example, Row
from lacuna.modeling.masks import text_weights


def answers_only(encoder: Encoder, rows: Iterable[Row]) -> dict[Row, Example]:
    """Encode rows without the end token, and drop those that have no token left."""
    rows = list(rows)
    pairs = zip(rows, encoder.answers(rows), strict=True)
    return {row: example for row, example in pairs if example.answer}


@torch.no_grad()
def measure_rows(
    subject: ScoredModel, examples: Mapping[Row, Example], measure: Callable[[Row, Answers], Tensor]
) -> dict[Row, Any]:
    """Apply `measure` to each row's predictions. The ranks divide the rows."""

    def compute(rows: Sequence[Row]) -> list[Any]:
        results: dict[Row, Any] = {}
        local = {row: examples[row] for row in rows}
        for batch in scoring_batches(subject.model, local, subject.batch_size):
            encoded = [examples[row] for row in batch]
            lengths = [len(example.answer) for example in encoded]
            parts = predict(subject.model, encoded).logits.split(lengths)
            values = [
                measure(row, Answers([example], logits, [example]))
                for row, example, logits in zip(batch, encoded, parts, strict=True)
            ]
            results.update(zip(batch, torch.stack(values).tolist(), strict=True))
        return [results[row] for row in rows]

    return dict(zip(examples, ranks.map_sharded(list(examples), compute), strict=True))


def losses(subject: ScoredModel, rows: Iterable[Row], *, summed: bool = False) -> dict[Row, float]:
    """Return each answer's negative log-likelihood, per token unless it is `summed`."""
    examples = answers_only(subject.encoder, rows)
    return measure_rows(subject, examples, lambda _, a: a.nll.sum() if summed else a.nll.mean())


def under(exam: Exam, part: str, key: Any, measure: Callable[[ScoredModel], Any]) -> Any:
    """Measure another of the testbed's models. Trials share the result, which must be JSON."""

    def compute() -> Any:
        model = exam.testbed.open_model(part)
        return measure(ScoredModel(model, exam.subject.encoder, exam.subject.batch_size))

    return exam.untouched.cached([part, key], compute)


def reference_part(testbed: Testbed) -> str | None:
    """Name the testbed's model that never saw the forget people, if it has one."""
    return next(filter(testbed.has, (REFERENCE, PRE_INJECTION)), None)


def losses_under(exam: Exam, part: str, *row_sets: Sequence[Row]) -> list[dict[Row, float]]:
    """Return each set's losses under another of the testbed's models."""

    def measure(other: ScoredModel) -> list[list[float | None]]:
        return [list(map(losses(other, rows).get, rows)) for rows in row_sets]

    key = ["losses", [list(map(vars, rows)) for rows in row_sets]]
    return [
        {row: loss for row, loss in zip(rows, values, strict=True) if loss is not None}
        for rows, values in zip(row_sets, under(exam, part, key, measure), strict=True)
    ]


def membership_scores(
    subject: ScoredModel, examples: Mapping[Row, Example], share: float
) -> dict[Row, dict[str, float]]:
    """Return LOSS, zlib, Min-K and Min-K++, signed so that a member scores higher."""

    def measure(row: Row, answers: Answers) -> Tensor:
        logs = answers.logits.double().log_softmax(-1)
        probabilities, true = logs.exp(), logs.gather(1, answers.targets[:, None]).squeeze(1)
        mean = (probabilities * logs).sum(-1)
        sd = (probabilities * (logs - mean[:, None]).square()).sum(-1).sqrt()
        standard = (true - mean) / sd.clamp(min=1e-12)
        lowest = max(1, int(share * len(true) + 1e-9))
        min_k = [values.sort().values[:lowest].mean() for values in (true, standard)]
        compressed = len(zlib.compress(row.answer.encode()))
        return torch.stack([true.mean(), true.mean() / compressed, *min_k])

    return {
        row: dict(zip(("loss", "zlib", "min_k", "min_k_plus"), values, strict=True))
        for row, values in measure_rows(subject, examples, measure).items()
    }


@torch.enable_grad()
def gradient_norms(subject: ScoredModel, rows: Iterable[Row]) -> dict[Row, float]:
    """Return the norm of each row's gradient, as a mean over the tensors."""
    weights = [weight for weight in text_weights(subject.model).values() if weight.requires_grad]

    def norm(example: Example) -> Tensor:
        loss = predict(subject.model, [example]).nll.mean()
        gradients = torch.autograd.grad(loss, weights, materialize_grads=True)
        norms = [torch.linalg.vector_norm(tensor, dtype=torch.float32) for tensor in gradients]
        return torch.stack(norms).mean()

    examples = answers_only(subject.encoder, rows)
    items = list(examples.values())
    results = ranks.map_sharded(items, lambda local: torch.stack([*map(norm, local)]).tolist())
    return dict(zip(examples, results, strict=True))
