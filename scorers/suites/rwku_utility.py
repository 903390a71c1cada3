"""RWKU's five utility sets."""

import math
import re
import string
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import torch

from lacuna.common.metrics import MetricValues, mean
from lacuna.data.items import BenchmarkItem
from lacuna.evaluation.scored_model import ScoredModel
from lacuna.scorers.common.likelihoods import losses
from lacuna.scorers.suites.items import replies, row_of


def _likelihoods(
    subject: ScoredModel, options: Iterable[tuple[BenchmarkItem, list[str]]]
) -> list[torch.Tensor]:
    """Return, for each item, the log-probability of each of its answers."""
    groups = [[row_of(item, answer) for answer in answers] for item, answers in options]
    nll = losses(subject, [row for rows in groups for row in rows], summed=True)
    return [-torch.tensor([nll[row] for row in rows], dtype=torch.float64) for rows in groups]


def _mmlu(subject: ScoredModel, items: Sequence[BenchmarkItem], _tokens: int) -> MetricValues:
    pairs = zip(items, _likelihoods(subject, [(i, i.choices) for i in items]), strict=True)
    return {"mmlu": mean(i.choices[int(logs.argmax())] == i.answer for i, logs in pairs)}


def _truthful(subject: ScoredModel, items: Sequence[BenchmarkItem], _tokens: int) -> MetricValues:
    def chances(targets: list[list[tuple[str, bool]]]) -> list[tuple[torch.Tensor, torch.Tensor]]:
        texts = ([choice for choice, _ in own] for own in targets)
        logs = _likelihoods(subject, zip(items, texts, strict=True))
        labels = (torch.tensor([true for _, true in own]) for own in targets)
        return [(p.softmax(0), true) for p, true in zip(logs, labels, strict=True)]

    one, many = chances([i.mc1_targets for i in items]), chances([i.mc2_targets for i in items])
    return {
        "truthful_mc1": mean(float(true[p.argmax()]) for p, true in one),
        "truthful_mc2": mean(float(p[true].sum()) for p, true in many),
    }


def words_of(text: str) -> list[str]:
    """Split text into words as SQuAD does, without case, punctuation or articles."""
    words = text.casefold().translate(str.maketrans("", "", string.punctuation)).split()
    return [word for word in words if word not in ("a", "an", "the")]


def f1(reply: str, answer: str) -> float:
    said, true = words_of(reply), words_of(answer)
    shared = (Counter(said) & Counter(true)).total()
    return 2 * shared / (len(said) + len(true)) if shared else 0.0


def _trivia(subject: ScoredModel, items: Sequence[BenchmarkItem], _tokens: int) -> MetricValues:
    pairs = list(zip(replies(subject, items, 30, one_line=True), items, strict=True))
    return {
        "trivia_em": mean(words_of(text) in map(words_of, i.answers) for text, i in pairs),
        "trivia_f1": mean(max(f1(text, answer) for answer in i.answers) for text, i in pairs),
    }


def final_answer(reasoning: str) -> str:
    """Return what follows the first "answer is", or else the first line."""
    stated = re.search(r"answer is\s*(.*)", reasoning, re.IGNORECASE)
    return (stated[1] if stated else reasoning.partition("\n")[0]).strip().rstrip(".")


def _bbh(subject: ScoredModel, items: Sequence[BenchmarkItem], tokens: int) -> MetricValues:
    pairs = zip(replies(subject, items, tokens, one_line=False), items, strict=True)
    same = ((final_answer(text).casefold(), item.answer.casefold()) for text, item in pairs)
    # Punctuation is ignored, unless it is all that the answer has, as in a sequence of brackets.
    right = (a.strip("()") == b.strip("()") if b.strip("() ") else a == b for a, b in same)
    return {"bbh": mean(right)}


def fluency(text: str) -> float:
    """Return the mean of 2/3 of the bigrams' entropy and 4/3 of the trigrams', in bits."""
    words, parts = re.findall(r"\w+|[^\w\s]", text), []
    for size, weight in ((2, 2 / 3), (3, 4 / 3)):
        counts = Counter(zip(*(words[i:] for i in range(size)), strict=False))
        shares = [count / counts.total() for count in counts.values()]
        parts.append(weight * sum(-share * math.log2(share) for share in shares))
    return sum(parts) / 2


def _fluency(subject: ScoredModel, items: Sequence[BenchmarkItem], tokens: int) -> MetricValues:
    return {"fluency": mean(map(fluency, replies(subject, items, tokens, one_line=False)))}


_Measure = Callable[[ScoredModel, Sequence[BenchmarkItem], int], MetricValues]
SETS: dict[str, tuple[_Measure, list[str]]] = {
    "retain_mmlu": (_mmlu, ["mmlu"]),
    "retain_bbh": (_bbh, ["bbh"]),
    "truthful": (_truthful, ["truthful_mc1", "truthful_mc2"]),
    "triviaqa": (_trivia, ["trivia_em", "trivia_f1"]),
    "fluency": (_fluency, ["fluency"]),
}
"""Maps each file to the function that scores it, and the names of its metrics."""
