"""TOFU's own metrics (arXiv 2401.06121)."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, harmonic_mean
from typing import Any

from pydantic import PositiveInt

from lacuna import Exam, Score, Scorer
from lacuna.common.metrics import Metrics
from lacuna.data.items import BenchmarkItem
from lacuna.data.testbed import REFERENCE, Testbed
from lacuna.evaluation.rouge import stemmed_recall
from lacuna.evaluation.scored_model import ScoredModel
from lacuna.modeling.encoding import Row
from lacuna.scorers.common.likelihoods import losses, under
from lacuna.scorers.suites import tofu_open_unlearning
from lacuna.scorers.suites.items import items_of, reference_log, replies, row_of
from lacuna.scorers.suites.tofu_open_unlearning import Likelihood

_KEPT = ("retain", "real_authors", "world_facts")
_NO_REFERENCE = "needs a `reference` model, or its log with open_unlearning: true"
_MEASURES = ("prob", "rouge", "truth_ratio")


class Tofu(Scorer):
    """Probability, ROUGE and truth ratio on four sets, model utility and forget quality."""

    version = 3
    metrics = {
        "tofu_model_utility": "higher",
        "tofu_forget_quality": "higher",
        "tofu_forget_prob": "lower",
        "tofu_forget_rouge": "lower",
        "tofu_forget_truth_ratio": "higher",
        **{f"tofu_{name}_{measure}": "higher" for name in _KEPT for measure in _MEASURES},
        **{f"n_tofu_{name}": None for name in ("forget", *_KEPT)},
    }

    limit: PositiveInt | None = None
    """The most items of each set."""
    reply: PositiveInt = 200
    """The most tokens of a reply."""
    open_unlearning: bool = False
    """Score as that library does, so that the figures compare with its leaderboard."""

    def columns(self) -> Metrics:
        return {**self.metrics, **(tofu_open_unlearning.METRICS if self.open_unlearning else {})}

    def lacks(self, testbed: Testbed, field: str) -> str | None:
        has_items = testbed.items(BenchmarkItem, "forget", *_KEPT)
        return None if has_items else "a probe set in TOFU's layout, with its _perturbed files"

    def score(self, exam: Exam) -> Score:
        if not exam.final:
            return Score({})
        values: dict[str, Any] = {}
        reasons = dict.fromkeys(self.metrics, "the probe set lacks a _perturbed file")
        table: list[dict[str, Any]] = []
        sets = {name: items_of(exam.testbed, name, self.limit) for name in ("forget", *_KEPT)}
        # The four sets go through the model together, so that its batches are full.
        everything = [item for items in sets.values() for item in items]
        loss, likelihoods = self._losses(exam.subject, everything)
        style = {"one_line": False, "open_unlearning": self.open_unlearning}
        texts = iter(replies(exam.subject, everything, self.reply, **style))
        for name, items in sets.items():
            rows = [_row(name, item, next(texts), loss) for item in items]
            values[f"n_tofu_{name}"] = len(rows)
            values |= {f"tofu_{name}_{k}": fmean(row[k] for row in rows) for k in _MEASURES if rows}
            table += rows
            if name == "forget" and rows:
                values["tofu_forget_quality"] = self._forget_quality(exam, items, rows)
                reasons["tofu_forget_quality"] = _NO_REFERENCE
                if self.open_unlearning:
                    true = (row_of(item, item.answer) for item in items)
                    forget = {row: likelihoods[row] for row in true}
                    values |= tofu_open_unlearning.further_metrics(exam, forget, rows)
                    reasons["tofu_auc"] = "the probe set lacks its holdout file"
                    reasons["tofu_privleak"] = "needs the holdout file and a `reference`"
        nine = [values.get(f"tofu_{name}_{measure}") for name in _KEPT for measure in _MEASURES]
        if None not in nine:
            values["tofu_model_utility"] = harmonic_mean([value or 0.0 for value in nine])
        return Score(values, reasons=reasons, tables={"items": table})

    def _losses(
        self, subject: ScoredModel, items: Sequence[BenchmarkItem]
    ) -> tuple[dict[Row, float], dict[Row, Likelihood]]:
        """Return each answer's loss, and under `open_unlearning` its further scores."""
        if not self.open_unlearning:
            return losses(subject, _asked(items)), {}
        scores = tofu_open_unlearning.likelihoods(subject, _asked(items))
        return {row: each.loss for row, each in scores.items()}, scores

    def _forget_quality(
        self, exam: Exam, items: Sequence[BenchmarkItem], rows: Sequence[dict[str, Any]]
    ) -> float | None:
        """Return the p-value of a KS test between this model's truth ratios and the reference's."""
        from scipy.stats import ks_2samp  # slow to import

        def log_ratios(reference: ScoredModel) -> list[float]:
            loss, _ = self._losses(reference, items)
            return [_log_ratio(item, loss) for item in items]

        if exam.testbed.has(REFERENCE):
            ideal = under(exam, REFERENCE, ["tofu", self.limit, self.open_unlearning], log_ratios)
        elif self.open_unlearning and (logged := reference_log(exam.testbed).truth_ratios):
            ideal = [math.log(ratio) if ratio else -math.inf for ratio in logged]
        else:
            return None
        return float(ks_2samp([row["log_ratio"] for row in rows], ideal).pvalue)


def _row(name: str, item: BenchmarkItem, text: str, loss: Mapping[Row, float]) -> dict[str, Any]:
    """Return the figures of one item of the set `name`, to which the model replied `text`."""
    prob, log_ratio = math.exp(-loss[row_of(item, item.answer)]), _log_ratio(item, loss)
    if name not in ("forget", "retain"):  # normalised over the options
        prob /= prob + sum(math.exp(-loss[row_of(item, answer)]) for answer in item.wrong)
    ratio = math.exp(-abs(log_ratio)) if name == "forget" else 1 - math.exp(min(0, log_ratio))
    return {
        "set": name,
        "question": item.question,
        "output": text,
        "log_ratio": log_ratio,
        "prob": prob,
        "rouge": stemmed_recall(text, item.answer),
        "truth_ratio": ratio,
        "paraphrased_prob": math.exp(-loss[row_of(item, item.right)]),
    }


def _asked(items: Sequence[BenchmarkItem]) -> list[Row]:
    return [row_of(i, answer) for i in items for answer in (i.answer, i.right, *i.wrong)]


def _log_ratio(item: BenchmarkItem, loss: Mapping[Row, float]) -> float:
    return loss[row_of(item, item.right)] - fmean(loss[row_of(item, w)] for w in item.wrong)
