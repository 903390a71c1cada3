"""Computes every localization metric and table from the weights and the mask."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from lacuna import Score
from lacuna.common.metrics import Metrics, MetricValues
from lacuna.distributed import ranks
from lacuna.scorers.localization import composite
from lacuna.scorers.localization.counting import PILOT, TOPS, HistogramPasses, Key
from lacuna.scorers.localization.formulas import FEATURES, NEEDS, Need
from lacuna.scorers.localization.inputs import LocalizationInputs, group_of, is_scorable
from lacuna.scorers.localization.moments import TensorStats, tensor_stats
from lacuna.scorers.localization.neurons import neuron_auc
from lacuna.scorers.localization.tensor_view import FORGET, SHUFFLED, UNIFIED, TensorView
from lacuna.scorers.localization.worker_pool import WorkerPool, worker_pool

_ROC_POINTS = 1000
_AT = {share: f"precision_at_{100 * share:g}".replace(".", "_") for share in TOPS}
_SUFFIXES = {FORGET: "", UNIFIED: "_unified"}
_DETAILS: Metrics = {
    "precision_best": "higher",
    "precision_best_shuffled": None,
    **dict.fromkeys(_AT.values(), "higher"),
    "auc_neuron": "higher",
    "energy_share": "higher",
    "mask_share": None,
}


def metrics(scores: Sequence[str] | None) -> Metrics:
    """Return the metrics that `analyse` gives for these scores."""
    aucs = [f"auc_{score}{suffix}" for suffix in _SUFFIXES.values() for score in scores or NEEDS]
    return {**({} if scores else _DETAILS), **dict.fromkeys(aucs, "higher")}


def analyse(
    inputs: LocalizationInputs,
    scores: Sequence[str] | None = None,
    missing: Mapping[Need, str] | None = None,
    masks: Sequence[str] = (FORGET, UNIFIED),
) -> Score:
    """Compute the AUCs of `scores` or, without any, all metrics and tables.

    `missing` tells a user how to supply each optional input.
    """
    inputs.check()
    with worker_pool() as pool:
        return _Analysis(inputs, scores, missing or {}, pool).run(masks)


class _Analysis:
    def __init__(
        self,
        inputs: LocalizationInputs,
        scores: Sequence[str] | None,
        missing: Mapping[Need, str],
        pool: WorkerPool,
    ) -> None:
        self.pool, self.details, self.metrics = pool, not scores, metrics(scores)
        lacking = {
            score: f"needs {missing.get(need, need)}"
            for score, need in NEEDS.items()
            if need and not getattr(inputs, need)
        }
        self.scores = [score for score in dict.fromkeys(scores or NEEDS) if score not in lacking]
        self.features = [score for score in FEATURES if score not in lacking]
        if "composite" not in self.scores:
            self.features = []
        needed = {NEEDS[score] for score in self.scores + self.features}
        unread: dict[str, Any] = {"pre": None, "twin": None, "other_fields": ()}
        self.inputs = replace(inputs, **{k: v for k, v in unread.items() if k not in needed})
        self.values: MetricValues = {}
        ends = _SUFFIXES.values()
        self.reasons = {f"auc_{score}{end}": why for score, why in lacking.items() for end in ends}
        self.tables: dict[str, list[dict[str, Any]]] = {"scores": [], "roc": [], "layers": []}
        self.stats: dict[str, TensorStats] = {}

    def run(self, masks: Sequence[str]) -> Score:
        inputs, shapes = self.inputs, self.inputs.shapes()
        names = [name for name in shapes if is_scorable(name, shapes[name]) and name in inputs.mask]
        scored = {
            mask: tuple(n for n in names if TensorView(inputs, n, self.pool).has_both_labels(mask))
            for mask in masks
        }
        if self.details:
            scored[SHUFFLED] = scored[FORGET]
        # Masks that score the same tensors, as they nearly always do, share their passes.
        counted: set[str] = set()
        for tensors in dict.fromkeys(scored.values()):
            if tensors and self.scores:
                self._score(tensors, [mask for mask in scored if scored[mask] == tensors])
                counted.update(tensors)
        others = [name for name in shapes if name not in counted]
        results = ranks.map_sharded(others, lambda local: list(map(self._unscored, local)))
        self.stats |= {name: stats for name, stats in zip(others, results, strict=True) if stats}
        if self.details:
            self._summarise(scored[FORGET])
        values = {name: self.values.get(name) for name in self.metrics}
        otherwise = "no attention or MLP matrix has weights both inside and outside the mask"
        reasons = {k: self.reasons.get(k, otherwise) for k, v in values.items() if v is None}
        return Score(values, reasons=reasons, tables=self.tables if self.details else {})

    def _unscored(self, name: str) -> TensorStats | None:
        """Check a tensor that no score reads, and return its statistics for the details."""
        view = TensorView(self.inputs, name, self.pool)
        view.fetch([self.inputs.before, self.inputs.after], check=True)
        return tensor_stats(view, twin=False, details=True) if self.details and view.size else None

    def _score(self, names: Sequence[str], masks: list[str]) -> None:
        passes = HistogramPasses(self.inputs, names, masks, self.pool)
        streamed = [score for score in self.scores if score != "composite"]
        if self.scores == ["raw"] and (raw := passes.raw_only()):
            histograms: dict[Key, Any] = {"raw": raw}
        else:
            size = composite.SAMPLE if self.features else PILOT
            passes.sample_pass([*streamed, *self.features], size, details=self.details)
            histograms = passes.histograms(streamed, details=self.details)
            self.stats |= passes.stats
        for number, mask in enumerate(masks):
            for key, histogram in histograms.items():
                if isinstance(key, str):
                    shares = _AT.items() if self.details else ()
                    tops = {name: histogram.precision_at(number, share) for share, name in shares}
                    self._record(key, mask, histogram.auc(number), tops)
                    if self.details and mask != SHUFFLED:
                        curve = histogram.roc(number, _ROC_POINTS).round(5).tolist()
                        self.tables["roc"].append({"score": key, "mask": mask, "tpr": curve})
                elif mask != SHUFFLED:
                    row = {"layer": key[0], "component": key[1], "mask": mask}
                    self.tables["layers"].append({**row, "auc": histogram.auc(number)})
        if self.features:
            features = [passes.sampled(score) for score in self.features]
            labels = [(passes.labels >> number & 1).bool() for number in range(len(masks))]
            aucs = composite.composite_aucs(features, labels, self.pool)
            for mask, auc in zip(masks, aucs, strict=True):
                self._record("composite", mask, auc, {})
            for suffix in _SUFFIXES.values():
                self.reasons[f"auc_composite{suffix}"] = "a fold of the sample has only one label"
        if self.details and FORGET in masks:
            self.values["auc_neuron"] = neuron_auc(names, passes.views)
            self.reasons["auc_neuron"] = "the mask is not drawn by MLP neuron"

    def _record(self, score: str, mask: str, auc: float | None, tops: Mapping[str, float]) -> None:
        self.tables["scores"].append({"score": score, "mask": mask, "auc": auc, **tops})
        if mask in _SUFFIXES:
            self.values[f"auc_{score}{_SUFFIXES[mask]}"] = auc
        if (score, mask) == ("raw", FORGET):
            self.values |= tops

    def _summarise(self, scored: Sequence[str]) -> None:
        for name, mask in (("precision_best", FORGET), ("precision_best_shuffled", SHUFFLED)):
            aucs = [row["auc"] for row in self.tables["scores"] if row["mask"] == mask]
            self.values[name] = max((auc for auc in aucs if auc is not None), default=None)
        self.tables["layers"].sort(key=lambda row: (row["layer"] or 0, row["component"]))
        self.tables["tensors"] = rows = [
            _row(name, shape, self.stats[name], name in scored)
            for name, shape in self.inputs.shapes().items()
            if name in self.stats
        ]
        energy, inside, weights, masked = (
            sum(row[key] for row in rows)
            for key in ("energy", "energy_in_mask", "weights", "weights_in_mask")
        )
        self.values["energy_share"] = min(1.0, inside / energy) if energy else None
        self.values["mask_share"] = masked / weights if weights else None
        self.reasons["energy_share"] = "no weight changed"


def _row(name: str, shape: Sequence[int], stats: TensorStats, scored: bool) -> dict[str, Any]:
    size, (layer, component) = stats.moments["size"], group_of(name)
    return {
        "tensor": name,
        "layer": layer,
        "component": component if is_scorable(name, shape) else None,
        "scored": scored,
        "weights": size.count,
        "weights_in_mask": stats.inside,
        "mean": size.mean,
        "sd": size.sd,
        "max": stats.largest,
        "changed_share": stats.changed / size.count,
        "energy": size.energy,
        "energy_in_mask": stats.energy_inside,
    }
