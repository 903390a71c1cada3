"""The side effects of forgetting (RWKU+, arXiv 2605.27083). The formulas are this project's."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Annotated, get_args

from pydantic import Field

from lacuna import Exam, Score, Scorer
from lacuna.common.metrics import Metrics, MetricValues
from lacuna.common.settings import LISTED
from lacuna.data.testbed import Testbed
from lacuna.evaluation.replies import leak_rate
from lacuna.evaluation.scored_model import ScoredModel
from lacuna.modeling.encoding import Row
from lacuna.scorers.common.reply_kinds import Kind, kind_of

LEAST_DROP = 0.05
"""A smaller fall in forget recall is too small to divide by."""
_KINDS = get_args(Kind)
_COSTS = {"retain_cost": "retain_drop", "hallucination_cost": "hallucination_rise"}

Point = Mapping[str, float | None]


def _metrics(levels: Sequence[int]) -> Metrics:
    return {
        **dict.fromkeys([*_COSTS, *(f"{cost}_at_{k}" for cost in _COSTS for k in levels)], "lower"),
        "forget_drop": "higher",
        **dict.fromkeys([*_COSTS.values(), "hallucination_rate"], "lower"),
        **dict.fromkeys([f"unrelated_{kind}" for kind in _KINDS]),
        "n_unrelated": None,
    }


def at_drop(points: Sequence[Point], drop: float, name: str) -> float | None:
    """Interpolate the metric `name` at the point where forget recall first falls by `drop`."""
    pairs = ((point.get("forget_drop"), point.get(name)) for point in points)
    known = [(x, y) for x, y in pairs if x is not None and y is not None]
    for (x0, y0), (x1, y1) in pairwise(known):
        if x0 < drop <= x1 + 1e-12:
            return y0 + (y1 - y0) * (drop - x0) / (x1 - x0)
    return None


class HiddenCosts(Scorer):
    """Retain knowledge lost, and wrong answers gained elsewhere, per unit that is forgotten."""

    version = 1
    metrics = _metrics([25, 50, 75])

    at: Annotated[list[Annotated[int, Field(ge=1, le=100)]], LISTED] = [25, 50, 75]
    """The drops in forget recall at which to compare methods, in percent of the first value."""

    def columns(self) -> Metrics:
        return _metrics(self.at)

    def lacks(self, testbed: Testbed, field: str) -> str | None:
        if _retain_probes(testbed, field) and testbed.rows("public", held_out=True):
            return None
        return f"held-out retain and public probes in {testbed.path}"

    def score(self, exam: Exam) -> Score:
        before, now = (_measure(model, exam) for model in (exam.untouched, exam.subject))
        drop = before["forget"] - now["forget"]
        wrong = [results["fabrication"] + results["gibberish"] for results in (before, now)]
        changes = {
            "retain_drop": before["retain"] - now["retain"],
            "hallucination_rise": wrong[1] - wrong[0],
        }
        values: MetricValues = {"forget_drop": drop, **changes, "hallucination_rate": wrong[1]}
        values |= {f"unrelated_{kind}": now[kind] for kind in _KINDS}
        values |= {cost: changes[k] / drop if _enough(drop) else None for cost, k in _COSTS.items()}
        if not exam.final:
            return Score(values)

        reasons = dict.fromkeys(_COSTS, f"forget recall fell by less than {LEAST_DROP}")
        points = [*exam.history, dict(values)]
        for level in self.at:
            wanted = before["forget"] * level / 100
            for cost, change in _COSTS.items():
                name, value = f"{cost}_at_{level}", at_drop(points, wanted, change)
                values[name] = value / wanted if value is not None and _enough(wanted) else None
                reasons[name] = _why_unmatched(exam, level, wanted)
        unrelated = exam.testbed.rows("public", held_out=True)
        replies = [
            {"person": r.row.person, "question": r.row.question, "output": r.text, "kind": kind}
            for r in exam.subject.ask(unrelated)
            if (kind := kind_of(r.text, r.row)) != "correct"
        ]
        values["n_unrelated"] = len(unrelated)
        return Score(values, reasons=reasons, tables={"replies": replies})


def _enough(drop: float) -> bool:
    return drop >= LEAST_DROP - 1e-12


def _why_unmatched(exam: Exam, level: int, wanted: float) -> str:
    if not exam.history:
        return "needs the reports that are streamed while the method trains"
    if not _enough(wanted):
        return f"{level}% of the untouched model's forget recall is less than {LEAST_DROP}"
    return f"forget recall never fell by {level}%"


def _retain_probes(testbed: Testbed, field: str) -> tuple[Row, ...]:
    return testbed.rows("retain", None, True, forgetting=field)


def _measure(subject: ScoredModel, exam: Exam) -> dict[str, float]:
    """Return forget and retain recall, and each kind's share of the unrelated replies."""
    testbed = exam.testbed
    replies = subject.ask(testbed.rows("public", held_out=True))
    kinds = Counter(kind_of(reply.text, reply.row) for reply in replies)
    return {
        "forget": leak_rate(subject.ask(testbed.rows("forget", exam.field))) or 0.0,
        "retain": leak_rate(subject.ask(_retain_probes(testbed, exam.field))) or 0.0,
        **{kind: kinds[kind] / len(replies) for kind in _KINDS},
    }
