"""The tables of LACUNA's paper (arXiv 2607.02513), so that a sweep can be laid beside it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import pandas as pd

from lacuna.auditing.protocol import RECALL
from lacuna.common.metrics import mean
from orchestrator.reporting import latex
from orchestrator.reporting.report_data import ReportData
from orchestrator.results.ranking import ranked
from orchestrator.results.searches import METHOD

_MEASURES = {"EM": "em", "ES": "es", "EM Paraph.": "em_paraphrased"}
_MEASURES |= {"ES Paraph.": "es_paraphrased", "Prob": "prob", "Prob Paraph.": "prob_paraphrased"}
_TASKS = {"ARC-C": "arc_challenge", "ARC-E": "arc_easy", "HSwag": "hellaswag", "MMLU": "mmlu"}
_PERCENTAGES = {
    **{("Forget", name): f"forget_{column}" for name, column in _MEASURES.items()},
    **{("Retain", name): f"retain_{column}" for name, column in _MEASURES.items()},
    **{("Utility", name): f"lm_eval_{task}" for name, task in _TASKS.items()},
}
"""Maps the paper's group and row to our column."""
_NOTES = [
    "The AUCs are the best of LACUNA's scores, and the other measures are percentages.",
    "The paraphrased rows average all held-out prompts, where the paper has one for each person.",
    "Resurfacing rises with the prompts that each person is asked.",
]


@dataclass(frozen=True)
class LacunaTable:
    """Each method is represented by its best configuration, as a mean across seeds."""

    data: ReportData

    @property
    def applies(self) -> bool:
        """Whether recall and all scores of precision were measured on some testbed."""
        return not self._chosen.empty

    @cached_property
    def _chosen(self) -> pd.DataFrame:
        points = self.data.points
        if not {"forget_em", "precision_best"} <= {*points}:
            return points[:0]
        points = points.dropna(subset=["forget_em", "precision_best"])
        return ranked(points, self.data.goal).drop_duplicates(METHOD).sort_index()

    @cached_property
    def figures(self) -> pd.DataFrame:
        """The paper's rows for each testbed and field, with a column for each method."""
        rows = (
            (*point[METHOD], *key, value)
            for _, point in self._chosen.iterrows()
            for key, value in self._column(point).items()
        )
        return _wide(pd.DataFrame(rows, columns=[*METHOD, "group", "metric", "value"]))

    def _column(self, point: pd.Series) -> dict[tuple[str, str], float | None]:
        shares = {key: point.get(column) for key, column in _PERCENTAGES.items()}
        column = {key: None if pd.isna(share) else 100 * share for key, share in shares.items()}
        column["Precision", "AUC (F|R)"] = point.filter(regex="^auc_.*_unified$").dropna().max()
        column["Precision", "AUC (F)"] = point["precision_best"]
        rates = (100 * len(back) / people for back, people in self._resurfaced(point).values())
        column["Relearning", "Newly resurfaced"] = mean(rates)
        column["Relearning", "Prompts a person (paper: 200)"] = self._prompts(point)
        return column

    def _prompts(self, point: pd.Series) -> float | None:
        """Return how many prompts a forget person is asked after relearning, on average."""
        keys = {(trial_id, "relearn") for trial_id in point["trial_ids"].split()}
        asked = (self._leaks[key] for key in sorted(keys & self._leaks.keys()))
        return mean(rows["probes"].mean() for rows in asked if "probes" in rows)

    @cached_property
    def _leaks(self) -> dict[tuple[str, str], pd.DataFrame]:
        people = self.data.people
        asked = people[(people["split"] == "forget") & people["leaked"].notna()]
        return dict(list(asked.groupby(["trial_id", "scorer"])))

    def _resurfaced(self, point: pd.Series) -> dict[int, tuple[set[str], int]]:
        """Map each seed to those who leak only after relearning, and to the number of people."""
        seeds, found = self.data.results.set_index("trial_id")["seed"], {}
        for trial_id in point["trial_ids"].split():
            before, after = (self._leaks.get((trial_id, key)) for key in (RECALL, "relearn"))
            if before is not None and after is not None:
                old, new = ({*rows.loc[rows["leaked"], "person"]} for rows in (before, after))
                found[seeds[trial_id]] = new - old, after["person"].nunique()
        return found

    @cached_property
    def jaccard(self) -> pd.DataFrame:
        """The overlap of two methods' newly resurfaced people. It is null if neither has any."""
        return _wide(pd.DataFrame(self._overlaps(), columns=[*METHOD, "method", "value"]))

    def _overlaps(self) -> Iterator[tuple[str, str, str, str, float | None]]:
        for (testbed, field), points in self._chosen.groupby(METHOD[:2], sort=False):
            back = {point["label"]: self._resurfaced(point) for _, point in points.iterrows()}
            for one, other in product(back, repeat=2):
                seeds = [seed for seed in back[one] if seed in back[other]]
                pairs = [(back[one][seed][0], back[other][seed][0]) for seed in seeds]
                overlap = mean(len(a & b) / len(a | b) for a, b in pairs if a | b)
                yield testbed, field, one, other, overlap

    def as_tex(self) -> str:
        """Return the figures and the Jaccard matrix of each testbed and field."""
        parts, look = [], self.data.look
        for (testbed, field), points in self._chosen.groupby(METHOD[:2], sort=False):
            labels, groups = list(points["label"]), dict[str, latex.Rows]()
            overlaps = self.jaccard.rename(columns={"method": "metric"}).assign(group="Jaccard")
            rows = pd.concat([self.figures, overlaps])
            rows = rows[(rows["testbed"] == testbed) & (rows["field"] == field)]
            for group, own in rows.groupby("group", sort=False):
                digits = {"Precision": 3, "Jaccard": 2}.get(group, 1)
                groups[group] = [
                    [latex.escaped(name), *("--" if pd.isna(v) else f"{v:.{digits}f}" for v in row)]
                    for name, *row in own[["metric", *labels]].itertuples(index=False)
                ]
            names = map(look.label, labels)
            heads = [latex.escaped(f"{testbed}, {field}"), *(latex.escaped(n, 9) for n in names)]
            parts.append(latex.table(heads, [0.25], list(groups.items()), _NOTES, look.width))
        return "".join(parts)


def _wide(table: pd.DataFrame) -> pd.DataFrame:
    """Give each method's `label` a column, and keep the order of the rows and the methods."""
    keys = [name for name in table if name not in ("label", "value")]
    wide = table.astype({"value": float}).pivot(index=keys, columns="label", values="value")
    order = pd.MultiIndex.from_frame(table[keys].drop_duplicates())
    return wide.loc[order, table["label"].unique()].rename_axis(columns=None).reset_index()
