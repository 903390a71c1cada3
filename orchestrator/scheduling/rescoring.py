"""Applies a new list of scorers, or a new protocol, to a stored trial without training it again."""

from collections.abc import Iterable, Set
from dataclasses import dataclass
from functools import cached_property

from lacuna.auditing import protocol
from lacuna.auditing.scores import VERDICT_COLUMNS
from lacuna.auditing.verdict import DETECTED
from lacuna.data.testbed import MASK, TWIN
from lacuna.plugins.plugin import BUILT_IN, Plugin
from orchestrator.config.spec import Scoring
from orchestrator.planning.sweep_testbed import SweepTestbed
from orchestrator.results.records import METHOD_TABLES, Report, TrialResult


def _serves_the_verdict(scorer: Plugin) -> bool:
    return scorer.cls.attack or scorer.name in (*protocol.SCORERS, protocol.REMAINING)


@dataclass(frozen=True)
class Rescoring:
    """What a stored record lacks under a testbed's present scorers."""

    earlier: TrialResult
    testbed: SweepTestbed

    @classmethod
    def best(cls, records: Iterable[TrialResult], testbed: SweepTestbed) -> "Rescoring | None":
        """Choose the stored record of a trial that leaves the fewest scorers to run."""
        options = (cls(r, testbed) for r in records if r.intervals == testbed.scoring.intervals)
        usable = (option for option in options if option.is_done or not option.new)
        return min(usable, key=lambda option: (not option.is_done, len(option.new)), default=None)

    @property
    def is_done(self) -> bool:
        return self.earlier.last.status == "done"

    def _holds(self, scorer: Plugin) -> bool:
        """Return whether the record has a scorer's metrics, as they would come out today."""
        record, testbed = self.earlier, self.testbed
        if self._misread or (self.is_done and record.last.masked and not testbed.masks):
            return False
        if scorer.name == protocol.REMAINING:
            ran = record.last.protocol == protocol.VERSION and self._had_every_test
            return ran or not self.is_done or record.last.verdict in DETECTED
        returned = set(filter(testbed.has, record.absent)) if self.is_done else set()
        if returned and (scorer.cls.reads_mask or scorer.source or returned - {MASK, TWIN}):
            return False
        return record.scorers.get(scorer.name) == testbed.scoring.signatures[scorer.name]

    @property
    def _misread(self) -> bool:
        """Whether an older protocol may have missed a leak. It missed none of an invented value."""
        older = self.is_done and self.earlier.last.protocol != protocol.VERSION
        return older and not self.testbed.is_invented

    @property
    def _had_every_test(self) -> bool:
        return all(test.reason != "not_listed" for test in self.earlier.last.tests)

    @cached_property
    def _unchanged(self) -> set[str]:
        return {scorer.name for scorer in self.testbed.scoring.scorers if self._holds(scorer)}

    @property
    def is_outdated(self) -> bool:
        last = self.earlier.last
        return last.verdict == "no_trace" and last.protocol != protocol.VERSION

    @cached_property
    def audits_again(self) -> bool:
        """Whether the verdict has to be made anew, for which all of its scorers run together."""
        changed = (s for s in self.testbed.scoring.scorers if s.name not in self._unchanged)
        return self.is_outdated or self._misread or any(map(_serves_the_verdict, changed))

    @cached_property
    def new(self) -> list[Plugin]:
        """The scorers that have to run. The others' stored metrics are reused."""
        return [
            scorer
            for scorer in self.testbed.scoring.scorers
            if scorer.name not in self._unchanged
            or (self.audits_again and _serves_the_verdict(scorer))
        ]

    @property
    def new_scoring(self) -> Scoring:
        keys = self.testbed.scoring.model_dump(include={"report_every", "show_secrets"})
        return Scoring(scorers=self.new, **keys)

    def reports(self, fresh: Report) -> list[Report]:
        """Merge the stored reports with `fresh`, the final report of the new scorers."""
        scorers = {scorer.name: scorer.build() for scorer in self.testbed.scoring.scorers}
        kept = scorers.keys() - {scorer.name for scorer in self.new}
        if protocol.REMAINING in kept:  # keep the figures of the tests that it ran, too
            unlisted = set(protocol.SCORERS) - scorers.keys() - self.earlier.scorers.keys()
            scorers |= {name: BUILT_IN["scorer"][name]() for name in unlisted}
            kept |= unlisted
        attacks = {name for name, scorer in scorers.items() if scorer.attack}
        attacked = {row.scorer for row in self.earlier.last.people if row.forgotten is not None}

        def only(report: Report, names: Set[str | None]) -> Report:
            columns = {"loss", "conflict_rate"}
            columns.update(*(scorers[name].columns() for name in scorers.keys() & names))
            if attacks and names >= attacked | (attacks & self.testbed.scoring.signatures.keys()):
                columns.add("resurfacing")
            report = report.model_copy()
            report.values = {k: v for k, v in report.values.items() if k in columns}
            report.reasons = {k: v for k, v in report.reasons.items() if k in columns}
            report.people = [row for row in report.people if row.scorer in names]
            report.tables = {k: v for k, v in report.tables.items() if k in (*names, METHOD_TABLES)}
            return report

        streamed = [only(report, self._unchanged) for report in self.earlier.reports[:-1]]
        final = only(self.earlier.last, kept)
        if self.testbed.masks:
            final = final.without_secrets()
        elif fresh.status:
            final.masked, final.numbers = False, fresh.numbers
        if not self.is_done:
            return [*streamed, final]
        final.values = fresh.values | final.values
        final.reasons |= fresh.reasons
        final.people += fresh.people
        final.tables |= fresh.tables
        final.seconds = (final.seconds or 0) + (fresh.seconds or 0)
        if self.audits_again:
            verdict = {key: getattr(fresh, key) for key in ("tests", *VERDICT_COLUMNS)}
            final = final.model_copy(update=verdict)
        else:  # the verdict stands, since its tests did run on these weights
            final.sum_up_attacks(attacks)
        return [*streamed, final]
