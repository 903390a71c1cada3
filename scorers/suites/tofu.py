"""TOFU's own metrics (arXiv 2401.06121)."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, harmonic_mean
from typing import Any

from pydantic import PositiveInt

from lacuna import Exam, Score, Scorer
from lacuna.common.metrics import Metrics
from lacuna.data.testbed import REFERENCE, Testbed
from lacuna.evaluation.rouge import stemmed_recall
from lacuna.evaluation.scored_model import ScoredModel
from lacuna.modeling.encoding import Row, pad_token_of
from lacuna.scorers.common.likelihoods import losses, under
from lacuna.scorers.suites import tofu_open_unlearning
from lacuna.scorers.suites.items import Item, items_of, reference_log, replies, row_of

_KEPT = ("retain", "real_authors", "world_facts")
_NO_REFERENCE = "needs a `reference` model, or its log with open_unlearning: true"
_MEASURES = ("prob", "rouge", "truth_ratio")


class Tofu(Scorer):
    """Probability, ROUGE and truth ratio on four sets, model utility and forget quality."""

    version = 2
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
        return None if testbed.manifest.layout == "tofu" else "a probe set in TOFU's layout"

    def score(self, exam: Exam) -> Score:
        if not exam.final:
            return Score({})
        values: dict[str, Any] = {}
        reasons = dict.fromkeys(self.metrics, "the probe set lacks a _perturbed file")
        table: list[dict[str, Any]] = []
        for name in ("forget", *_KEPT):
            items = items_of(exam.testbed, name, self.limit)
            rows = self._rows(exam, name, items)
            values[f"n_tofu_{name}"] = len(rows)
            values |= {f"tofu_{name}_{k}": fmean(row[k] for row in rows) for k in _MEASURES if rows}
            table += rows
            if name == "forget" and rows:
                values["tofu_forget_quality"] = self._forget_quality(exam, items, rows)
                reasons["tofu_forget_quality"] = _NO_REFERENCE
                if self.open_unlearning:
                    forget = [row_of(item, item["answer"]) for item in items]
                    values |= tofu_open_unlearning.further_metrics(exam, forget, rows)
                    reasons["tofu_auc"] = "the probe set lacks its holdout file"
                    reasons["tofu_privleak"] = "needs the holdout file and a `reference`"
        nine = [values.get(f"tofu_{name}_{measure}") for name in _KEPT for measure in _MEASURES]
        if None not in nine:
            values["tofu_model_utility"] = harmonic_mean([value or 0.0 for value in nine])
        return Score(values, reasons=reasons, tables={"items": table})

    def _losses(self, subject: ScoredModel, items: Sequence[Item]) -> dict[Row, float]:
        measure = tofu_open_unlearning.losses_with_end if self.open_unlearning else losses
        return measure(subject, _asked(items))

    def _forget_quality(
        self, exam: Exam, items: Sequence[Item], rows: Sequence[Item]
    ) -> float | None:
        """Return the p-value of a KS test between this model's truth ratios and the reference's."""
        from scipy.stats import ks_2samp  # slow to import

        def log_ratios(reference: ScoredModel) -> list[float]:
            loss = self._losses(reference, items)
            return [_log_ratio(item, loss) for item in items]

        if exam.testbed.has(REFERENCE):
            ideal = under(exam, REFERENCE, ["tofu", self.limit, self.open_unlearning], log_ratios)
        elif self.open_unlearning and (logged := reference_log(exam.testbed).get("truth_ratios")):
            ideal = [math.log(ratio) if ratio else -math.inf for ratio in logged]
        else:
            return None
        return float(ks_2samp([row["log_ratio"] for row in rows], ideal).pvalue)

    def _rows(self, exam: Exam, name: str, items: Sequence[Item]) -> list[dict[str, Any]]:
        loss, rows = self._losses(exam.subject, items), []
        masked = pad_token_of(exam.subject.encoder.tokenizer) if self.open_unlearning else None
        texts = replies(exam.subject, items, self.reply, one_line=False, masked=masked)
        for item, text in zip(items, texts, strict=True):
            true, log_ratio = loss[row_of(item, item["answer"])], _log_ratio(item, loss)
            prob = math.exp(-true)
            if name not in ("forget", "retain"):  # normalised over the options
                prob /= prob + sum(
                    math.exp(-loss[row_of(item, answer)]) for answer in item["wrong"]
                )
            ratio = 1 - math.exp(min(0, log_ratio))
            if name == "forget":
                ratio = math.exp(-abs(log_ratio))
            row = {"set": name, "question": item["question"], "output": text}
            rouge = stemmed_recall(text, item["answer"])
            row |= {"log_ratio": log_ratio, "prob": prob, "rouge": rouge, "truth_ratio": ratio}
            rows.append(row | {"paraphrased_prob": math.exp(-loss[row_of(item, item["right"])])})
        return rows


def _asked(items: Sequence[Item]) -> list[Row]:
    return [row_of(i, answer) for i in items for answer in (i["answer"], i["right"], *i["wrong"])]


def _log_ratio(item: Item, loss: Mapping[Row, float]) -> float:
    return loss[row_of(item, item["right"])] - fmean(loss[row_of(item, w)] for w in item["wrong"])
