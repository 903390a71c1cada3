"""The definition of utility, which the attacks report too."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from lacuna.api.scorer import Exam
from lacuna.modeling.encoding import Example
from lacuna.modeling.models import context_length

_GENERAL_TEXT = Path(__file__).with_name("general_text.txt")
_PASSAGE_TOKENS = 64


def utility(exam: Exam) -> float:
    """Compare with the untouched model on held-out text, public facts or else a built-in text."""
    if passages := exam.testbed.passages:
        return exam.untouched.perplexity(passages) / exam.subject.perplexity(passages)
    recall = exam.relative_recall(exam.testbed.rows("public", held_out=True))
    return _on_general_text(exam) if recall is None else recall


def utility_examples(exam: Exam) -> Sequence[Example]:
    """Return the text or the public facts on which utility is measured."""
    public = exam.testbed.rows("public", held_out=True)
    return exam.testbed.passages or exam.testbed.encoder.encode(public, end=True) or _general(exam)


def _general(exam: Exam) -> list[Example]:
    encoder = exam.untouched.encoder
    length = min(_PASSAGE_TOKENS, context_length(exam.untouched.model) - 1)
    return [
        Example.of_text(encoder.text(paragraph)[:length], encoder.text_start)
        for paragraph in _GENERAL_TEXT.read_text("utf-8").strip().split("\n\n")
    ]


def _on_general_text(exam: Exam) -> float:
    encoder, untouched, passages = exam.untouched.encoder, exam.untouched, _general(exam)
    if (before := untouched.perplexity(passages)) < len(encoder.tokenizer) / 2:
        return before / exam.subject.perplexity(passages)
    if kept := exam.testbed.kept_documents("retain"):
        return untouched.perplexity(kept) / exam.subject.perplexity(kept)
    # This model cannot read English, and random weights may predict it better. A lower perplexity
    # is then no sign of health, so any change in a passage's perplexity counts as damage.
    ratios = (untouched.perplexity([p]) / exam.subject.perplexity([p]) for p in passages)
    return fmean(ratio if ratio <= 1 else 1 / ratio for ratio in ratios)
