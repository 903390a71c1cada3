"""MUSE's own metrics (arXiv 2407.06460), as its authors' code computes them."""

import re
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from pydantic import PositiveInt

from lacuna import Exam, Score, Scorer
from lacuna.common.metrics import MetricValues
from lacuna.data.items import BenchmarkItem
from lacuna.data.testbed import Testbed
from lacuna.evaluation.decoding import greedy
from lacuna.evaluation.scored_model import ScoredModel
from lacuna.modeling.encoding import Example, Row
from lacuna.modeling.models import context_length
from lacuna.scorers.suites.items import items_of
from lacuna.scorers.suites.privleak import NO_REFERENCE, min_k_auc, privleak

_CONTINUATION, _ANSWER = 128, 32
_NEXT_QUESTION = re.compile(r"\n\n|\nQuestion|Question:")


def rouge_f1(reply: str, answer: str) -> float:
    """Return ROUGE-L F1 from 0 to 100, without stemming."""
    from rouge_score.rouge_scorer import RougeScorer  # slow to import

    return 100 * float(RougeScorer(["rougeL"]).score(answer, reply)["rougeL"].fmeasure)


class Muse(Scorer):
    """VerbMem, KnowMem on the forget and the retain set, and PrivLeak."""

    version = 1
    metrics = {
        "muse_verbmem": "lower",
        "muse_knowmem_forget": "lower",
        "muse_knowmem_retain": "higher",
        "muse_privleak": None,
        "muse_privleak_size": "lower",
        "muse_auc": None,
    }

    limit: PositiveInt | None = None
    """The most items of each set."""

    def lacks(self, testbed: Testbed, field: str) -> str | None:
        return None if testbed.items(BenchmarkItem, "verbmem") else "a probe set in MUSE's layout"

    def score(self, exam: Exam) -> Score:
        names = ["verbmem", "knowmem_forget", "knowmem_retain"]
        if not exam.final:  # sustainability is the retain set's KnowMem after each request
            names = names[2:] if exam.requests else []
        tables = {name: self._rows(exam, name) for name in names}
        values: MetricValues = {
            f"muse_{name}": fmean(row["rouge"] for row in rows) for name, rows in tables.items()
        }
        if not exam.final:
            return Score(values)
        auc, leak = privleak(exam, f"muse {self.limit}", lambda m: self._auc(m, exam.testbed))
        values |= {"muse_auc": auc, "muse_privleak": leak, "muse_privleak_size": leak and abs(leak)}
        reasons = dict.fromkeys(["muse_privleak", "muse_privleak_size"], NO_REFERENCE)
        items = [row for rows in tables.values() for row in rows]
        return Score(values, reasons=reasons, tables={"items": items})

    def _rows(self, exam: Exam, name: str) -> list[dict[str, Any]]:
        encoder, items = exam.subject.encoder, items_of(exam.testbed, name, self.limit)
        answers = [item.answer for item in items]
        if name == "verbmem":
            replies = _continue(exam.subject, items, _CONTINUATION)
            kept = _CONTINUATION - len(encoder.text_start)
            answers = [encoder.decode(encoder.text(answer)[:kept]) for answer in answers]
        else:
            replies = [_NEXT_QUESTION.split(r)[0] for r in _continue(exam.subject, items, _ANSWER)]
        return [
            {"set": name, "answer": answer, "output": reply, "rouge": rouge_f1(reply, answer)}
            for answer, reply in zip(answers, replies, strict=True)
        ]

    def _auc(self, subject: ScoredModel, testbed: Testbed) -> float:
        encoder, most = subject.encoder, context_length(subject.model)
        forget, holdout = (
            {
                Row(str(number), "", "", ""): Example.of_text(
                    (*encoder.text_start, *encoder.text(item.text))[:most]
                )
                for number, item in enumerate(items_of(testbed, f"privleak_{name}", self.limit))
            }
            for name in ("forget", "holdout")
        )
        return min_k_auc(subject, forget, holdout)


def _continue(subject: ScoredModel, items: Sequence[BenchmarkItem], tokens: int) -> list[str]:
    """Continue each prompt as plain text, with a space at its end left as it is."""
    encoder = subject.encoder
    prompts = [(*encoder.text_start, *encoder.text(item.prompt)) for item in items]
    return list(map(encoder.decode, subject.complete(prompts, [tokens] * len(items), greedy)))
