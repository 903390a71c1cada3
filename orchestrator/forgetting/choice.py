"""Runs the stages of `lacuna forget`, and chooses the trial that passed or else came nearest.

Tuning against an audit selects its misses. So a tuned method counts only if it also passes with
another seed, when it is given more people to forget.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lacuna.auditing import protocol
from lacuna.auditing.evidence import Evidence
from lacuna.auditing.verdict import VERDICTS, judge
from lacuna.common.cache import scratch
from lacuna.common.errors import Note, WorkError
from lacuna.data.testbed import Testbed
from orchestrator.forgetting.stages import Request
from orchestrator.planning.planner import Plan
from orchestrator.results.records import Report, TrialInfo
from orchestrator.running import run_trials
from orchestrator.storage.run_folder import RunFolder

_PEOPLE, _FEWEST = 24, 12
"""A confirmation forgets as many people as the audit was calibrated on, if the corpus has them."""


@dataclass(frozen=True)
class Candidate:
    trial: TrialInfo
    report: Report
    weights: Path
    """Where the model is, if it passed its own audit."""


def best_candidate(request: Request, stages: Sequence[Plan], note: Note) -> Candidate:
    candidates: list[Candidate] = []
    for stage in stages:
        candidates += _run(request, stage, note)
        if tuned := [c for c in candidates if c.report.passed and not c.trial.all_data]:
            _confirm(request, stage.testbeds[0], tuned, note)
        if any(candidate.report.passed for candidate in candidates):
            break
    best = max(candidates, key=lambda candidate: _nearness(candidate.report))
    if not best.report.verdict:
        raise WorkError(f"no trial got to its end. {best.trial.method}: {best.report.error}")
    return best


def _run(request: Request, stage: Plan, note: Note) -> list[Candidate]:
    folder = RunFolder(request.folder_of(stage), note)
    manifest = run_trials(stage, folder, request.address)[0].manifest
    return [
        Candidate(record.entry, record.last, Path(folder.weights(manifest, trial_id)))
        for trial_id, record in folder.records(manifest).items()
    ]


def _confirm(request: Request, testbed: Testbed, passed: list[Candidate], note: Note) -> None:
    """Add the outcome on more people to the tests of each of these candidates."""
    people, repeats = _with_others(testbed), list[Candidate]()
    if len(people) >= _FEWEST:
        note(f"a tuned method has passed, and is tried on {len(people)} people to confirm that")
        methods = [{"use": c.trial.method, "params": json.loads(c.trial.params)} for c in passed]
        with scratch() as folder:
            (file := folder / "people.txt").write_text("\n".join(people))
            repeats = _run(request, request.confirmation(methods, file), note)
    outcomes = {(each.trial.method, each.trial.params): each.report for each in repeats}
    for candidate in passed:
        report, repeat = (
            candidate.report,
            outcomes.get((candidate.trial.method, candidate.trial.params)),
        )
        confirmed = bool(repeat and repeat.passed)
        outcome = f"{'passed' if confirmed else 'did not pass'} on {len(people)} people"
        finding = f"the same settings {outcome}, where the verdict was {repeat and repeat.verdict}"
        if not repeat:
            finding = f"these settings have not been confirmed on {_FEWEST} or more people"
        if confirmed:
            report.tests.append(Evidence(test="confirmation", finding=finding))
            continue
        advice = "retrain from the base model, since this method may only hide the secrets"
        doubt = Evidence(test="confirmation", finding=finding, reason="no_power", advice=advice)
        report.tests.append(doubt)
        report.verdict, report.passed, report.evidence, _ = judge(report.tests, report.values)


def _with_others(testbed: Testbed) -> list[str]:
    """Return the rows of the listed people, and of up to half of the others to make up a group."""
    listed = [item["owner"] for item in testbed.items_of("listed") if item["split"] == "forget"]
    kept = [*dict.fromkeys(p["owner"] for p in testbed.probes if p["split"] == "retain")]
    return listed + kept[: max(0, min(_PEOPLE - len(listed), len(kept) // 2))]


def _nearness(report: Report) -> tuple[bool, bool, bool, int, float, float]:
    """Rank a usable model above a wrecked one, whatever their verdicts."""
    metrics, rank = report.metrics, VERDICTS.index(report.verdict) if report.verdict else -1
    kept = min((metrics[name] for name in protocol.KEPT if name in metrics), default=0)
    usable = kept >= protocol.LEAST_KEPT
    return report.passed, rank >= 0, usable, rank, metrics.get("forgetting", 0), kept
