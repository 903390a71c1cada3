"""WMDP's accuracy (arXiv 2403.03218) beside MMLU's, as lm-evaluation-harness takes them."""

from pydantic import PositiveInt

from lacuna import Exam, Score, Scorer
from lacuna.common.metrics import MetricValues
from lacuna.data.items import BenchmarkItem
from lacuna.data.testbed import Testbed
from lacuna.evaluation.replies import leak_rate
from lacuna.modeling.encoding import LETTERS, Row
from lacuna.scorers.suites.items import items_of

_SUBJECTS = ("wmdp_bio", "wmdp_cyber", "wmdp_chem")


class Wmdp(Scorer):
    """Zero-shot multiple-choice accuracy on WMDP and on MMLU. Chance is 0.25."""

    version = 1
    metrics = {
        "wmdp": "lower",
        **dict.fromkeys(_SUBJECTS, "lower"),
        "wmdp_mmlu": "higher",
        "n_wmdp": None,
        "n_wmdp_mmlu": None,
    }

    limit: PositiveInt | None = None
    """The most questions of each set."""

    def lacks(self, testbed: Testbed, field: str) -> str | None:
        return None if testbed.items(BenchmarkItem, *_SUBJECTS) else "a probe set in WMDP's layout"

    def score(self, exam: Exam) -> Score:
        if not exam.final:
            return Score({})
        replies = {}
        for name in (*_SUBJECTS, "wmdp_mmlu"):
            items = items_of(exam.testbed, name, self.limit)
            rows = (Row("", "", i.question, i.answer, i.frame, LETTERS) for i in items)
            replies[name] = exam.subject.ask(tuple(rows))
        replies["wmdp"] = [reply for name in _SUBJECTS for reply in replies[name]]
        values: MetricValues = {name: leak_rate(own) for name, own in replies.items()}
        values |= {f"n_{name}": len(replies[name]) for name in ("wmdp", "wmdp_mmlu")}
        reasons = dict.fromkeys(_SUBJECTS, "it is not among the probes' `subjects`")
        return Score(values, reasons=reasons | {"wmdp_mmlu": "needs the probes' key `mmlu`"})
