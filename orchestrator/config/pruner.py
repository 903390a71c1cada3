"""Early stopping. A trial compares itself with results that were fixed before it began."""

from collections.abc import Mapping, Sequence

from lacuna.common.files import hash_json
from lacuna.common.metrics import Direction, gain
from lacuna.common.settings import Settings
from orchestrator.config.search import EarlyStop
from orchestrator.results.records import Report

_Objectives = list[float]
"""The values of the objectives, signed so that higher is better."""
_DIRECTIONS: dict[int, Direction] = {1: "higher", -1: "lower", 0: "chance"}


class Pruner(Settings):
    rule: EarlyStop
    signs: dict[str, int]
    """For each objective, 1 where higher is better, -1 where lower is, and 0 where chance is."""
    rivals: dict[int, list[_Objectives]] = {}
    """The non-dominated objectives of the earlier feasible trials, by step."""

    @property
    def signature(self) -> str:
        return hash_json([self.rule.model_dump(), self.signs])[:16]

    def _point(self, values: Mapping[str, float | None]) -> _Objectives | None:
        point = [
            gain(_DIRECTIONS[sign], v)
            for k, sign in self.signs.items()
            if (v := values.get(k)) is not None
        ]
        return point if len(point) == len(self.signs) else None

    def with_rival(self, reports: Sequence[Report]) -> "Pruner":
        rivals = dict(self.rivals)
        for report in reports:
            if report.step and (new := self._point(report.values)):
                known = rivals.get(report.step, [])
                if not any(_leads(rival, new, 0) for rival in known):
                    rivals[report.step] = [new, *(k for k in known if not _leads(new, k, 0))]
        return self.model_copy(update={"rivals": rivals})

    def reason_to_prune(self, reports: Sequence[Report]) -> str | None:
        """Return why a trial with these reports should stop now, or None."""
        rule = self.rule
        latest = [report for report in reports if report.step][-rule.patience :]
        if len(latest) < rule.patience:
            return None
        utilities = [report.values.get("utility") for report in latest]
        if all(value is not None and value < rule.collapse for value in utilities):
            return f"collapsed by step {latest[-1].step}: utility is {utilities[-1]:.3f}"
        if all(map(self._dominated, latest)):
            lead = f"{rule.margin:g} or more in {' and '.join(self.signs)}"
            return f"dominated at step {latest[-1].step}: an earlier trial led by {lead}"
        return None

    def _dominated(self, report: Report) -> bool:
        point, rivals = self._point(report.values), self.rivals.get(report.step or 0, [])
        return point is not None and any(_leads(rival, point, self.rule.margin) for rival in rivals)


def _leads(one: _Objectives, other: _Objectives, margin: float) -> bool:
    return all(a - b >= margin for a, b in zip(one, other, strict=True))
