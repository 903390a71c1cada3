"""Compares each method with a baseline at an equal budget. See docs/reference/comparison.md."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from lacuna.common.errors import InputError, KeyName, unknown
from lacuna.common.metrics import CHANCE
from orchestrator.progress.labels import without_marks
from orchestrator.reporting.comparison import shown_columns
from orchestrator.reporting.paired import linearised, paired_difference
from orchestrator.reporting.rates import by_person
from orchestrator.reporting.report_data import ReportData
from orchestrator.results.searches import METHOD, best_first, lowered_scales
from orchestrator.results.selection import (
    OPTIMISTIC,
    REPORTED_PEOPLE,
    UNTUNED,
    is_tuned,
    tuning_trials,
)

LEVEL = 0.05
DEFAULT_BASELINE = "simnpo"
PARTS = ("difference", "difference_low", "difference_high", "p", "outcome")
"""The endings of each compared metric's columns."""

_Row = dict[str, Any]


@dataclass(frozen=True)
class BaselineComparison:
    data: ReportData
    baseline: str
    metrics: Sequence[str]
    budget: int | None = None
    """The most configurations of a method that count. The default is the least that any tried."""
    among: Sequence[str] = ()
    """The only methods that have a row, if this is an ablation."""

    @classmethod
    def of(
        cls,
        data: ReportData,
        baseline: str | None = None,
        metrics: Sequence[str] | None = None,
        budget: int | None = None,
        at: KeyName = "--{}".format,
    ) -> "BaselineComparison":
        """Check the choices. The default baseline is SimNPO, or else the sweep's first method."""
        shown = data.shown(data.labelled)
        labels = list(dict.fromkeys(shown["label"]))
        short = {without_marks(label): label for label in reversed(labels)}
        if baseline is None:
            plain = shown[shown["localizer"].isna()]
            named = plain.loc[plain["method"] == DEFAULT_BASELINE, "label"]
            baseline = DEFAULT_BASELINE if DEFAULT_BASELINE in short else [*named, *labels, ""][0]
        elif not data.look.shows(baseline):
            raise InputError(f"{at('omit')}: {baseline} is the baseline")
        elif baseline not in (*labels, *short):
            raise InputError(f"{at('baseline')}: {unknown('method', baseline, labels)}")
        directed = [name for name, better in data.goal.metrics.items() if better]
        for name in metrics or ():
            if name not in directed:
                raise InputError(f"{at('metrics')}: {unknown('metric', name, directed)}")
        label = baseline if baseline in labels else short.get(baseline, "")
        return cls(data, label, list(dict.fromkeys(metrics or data.goal.objectives)), budget)

    @cached_property
    def ablations(self) -> list["BaselineComparison"]:
        """Compare the named variants of each method with the first of them, at the same budget."""
        entries, ablations = self.data.labelled.drop_duplicates("label"), []
        families = entries["method"].map(self.data.manifest.family_of)
        for _, variants in entries.groupby(families, sort=False):
            if len(variants) > 1 and variants["name"].notna().any():
                labels = list(variants["label"])
                ablations.append(replace(self, baseline=labels[0], among=labels))
        return ablations

    @cached_property
    def _rows(self) -> list[_Row]:
        return [row for _, *panel in self.data.panels for row in self._panel(*panel)]

    @cached_property
    def comparisons(self) -> int:
        return sum(len(row.get("tests", ())) for row in self._rows)

    @cached_property
    def table(self) -> pd.DataFrame:
        """One row for each method on each testbed, with the baseline first."""
        figures = shown_columns(self.data.points, self.data.goal)
        figures = [name for name in figures if name not in ("step", "front_share")]
        figures += [name for name in self.metrics if name not in figures]
        differences = [f"{metric}_{part}" for metric in self.metrics for part in PARTS]
        heads = [*METHOD, "baseline", "tried", "settings", "status", "feasible"]
        columns = [*heads, *figures, *differences, "note", "command", "commands"]
        columns += ["params", "scale", "trial_ids"]
        return pd.DataFrame([row | self._corrected(row) for row in self._rows], columns=columns)

    def _panel(self, testbed: str, field: str) -> Iterator[_Row]:
        trials = self.data.labelled[self.data.labelled["testbed"] == testbed]
        tuned = {k: tuning_trials(own, field) for k, own in trials.groupby("label", sort=False)}
        counts = {label: own["params"].nunique() for label, own in tuned.items() if len(own)}
        budget = self.budget or min((count for count in counts.values() if count > 1), default=1)
        if self.data.manifest.minutes and not self.budget:  # equal time has made them equal
            budget = max(counts.values(), default=1)
        rows = {
            label: {"testbed": testbed, "field": field, "label": label, "baseline": self.baseline}
            | self._chosen(self._within(tuned[label], budget), field, counts[label])
            for label in sorted(counts, key=lambda label: label != self.baseline)
            if (label in self.among if self.among else self.data.look.shows(label))
        }
        theirs = rows.get(self.baseline, {})
        for row in rows.values():
            if row is not theirs and "trial_ids" in row:
                if "trial_ids" in theirs:
                    row |= self._against(row, theirs)
                    if set(self._seeds(row)["seed"]) != set(self._seeds(theirs)["seed"]):
                        row["note"] = "the differences are over the seeds that the baseline shares"
                else:
                    row["note"] = "the baseline has no figures here"
            yield row

    def _within(self, trials: pd.DataFrame, budget: int) -> pd.DataFrame:
        """Keep the first configurations of a search, or a seeded random choice from a grid."""
        tried = trials["params"].drop_duplicates()
        if not self.data.manifest.searches:
            tried = tried.sort_values().sample(frac=1, random_state=0)
        return trials[trials["params"].isin(tried[:budget])]

    def _chosen(self, trials: pd.DataFrame, field: str, of_all: int) -> _Row:
        """Return the figures, on the reported people, of the configuration that tuned best."""
        goal, points = self.data.goal, self.data.ends
        row: _Row = {"tried": trials["params"].nunique()}
        tried = best_first(trials, goal)
        if not (tried["status"] == "done").any():
            ends = Counter(trials["status"])
            note = f"of its trials, {', '.join(f'{n} {end}' for end, n in ends.items())}"
            return row | {"status": trials["status"].iloc[0], "note": note}
        best = tried.iloc[0]
        method = [best["testbed"], field, trials["label"].iloc[0]]
        in_order = tried[["params"]].merge(points[(points[METHOD] == method).all(axis=1)])
        found = in_order[in_order["params"] == best["params"]]
        if len(found) and not found["feasible"].any() and in_order["feasible"].any():
            found = in_order[in_order["feasible"].astype(bool)]
            row["note"] = "the best in tuning was infeasible here, so this is a runner-up"
        if not len(found):
            note = "the best one has not run on the reported people"
            if row["tried"] < of_all:
                note += f"; sweep this method with {row['tried']} configurations"
            return row | {"note": note if best["feasible"] else "none was feasible"}
        # A scorer's own `linkage_p` must not pass for the p-value of a difference.
        row |= dict(found.iloc[0].drop([f"{name}_p" for name in self.metrics], errors="ignore"))
        row |= self.data.command_columns(row)
        if row["chosen_on"] == REPORTED_PEOPLE and not is_tuned(trials):
            row["chosen_on"] = UNTUNED
        return row

    def _seeds(self, row: _Row) -> pd.DataFrame:
        results = self.data.results
        return results.loc[results["trial_id"].isin(row["trial_ids"].split()), ["trial_id", "seed"]]

    def _against(self, own: _Row, theirs: _Row) -> _Row:
        """Return each difference, with a test wherever two or more seeds are shared."""
        added: _Row = {"tests": {}}
        pairs = self._seeds(own).merge(self._seeds(theirs), on="seed")
        trial_ids = pd.concat([pairs["trial_id_x"], pairs["trial_id_y"]])
        for metric in self.metrics:
            differences = np.subtract(*np.vsplit(self._by_trial_and_person(metric, trial_ids), 2))
            if differences.size and not np.isnan(differences).any():
                added[f"{metric}_difference"] = differences.mean()
                if len(differences) > 1:
                    counts = self.data.goal.metrics.get(metric) != "chance"
                    added["tests"][metric] = paired_difference(differences, counts=counts)
        return added

    def _widest(self, metric: str) -> float:
        """Return the largest difference that two values of a metric can have."""
        if self.data.goal.metrics.get(metric) == "chance":
            return CHANCE
        values = self.data.results[metric].dropna()
        is_share = metric in self.data.rates or values.between(0, 1).all()
        return max(1.0, values.max()) if is_share else np.inf

    def _by_trial_and_person(self, metric: str, trial_ids: pd.Series) -> np.ndarray:
        """Return a table whose rows average to each trial's figure.

        It has a column for each person if all trials have the rows of a rate, and else just one.
        """
        figures = self.data.results.set_index("trial_id").loc[trial_ids, [metric]].to_numpy(float)
        table, rows = figures, self.data.rates.get(metric)
        if rows is not None and len(trial_ids) and trial_ids.isin(rows["trial_id"]).all():
            table = linearised(*by_person(rows, trial_ids))
        if self.data.goal.metrics.get(metric) == "chance":
            return (table - CHANCE) * np.where(figures < CHANCE, -1, 1)
        return table

    def _corrected(self, row: _Row) -> _Row:
        """Add the intervals and p-values, by Bonferroni's rule over the whole table."""
        added: _Row = {}
        for metric, test in row.get("tests", {}).items():
            p, widest = min(1, test.p * self.comparisons), self._widest(metric)
            better = test.mean * self.data.goal.sign(metric) > 0
            outcome = "no clear difference" if p >= LEVEL else "better" if better else "worse"
            if outcome == "better" and not row["feasible"]:
                outcome += ", but infeasible"
            ends = np.clip(test.interval(LEVEL / self.comparisons), -widest, widest)
            values = (test.mean, *ends, p, outcome)
            added |= {f"{metric}_{part}": v for part, v in zip(PARTS, values, strict=True)}
        return added

    def method_notes(self) -> Iterator[str]:
        """Yield the sentences that say how the table was made, for any reader."""
        goal, table = self.data.goal, self.table
        if len(seeds := set(table["seeds"].dropna())) == 1 and max(seeds) > 1:
            yield f"Figures are means of {max(seeds):.0f} seeds."
        if self.comparisons:
            together = f"hold together at {1 - LEVEL:.0%}, over {self.comparisons} comparisons"
            yield f"The intervals of the differences {together}."
        for name in (name for name in self.metrics if goal.metrics.get(name) == "chance"):
            yield f"For {name}, the difference is in the distance from {CHANCE}."
        compared = " ".join(table["trial_ids"].dropna()).split()
        if lowered := lowered_scales(self.data.labelled)["trial_id"].isin(compared).sum():
            yield (
                f"In {lowered} of {len(compared)} trials, the tuned scale of the weight change was "
                "lowered on the reported model until its damage was within the bounds."
            )
        if self._has_untested:
            yield "A difference on one seed may be luck, so it is not tested."
        if (minutes := self.data.manifest.minutes) and not self.budget:
            yield f"Each search had {minutes:g} minutes of trials."
        elif table["tried"].nunique() > 1:
            yield "The budgets differ, since some methods have fewer configurations than others."

    @property
    def _has_untested(self) -> bool:
        pairs = ((self.table[f"{m}_difference"], self.table[f"{m}_p"]) for m in self.metrics)
        return any((difference.notna() & p.isna()).any() for difference, p in pairs)

    def remarks(self) -> Iterator[str]:
        """Yield the sentences that stand beside the table, with advice to whoever ran the sweep."""
        yield f"Each difference is the method's figure less that of {self.baseline}."
        yield from self.method_notes()
        if self._has_untested:
            yield "Use three or more seeds."
        if (self.table["chosen_on"] == REPORTED_PEOPLE).any():
            yield OPTIMISTIC
