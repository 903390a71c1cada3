"""What a run makes of the trials that passed: their weights, and the best method."""

import io
from types import SimpleNamespace

import pytest
from rich.console import Console

from lacuna.auditing.protocol import VERSION
from orchestrator.cli.commands import app
from orchestrator.progress.summary import best_verdicts, print_summary
from orchestrator.reporting.against_baseline import BaselineComparison
from orchestrator.reporting.comparison import matched_table, methods_table
from orchestrator.reporting.figures.views import Views
from orchestrator.reporting.findings import findings
from orchestrator.reporting.lacuna_table import LacunaTable
from orchestrator.reporting.report_data import ReportData
from orchestrator.results.tables import results_table
from orchestrator.scheduling.retention import WeightRetention
from orchestrator.storage.run_folder import RunFolder
from tests.support.made_up_runs import run, store, trial


def judged(number, verdict, precision, passed=False, protocol=VERSION, bystanders=1.0, **keys):
    record = trial(number, keys.pop("forgotten", 24), precision=precision, **keys)
    record.last.verdict, record.last.passed, record.last.protocol = verdict, passed, protocol
    record.last.evidence, record.last.values["bystanders"] = "Found.", bystanders
    return record


LEADER = judged(0, "leaks", 0.9, method="precise")
CLEAN = judged(1, "no_trace", 0.5, passed=True, method="clean")
METRICS = {"metrics": dict.fromkeys(["forgetting", "precision", "utility", "bystanders"], "higher")}


def test_weights_that_passed_stay_though_they_are_off_the_front(tmp_path):
    records = [LEADER, CLEAN, judged(2, "hidden", 0.6)]
    store(tmp_path, records)
    (manifest, by_id), folder = run(records), RunFolder(tmp_path)
    plan = SimpleNamespace(
        sweep=SimpleNamespace(keep_weights="front", seeds=[0]), manifest=manifest
    )
    retention = WeightRetention(plan, folder, by_id)
    assert retention.missing(manifest) == ["t0", "t1"]
    for record in records:
        (tmp_path / "weights" / record.entry.trial_id).mkdir(parents=True)
        retention.ended(record.entry)
    retention.prune(manifest)
    app(["clean", str(tmp_path), "--yes"], standalone_mode=False)
    assert folder.kept(manifest) == {"t0", "t1"}


@pytest.mark.parametrize(
    ("other", "words"),
    [
        (CLEAN, "is no_trace, for clean, which passed. The model has kept all of bystanders"),
        (
            judged(1, "hidden", 0.5, bystanders=0.2),
            "is hidden, for m, which did not pass. The model has lost 80% of bystanders",
        ),
        (judged(1, "no_trace", 0.5, utility=0.1), "is leaks, for precise, which did not pass"),
        (
            judged(1, "no_trace", 0.5, passed=True, protocol=VERSION - 1),
            "is no_trace (older protocol), for m, which did not pass",
        ),
    ],
)
def test_the_best_method_has_the_best_verdict_and_its_damage_beside_it(other, words):
    manifest, records = run([LEADER, other], **METRICS)
    (finding,) = findings(ReportData.of(manifest, records))
    console = Console(file=io.StringIO())
    print_summary(console, manifest, results_table(manifest, records))
    assert words in finding.answer and words in console.file.getvalue()


@pytest.mark.parametrize(
    ("worse", "better"),
    [
        ({"verdict": "leaks", "precision": 0.9}, {"verdict": "hidden", "bystanders": 0.5}),
        ({"precision": 0.9, "bystanders": 0.5}, {"utility": 0.92}),
        ({"bystanders": 1.2}, {"precision": 0.9}),
        ({"verdict": "no_trace", "precision": 0.9, "utility": 0.7}, {"verdict": "leaks"}),
        (
            {"verdict": "leaks", "forgotten": 0},
            {"verdict": "leaks", "forgotten": 20, "utility": 0.9},
        ),
    ],
    ids=["verdict", "damage", "objectives", "wrecked", "idle"],
)
def test_every_table_and_figure_has_the_same_best_configuration(worse, better):
    usual, paper = {"verdict": "hidden", "precision": 0.6}, {"forget_em": 0, "precision_best": 0.6}
    records = [judged(number, **usual | keys) for number, keys in enumerate([worse, better])]
    for number, record in enumerate(records):
        record.last.values |= paper | {"forget_em": number}
    metrics = METRICS["metrics"] | dict.fromkeys(paper, "higher")
    data = ReportData.of(*run(records, metrics=metrics))
    assert methods_table(data)["best"].item() == "lr=1"
    assert matched_table(data)["settings"].iloc[-1] == "lr=1"
    assert BaselineComparison.of(data).table["settings"].item() == "lr=1"
    assert Views(data).shown["settings"].item() == "lr=1"
    assert LacunaTable(data).figures["m"][0] == 100
    assert "for m lr=1," in next(findings(data)).answer
    assert "for m lr=1," in next(best_verdicts(data.manifest, data.results))


def test_a_comparison_chooses_among_the_settings_that_a_search_has_confirmed():
    tuned = [
        judged(n, verdict, precision, params={"lr": n}, validation=True)
        for n, (verdict, precision) in enumerate([("hidden", 0.9), ("inconclusive", 0.6)])
    ]
    data = ReportData.of(*run([*tuned, judged(2, "hidden", 0.8, params={"lr": 0})], **METRICS))
    assert BaselineComparison.of(data).table["precision"].item() == 0.8


@pytest.mark.parametrize(("noise", "front"), [(0.024, [True, True]), (0.001, [False, True])])
def test_a_precision_within_the_masks_noise_counts_as_chance(noise, front):
    records = [trial(n, 24, precision=p, precision_noise=noise) for n, p in enumerate([0.49, 0.52])]
    assert results_table(*run(records))["on_front"].tolist() == front
