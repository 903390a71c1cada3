"""Everything that a report shows, worked out once."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from orchestrator.progress.labels import ParamLabels, method_label
from orchestrator.reporting.bootstrap import with_uncertainty
from orchestrator.results.pareto import CONFIGURATION, Goal, configurations
from orchestrator.results.records import RunManifest
from orchestrator.results.tables import (
    TrialResults,
    detail_tables,
    people_table,
    results_table,
    steps_table,
)

_CHUNK = 50

Panel = tuple[int, str, str]
"""A testbed's number of weights, its name, and the field."""


@dataclass(frozen=True)
class ReportData:
    manifest: RunManifest
    results: pd.DataFrame
    steps: pd.DataFrame
    people: pd.DataFrame
    details: dict[str, pd.DataFrame]
    with_steps: bool = False
    """Whether streamed steps compete beside the trials' ends."""

    @classmethod
    def of(
        cls, manifest: RunManifest, records: TrialResults, *, with_steps: bool = False
    ) -> "ReportData":
        streams, people, parts = {}, [], defaultdict(list)
        # A few records at a time: as Python objects, their rows take many times their final room.
        for start in range(0, max(1, len(manifest.trials)), _CHUNK):
            some = manifest.model_copy(update={"trials": manifest.trials[start : start + _CHUNK]})
            own = {e.trial_id: records[e.trial_id] for e in some.trials if e.trial_id in records}
            people.append(people_table(some, own))
            finals = (({"trial_id": trial_id}, each.last) for trial_id, each in own.items())
            for name, part in detail_tables(finals).items():
                parts[name].append(part)
            for trial_id, record in own.items():
                reports = [*record.reports[:-1], record.brief().last]
                streams[trial_id] = record.model_copy(update={"reports": reports})
        details = {name: _joined(each) for name, each in parts.items()}
        tables = results_table(manifest, streams), steps_table(manifest, streams), _joined(people)
        return cls(manifest, *tables, details, with_steps)

    @property
    def goal(self) -> Goal:
        return Goal.of(self.results)

    @cached_property
    def panels(self) -> list[Panel]:
        return sorted({(each.n_params, each.testbed, each.field) for each in self.manifest.trials})

    @cached_property
    def reported(self) -> pd.DataFrame:
        """The trials that did not merely tune, each with its method's `label`."""
        own = self.results[~self.results["validation"]]
        return own.assign(label=_labels(own))

    @cached_property
    def candidates(self) -> pd.DataFrame:
        """The same, and with `with_steps` a row for each earlier report of a trial that is done."""
        ends = self.reported
        if not self.with_steps:
            return ends
        done = ends[ends["status"] == "done"].drop(columns=list(self.goal.metrics))
        steps = self.steps.drop(columns=["seconds", "loss"])
        last = steps.groupby("trial_id")["step"].transform("max")
        earlier = done.merge(steps[steps["step"].between(1, last - 1)], on="trial_id")
        return pd.concat([ends, earlier], ignore_index=True).astype({"step": "Int64"})

    @cached_property
    def points(self) -> pd.DataFrame:
        """One row for each configuration, with its intervals and its `front_share`."""
        points = configurations(self.candidates, self.goal)
        points = with_uncertainty(points, self.candidates, self.people, self.goal)
        settings = ParamLabels(self.manifest.trials)
        own = points[CONFIGURATION].itertuples()
        names = pd.DataFrame({"label": _labels(points), "settings": map(settings, own)}, dtype=str)
        return pd.concat([names, points], axis=1)


def in_panel(table: pd.DataFrame, panel: Panel) -> pd.DataFrame:
    return table[(table["testbed"] == panel[1]) & (table["field"] == panel[2])]


def _labels(table: pd.DataFrame) -> list[str]:
    rows = table[["method", "localizer", "oracle", "mask_tuned"]].itertuples()
    return [
        method_label(row) + (" (oracle)" if row.oracle else " (mask-tuned)" * row.mask_tuned)
        for row in rows
    ]


def _joined(parts: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat([each for each in parts if len(each)] or parts[:1], ignore_index=True)
