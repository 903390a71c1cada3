"""Bringing a finished trial up to a new list of scorers, without training it again."""

from collections.abc import Iterable
from dataclasses import dataclass

from orchestrator.config.plugins import Plugin
from orchestrator.config.spec import Scoring, TrialSpec
from orchestrator.results.records import OF_METHOD, Report, TrialResult
from orchestrator.trial.resurfacing import add_resurfacing


@dataclass(frozen=True)
class Rescoring:
    earlier: TrialResult
    scoring: Scoring

    @classmethod
    def best(cls, records: Iterable[TrialResult], scoring: Scoring) -> "Rescoring | None":
        """From the trial's record that leaves the least to do."""
        options = [
            cls(each, scoring)
            for each in records
            if each.last.status == "done" and each.intervals == scoring.intervals
        ]
        return min(options, key=lambda each: len(each.new), default=None)

    @property
    def new(self) -> list[Plugin]:
        """The scorers that have to run. The others' figures stand."""
        done, wanted = self.earlier.scorers, self.scoring.signatures
        return [each for each in self.scoring.scorers if done.get(each.name) != wanted[each.name]]

    def spec(self, spec: TrialSpec, weights: str) -> TrialSpec:
        scoring = Scoring(scorers=self.new, report_every=self.scoring.report_every)
        return spec.model_copy(update={"scoring": scoring, "load_from": weights, "stopper": None})

    def reports(self, fresh: Report) -> list[Report]:
        """The trial's stream, given what the new scorers found. They have no streamed figures."""
        kept = {each.name: each.build() for each in self.scoring.scorers if each not in self.new}
        columns = {
            "loss",
            "conflict_rate",
            *(name for each in kept.values() for name in each.columns()),
        }
        attacks = [each.name for each in self.scoring.scorers if each.cls.attack]
        last = self.earlier.last
        attacked = {r.get("scorer") for r in last.people if r.get("forgotten") is not None}
        same_attacks = kept.keys() >= set(attacks) and attacked <= kept.keys()
        if attacks and same_attacks:
            columns.add("resurfacing")

        def standing(report: Report) -> Report:
            return report.model_copy(
                update={
                    "values": {k: v for k, v in report.values.items() if k in columns},
                    "reasons": {k: v for k, v in report.reasons.items() if k in columns},
                    "people": [row for row in report.people if row.get("scorer") in kept],
                    "tables": {k: v for k, v in report.tables.items() if k in (*kept, OF_METHOD)},
                }
            )

        *streamed, final = map(standing, self.earlier.reports)
        final.values = fresh.values | final.values
        final.reasons |= fresh.reasons
        final.people += fresh.people
        final.tables |= fresh.tables
        final.seconds = (final.seconds or 0) + (fresh.seconds or 0)
        if attacks:
            add_resurfacing(final)
        return [*streamed, final]
