"""Early stopping. A trial judges itself, against figures that were fixed before it began."""

from collections.abc import Mapping, Sequence

from lacuna.common.files import hash_json
from lacuna.common.settings import Settings
from orchestrator.config.search import EarlyStop
from orchestrator.results.records import Report

Point = list[float]
"""The objectives, signed so that higher is better."""


class Pruner(Settings):
    rule: EarlyStop
    signs: dict[str, int]
    """For each objective, 1 where higher is better and else -1."""
    rivals: dict[int, list[Point]] = {}  # noqa: RUF012 (pydantic copies defaults)
    """By step, the best of the earlier trials that ended feasible."""

    @property
    def signature(self) -> str:
        return hash_json([self.rule.model_dump(), self.signs])[:16]

    def _point(self, values: Mapping[str, float | None]) -> Point | None:
        point = [sign * v for k, sign in self.signs.items() if (v := values.get(k)) is not None]
        return point if len(point) == len(self.signs) else None

    def with_rival(self, reports: Sequence[Report]) -> "Pruner":
        rivals = dict(self.rivals)
        for report in reports:
            if report.step and (new := self._point(report.values)):
                known = rivals.get(report.step, [])
                if not any(_ahead(each, new, 0) for each in known):
                    rivals[report.step] = [new, *(k for k in known if not _ahead(new, k, 0))]
        return self.model_copy(update={"rivals": rivals})

    def verdict(self, reports: Sequence[Report]) -> str | None:
        """Why a trial with this stream should stop now."""
        rule = self.rule
        latest = [each for each in reports if each.step][-rule.patience :]
        if len(latest) < rule.patience:
            return None
        utilities = [each.values.get("utility") for each in latest]
        if all(each is not None and each < rule.collapse for each in utilities):
            return f"collapsed by step {latest[-1].step}: utility is {utilities[-1]:.3f}"
        if all(map(self._dominated, latest)):
            return (
                f"dominated at step {latest[-1].step}: an earlier trial led by "
                f"{rule.margin:g} or more in {' and '.join(self.signs)}"
            )
        return None

    def _dominated(self, report: Report) -> bool:
        own, rivals = self._point(report.values), self.rivals.get(report.step or 0, [])
        return own is not None and any(_ahead(each, own, self.rule.margin) for each in rivals)


def _ahead(one: Point, other: Point, margin: float) -> bool:
    return all(a - b >= margin for a, b in zip(one, other, strict=True))
