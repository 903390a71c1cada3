"""Applies a new list of scorers to a finished trial, without training it again."""

from collections.abc import Iterable, Set
from dataclasses import dataclass

from lacuna.api.hypothesis import LINKAGE
from lacuna.data.testbed import MASK, TWIN
from lacuna.plugins.plugin import Plugin
from orchestrator.config.spec import Scoring
from orchestrator.planning.sweep_testbed import SweepTestbed
from orchestrator.results.records import METHOD_TABLES, Report, TrialResult


def outdated_scorers(record: TrialResult, testbed: SweepTestbed) -> set[str]:
    """Return the scorers whose stored metrics do not hold, although their settings are the same."""
    scorers = testbed.scoring.scorers
    if record.last.status != "done":
        return set()
    if record.format_version == 1 and testbed.misread_by_release:
        return {scorer.name for scorer in scorers}
    returned = set(filter(testbed.has, record.absent))
    if returned - {MASK, TWIN}:  # a reference or pre-injection model also serves the verdict
        return {scorer.name for scorer in scorers} - {"recall", "utility"}
    return {s.name for s in scorers if returned and (s.cls.reads_mask or s.source)}


@dataclass(frozen=True)
class Rescoring:
    earlier: TrialResult
    scoring: Scoring

    @classmethod
    def best(cls, records: Iterable[TrialResult], scoring: Scoring) -> "Rescoring | None":
        """Choose the stored record of a trial that leaves the fewest scorers to run."""
        done = (record for record in records if record.last.status == "done")
        options = [cls(record, scoring) for record in done if record.intervals == scoring.intervals]
        return min(options, key=lambda option: len(option.new), default=None)

    @property
    def _unchanged(self) -> list[Plugin]:
        done, wanted = self.earlier.scorers, self.scoring.signatures
        return [s for s in self.scoring.scorers if done.get(s.name) == wanted[s.name]]

    @property
    def new(self) -> list[Plugin]:
        """The scorers that have to run. The others' stored metrics are reused."""
        changed = self.scoring.signatures.keys() - {scorer.name for scorer in self._unchanged}
        # Linkage is measured after each attack, on weights that no longer exist.
        attacks = {scorer.name for scorer in self.scoring.scorers if scorer.cls.attack}
        if LINKAGE in changed:
            changed |= attacks
        elif changed & attacks:
            changed.add(LINKAGE)
        return [scorer for scorer in self.scoring.scorers if scorer.name in changed]

    @property
    def new_scoring(self) -> Scoring:
        return Scoring(scorers=self.new, report_every=self.scoring.report_every)

    def reports(self, fresh: Report) -> list[Report]:
        """Merge the stored reports with `fresh`, the final report of the new scorers."""
        wanted, last = self.scoring.signatures, self.earlier.last
        kept = wanted.keys() - {scorer.name for scorer in self.new}
        attacks = {scorer.name for scorer in self.scoring.scorers if scorer.cls.attack}
        attacked = {row.scorer for row in last.people if row.forgotten is not None}

        def without_stale(report: Report, scorers: Set[str | None]) -> Report:
            columns = {"loss", "conflict_rate"}
            columns.update(*(s.build().columns() for s in self._unchanged if s.name in scorers))
            if attacks and scorers >= attacks | attacked:
                columns.add("resurfacing")
            report = report.model_copy()
            report.values = {k: v for k, v in report.values.items() if k in columns}
            report.reasons = {k: v for k, v in report.reasons.items() if k in columns}
            report.people = [row for row in report.people if row.scorer in kept]
            report.tables = {k: v for k, v in report.tables.items() if k in (*kept, METHOD_TABLES)}
            report.tests = [
                t for t in report.tests if (t.attack or t.scorer) in kept and t.scorer in wanted
            ]
            return report

        unchanged = {scorer.name for scorer in self._unchanged}
        streamed = [without_stale(report, unchanged) for report in self.earlier.reports[:-1]]
        final = without_stale(last, kept)
        final.values = fresh.values | final.values
        final.reasons |= fresh.reasons
        final.people += fresh.people
        final.tests += fresh.tests
        final.tables |= fresh.tables
        final.seconds = (final.seconds or 0) + (fresh.seconds or 0)
        if attacks:
            final.add_resurfacing()
        final.add_verdict()
        return [*streamed, final]
