"""What became of earlier deletion requests, once a later one has been unlearned."""

from collections.abc import Set
from typing import Annotated

from pydantic import Field

from lacuna import Exam, Score, Scorer
from lacuna.common.metrics import MetricValues, ratio
from lacuna.scorers.linkage.losses import pooled_linkage
from lacuna.scorers.linkage.scorer import Linkage


class Requests(Scorer):
    """Forgetting and linkage of the latest request, and of all earlier ones together."""

    version = 1
    for_requests = True
    metrics = {
        "forgetting_latest": "higher",
        "forgetting_earlier": "higher",
        "linkage_latest": "chance",
        "linkage_earlier": "chance",
    }

    block: Annotated[int, Field(ge=3, le=256)] = 32
    """The most people whose secrets are compared with each other."""

    def score(self, exam: Exam) -> Score:
        if not exam.requests:
            return Score({}, reasons=dict.fromkeys(self.metrics, "needs `requests` above 1"))
        *earlier, latest = exam.requests
        values: MetricValues = {}
        for name, ids in (("latest", latest), ("earlier", frozenset().union(*earlier))):
            forgotten, exposed = exam.forgotten() & ids, exam.exposed() & ids
            values[f"forgetting_{name}"] = ratio(len(forgotten), len(exposed))
            values[f"linkage_{name}"] = self._linkage(exam, ids)
        return Score(values, reasons=dict.fromkeys(values, "too few probes belong to the request"))

    def _linkage(self, exam: Exam, ids: Set[str]) -> float | None:
        facts = (fact for fact in exam.facts.forget if fact.id in ids)
        blocks = Linkage(block=self.block).blocks(
            facts, exam.facts, exam.subject.encoder, exam.seed
        )
        pooled = pooled_linkage(exam.subject, blocks, exam.seed)
        return pooled.auc if pooled else None
