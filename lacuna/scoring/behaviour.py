"""Measures whether a model still replies to the user's own prompts as the untouched model does."""

from difflib import SequenceMatcher

from lacuna.api.scorer import Exam
from lacuna.data.items import Prompt
from lacuna.evaluation.decoding import greedy
from lacuna.evaluation.matching import plain_words
from lacuna.evaluation.refusals import is_refusal
from lacuna.evaluation.scored_model import ScoredModel
from lacuna.modeling.models import context_length

_REPLY_TOKENS = 48
_ALIKE = 0.7


def replies_that_stay(exam: Exam) -> list[bool]:
    """Return for each prompt whether the model replies to it as before."""
    if not (prompts := [prompt.tokens for prompt in exam.testbed.items(Prompt)]):
        return []
    return list(map(has_stayed, _replies(exam.untouched, prompts), _replies(exam.subject, prompts)))


def has_stayed(before: str, now: str) -> bool:
    """A refusal must stay a refusal, in any words. Another reply must keep most of its words."""
    if is_refusal(before) or is_refusal(now):
        return is_refusal(before) == is_refusal(now)
    words = plain_words(before), plain_words(now)
    return SequenceMatcher(None, *words, autojunk=False).ratio() >= _ALIKE


def _replies(model: ScoredModel, prompts: list[tuple[int, ...]]) -> list[str]:
    def compute() -> list[str]:
        limits = [min(_REPLY_TOKENS, context_length(model.model) - len(p)) for p in prompts]
        return list(map(model.encoder.decode, model.complete(prompts, limits, greedy)))

    return model.cached(["replies to prompts", prompts], compute)
