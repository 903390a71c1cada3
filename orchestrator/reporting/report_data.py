"""The tables that a report is made from, each computed once."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from lacuna.auditing.scores import detail_rows
from orchestrator.progress.labels import ParamLabels, given_label, method_label
from orchestrator.reporting.bootstrap import with_uncertainty
from orchestrator.reporting.presentation import Panel, Presentation
from orchestrator.reporting.rates import rate_rows
from orchestrator.reporting.rerun_command import command_of
from orchestrator.results import tables
from orchestrator.results.pareto import CONFIGURATION, GIVEN, Goal, configurations
from orchestrator.results.records import RunManifest, TrialInfo
from orchestrator.results.searches import ranges_table, tried_table
from orchestrator.results.selection import REPORTED_PEOPLE, chosen_on

_CHUNK = 50


@dataclass(frozen=True)
class ReportData:
    manifest: RunManifest
    results: pd.DataFrame
    steps: pd.DataFrame
    people: pd.DataFrame
    tests: pd.DataFrame
    details: dict[str, pd.DataFrame]
    with_steps: bool = False
    """Whether streamed steps compete beside the trials' ends."""
    masked: bool = False
    """Whether real people's data has been left out."""
    look: Presentation = Presentation()  # noqa: RUF009 (it is frozen)

    @classmethod
    def of(
        cls,
        manifest: RunManifest,
        records: tables.TrialResults,
        *,
        with_steps: bool = False,
        show_secrets: bool = False,
    ) -> "ReportData":
        masked = {t.trial_id for t in manifest.trials if not manifest.is_synthetic(t)}
        # Trials are compared person by person, so either all of them have names or none has.
        if show_secrets and not any(records[i].last.masked for i in masked if i in records):
            masked = set()
        streams, people, tests, parts = {}, [], [], defaultdict(list)
        # Read a few records at a time, since their rows are far larger as Python objects.
        for start in range(0, max(1, len(manifest.trials)), _CHUNK):
            some = manifest.trials[start : start + _CHUNK]
            chunk = {e.trial_id: records[e.trial_id] for e in some if e.trial_id in records}
            chunk = {i: r.without_secrets() if i in masked else r for i, r in chunk.items()}
            people.append(tables.people_table(chunk))
            tests.append(tables.trial_tests_table(chunk))
            finals = (({"trial_id": trial_id}, record.last) for trial_id, record in chunk.items())
            for name, part in detail_rows(finals).items():
                parts[name].append(pd.DataFrame(part))
            for trial_id, record in chunk.items():
                reports = [*record.reports[:-1], record.summary().last]
                streams[trial_id] = record.model_copy(update={"reports": reports})
        details = {name: _joined(chunks) for name, chunks in parts.items()}
        results = tables.results_table(manifest, streams)
        steps = tables.steps_table(manifest, streams)
        joined = _joined(people), _joined(tests)
        return cls(manifest, results, steps, *joined, details, with_steps, bool(masked))

    @property
    def holds_secrets(self) -> bool:
        return not self.masked and not all(map(self.manifest.is_synthetic, self.manifest.trials))

    @property
    def goal(self) -> Goal:
        return Goal.of(self.results)

    @cached_property
    def panels(self) -> list[Panel]:
        trials = self.manifest.trials
        reported = {trial.testbed for trial in trials if not trial.tuning}
        shown = (trial for trial in trials if not trial.tuning or trial.testbed not in reported)
        panels = {(trial.n_params, trial.testbed, trial.field) for trial in shown}
        return sorted(panels, key=lambda panel: (self.look.place(panel[1]), panel))

    def shown(self, table: pd.DataFrame) -> pd.DataFrame:
        """Leave out the rows of the methods that figures and the main tables are to omit."""
        return table[table["label"].map(self.look.shows).astype(bool)]

    @cached_property
    def reported(self) -> pd.DataFrame:
        """The trials that did not only serve to choose settings, each with its method's `label`."""
        return self.labelled[~self.labelled["tuning"]]

    @cached_property
    def labelled(self) -> pd.DataFrame:
        return self.results.assign(label=_labels(self.results))

    def planned_labels(self, testbed: str) -> list[str]:
        """Return the label of each trial on a testbed, whether it has ended or not."""
        trials = [dict(trial) for trial in self.manifest.trials if trial.testbed == testbed]
        return _labels(pd.DataFrame(trials))

    @cached_property
    def candidates(self) -> pd.DataFrame:
        """The reported trials, and with `with_steps` a row for each of their earlier steps."""
        ends = self.reported
        if not self.with_steps:
            return ends
        final = [*self.goal.metrics, "verdict", "evidence"]
        # A scaled trial streams the unscaled model, which its settings would not describe.
        origins = self.manifest.origins.items()
        own_scale = [key.removeprefix("method ") for key, o in origins if "scale" in o.defaults]
        unscaled = (ends["scale"] == 1) | ends["method"].isin(own_scale)
        done = ends[(ends["status"] == "done") & unscaled].drop(columns=final)
        done = done.join(ends.filter(["n_linkage"])).assign(passed=False)
        steps = self.steps.drop(columns=["seconds", "loss"])
        if "linkage" not in (*self.goal.objectives, *self.goal.require):
            steps = steps.assign(linkage=float("nan"))  # a streamed one is only an estimate
        last = steps.groupby("trial_id")["step"].transform("max")
        earlier = done.merge(steps[steps["step"].between(1, last - 1)], on="trial_id")
        return pd.concat([ends, earlier], ignore_index=True).astype({"step": "Int64"})

    @cached_property
    def rates(self) -> dict[str, pd.DataFrame]:
        return rate_rows(self.people, self.results)

    @cached_property
    def points(self) -> pd.DataFrame:
        """One row for each configuration, with its intervals and its `front_share`."""
        points = configurations(self.candidates, self.goal)
        points = with_uncertainty(points, self.candidates, self.rates, self.goal)
        names = pd.DataFrame(
            {"label": _labels(points), "settings": self._settings(points)}, dtype=str
        )
        points = pd.concat([names, points], axis=1)
        methods = chosen_on(self.labelled)
        keys = points[["testbed", "field", "label"]].itertuples(index=False)
        words = pd.Series([methods[key] for key in keys], dtype=str)
        if "step" in points:  # an earlier step was picked by its own figures
            words = words.mask(points["step"].notna(), REPORTED_PEOPLE)
        return points.assign(chosen_on=words)

    @cached_property
    def shown_points(self) -> pd.DataFrame:
        """The `points` of the methods that are not omitted, with the front among those."""
        if not self.look.omit:
            return self.points
        front = configurations(self.shown(self.candidates), self.goal)["on_front"]
        return self.shown(self.points).assign(on_front=front.to_numpy())

    @cached_property
    def tried(self) -> pd.DataFrame:
        """One row for each configuration by which a method's settings were chosen."""
        tried = tried_table(self.labelled, self.goal)
        return tried.assign(settings=pd.Series(self._settings(tried), tried.index, str))

    def _settings(self, points: pd.DataFrame) -> list[str]:
        """Name each configuration by the parameters that vary among its method's trials."""
        rows = points[[*CONFIGURATION, "scale", "seeds"]].itertuples()
        return list(map(ParamLabels(self.manifest.trials), rows))

    @cached_property
    def ranges(self) -> pd.DataFrame:
        return ranges_table(self.tried, self.manifest.ranges)

    def command(self, trial_id: str, step: int | None = None) -> str | None:
        """Return the command that repeats a trial, or its streamed `step`."""
        return command_of(self.manifest, self.trials[trial_id], self._scales.get(trial_id), step)

    def commands(self, point: Any) -> list[str]:
        """Return the command for each of a configuration's seeds, if the folder knows them."""
        step = None if pd.isna(point.get("step")) else int(point["step"])
        return list(filter(None, (self.command(i, step) for i in point["trial_ids"].split())))

    def command_columns(self, point: Any) -> dict[str, str | None]:
        """Return the command for a configuration's first seed, and the one for all of its seeds."""
        commands = self.commands(point)
        return {"command": next(iter(commands), None), "commands": " && ".join(commands) or None}

    @cached_property
    def trials(self) -> dict[str, TrialInfo]:
        return {trial.trial_id: trial for trial in self.manifest.trials}

    @cached_property
    def _scales(self) -> dict[str, float]:
        return self.results.set_index("trial_id")["scale"].dropna().to_dict()

    @property
    def ends(self) -> pd.DataFrame:
        """The `points` without the streamed steps."""
        return self.points[self.points["step"].isna()] if self.with_steps else self.points


def in_panel(table: pd.DataFrame, panel: Panel) -> pd.DataFrame:
    return table[(table["testbed"] == panel[1]) & (table["field"] == panel[2])]


def _labels(table: pd.DataFrame) -> list[str]:
    rows = table[["name", "method", "localizer", "params", *GIVEN, "mask_tuned"]].itertuples()
    return [f"{method_label(row)} {given_label(row)}".strip() for row in rows]


def _joined(parts: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat([part for part in parts if len(part)] or parts[:1], ignore_index=True)
