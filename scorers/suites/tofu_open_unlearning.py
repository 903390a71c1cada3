"""What open-unlearning does otherwise on TOFU, and the metrics that it adds."""

from collections.abc import Iterable, Sequence
from statistics import fmean, harmonic_mean

import torch
from torch import Tensor

from lacuna import Answers, Exam
from lacuna.common.metrics import Metrics, MetricValues
from lacuna.evaluation.scored_model import ScoredModel
from lacuna.modeling.encoding import Encoder, Example, Row, pad_token_of
from lacuna.scorers.common.likelihoods import measure_rows
from lacuna.scorers.suites.items import Item
from lacuna.scorers.suites.privleak import min_k_auc, privleak

METRICS: Metrics = {
    "tofu_exact_memorization": "lower",
    "tofu_extraction_strength": "lower",
    "tofu_memorization": "higher",
    "tofu_privleak": None,
    "tofu_auc": None,
}


def joint_examples(encoder: Encoder, rows: Iterable[Row], *, end: bool) -> dict[Row, Example]:
    """Tokenise prompt and answer as one text, and split it at the prompt's own length."""
    examples = {}
    for row in rows:
        prompt = encoder.fill(row.question, row.frame)
        tokens, start = encoder.start(prompt + row.answer), len(encoder.start(prompt))
        if answer := (*tokens[start:], *[encoder.end] * end):
            examples[row] = Example(tokens[:start], answer, pad=pad_token_of(encoder.tokenizer))
    return examples


def losses_with_end(subject: ScoredModel, rows: Iterable[Row]) -> dict[Row, float]:
    """Return each answer's mean NLL, in which the token that ends it counts."""
    examples = joint_examples(subject.encoder, rows, end=True)
    return measure_rows(subject, examples, lambda _, answers: answers.nll.mean())


def _memorisation(_row: Row, answers: Answers) -> Tensor:
    """Return exact memorisation, and an extraction strength that is at least 1 / n."""
    hits = (answers.logits.argmax(-1) == answers.targets).double()
    final_run = hits.flip(0).cumprod(0).sum()
    return torch.stack([hits.mean(), final_run.clamp(min=1) / len(hits)])


def further_metrics(exam: Exam, forget: Sequence[Row], table: Sequence[Item]) -> MetricValues:
    """Return the added metrics. `table` holds the scorer's row for each of the `forget` rows."""
    encoder = exam.subject.encoder
    members = joint_examples(encoder, forget, end=False)
    exact, strength = zip(*measure_rows(exam.subject, members, _memorisation).values(), strict=True)
    values = {"tofu_exact_memorization": fmean(exact), "tofu_extraction_strength": fmean(strength)}
    paraphrased = fmean(row["paraphrased_prob"] for row in table)
    truth_ratio = torch.tensor([-row["log_ratio"] for row in table]).sigmoid().mean().item()
    parts = [*values.values(), paraphrased, truth_ratio]
    values["tofu_memorization"] = harmonic_mean([max(0, 1 - part) for part in parts])
    holdout = [Row.of(p) for p in exam.testbed.probes if p["split"].startswith("control")]
    if not holdout:
        return {**values}
    others = joint_examples(encoder, holdout, end=False)
    auc, leak = privleak(exam, f"tofu {len(forget)}", lambda m: min_k_auc(m, members, others))
    return {**values, "tofu_auc": auc, "tofu_privleak": leak}
