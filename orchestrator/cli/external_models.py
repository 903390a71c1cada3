"""Scores a model that another tool has unlearned, for `score`, `audit` and `precision`."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from lacuna.api.scorer import Exam
from lacuna.auditing.protocol import Evaluator
from lacuna.common.errors import Diverged, InputError, WorkError, about
from lacuna.data.testbed import MANIFEST, MASK, Testbed
from lacuna.evaluation.scored_model import ScoredModel
from lacuna.modeling.weight_files import TensorFiles
from lacuna.plugins.scorer_list import check_scorers, find_scorers
from lacuna.scorers.localization.analysis import analyse
from lacuna.scorers.localization.formulas import check_score_name
from lacuna.scorers.localization.inputs import LocalizationInputs
from lacuna.testbeds import open_testbed
from lacuna.testbeds.common.recipe import FORGET_GROUPS
from lacuna.testbeds.common.unlearned_model import load_unlearned
from orchestrator.cli.run_flags import scorer_uses
from orchestrator.config.sweep_file import Use
from orchestrator.progress.console import print_note
from orchestrator.results.records import Report
from orchestrator.trial.loaded_testbed import UntouchedModel


def open_checked(use: str) -> Testbed:
    with about("--testbed"):
        testbed = open_testbed(use, Path(), print_note)
        testbed.check_files()
    return testbed


def score_model(
    testbed: Testbed,
    use: str,
    field: str | None,
    seed: int,
    names: Sequence[str],
    assignments: Sequence[str],
    defaults: Mapping[str, dict[str, Any]] = {},
    starting: Callable[[str], None] = lambda _name: None,
) -> tuple[dict[str, Any], Report]:
    """Return the result columns and the scorers' report. `defaults` holds scorers' parameters."""
    uses, others, source = scorer_uses(names, assignments)
    for key in others:
        raise InputError(f"--set {key}: expected SCORER.KEY, for a scorer of --scorers")
    for given in uses:
        given["params"] = defaults.get(given["use"], {}) | given["params"]
    with about("--field"):
        field = testbed.field_to_forget(field)
    scorers = find_scorers([Use.parse(use, source, "scorers") for use in uses], source, Path())
    check_scorers(scorers, testbed, field, source)
    for scorer in scorers:
        if not scorer.cls.reads_mask and (need := scorer.build().lacks(testbed, field)):
            print_note(f"{scorer.name} will be null, since it needs {need}")
    with about("--model"):
        model, dtype = load_unlearned(use, testbed, print_note)
    untouched = UntouchedModel(testbed.open_model(), testbed.encoder)
    untouched.scored = model
    exam = Exam(ScoredModel(model, testbed.encoder), untouched, testbed, field, seed)
    try:
        report = Evaluator(scorers, testbed, field).report(exam, attacks=True, starting=starting)
    except Diverged as error:
        raise WorkError(f"{use}: {error}") from None
    head = {"testbed": testbed.path.name, "n_params": testbed.manifest.n_params, "field": field}
    head |= {"seed": seed, "dtype": dtype, "testbed_hash": testbed.content_hash}
    verdict = {"verdict": report.verdict, "evidence": report.evidence}
    return head | verdict | report.values | {"why_null": report.reasons}, report


def localize(
    paths: dict[str, Path | None],
    other_fields: Sequence[Path],
    groups: Sequence[str] | None,
    scores: Sequence[str] | None,
) -> Report:
    """Measure localization from weight files. `paths` maps each flag to its path."""

    def opened(flag: str, path: Path) -> TensorFiles:
        with about(flag):
            return TensorFiles(path)

    with about("--scores"):
        scores = scores and list(map(check_score_name, scores))
    if (paths["--twin-before"] is None) != (paths["--twin-after"] is None):
        raise InputError("--twin-before and --twin-after: give both or neither")
    files = {flag: opened(flag, path) for flag, path in paths.items() if path}
    inputs = LocalizationInputs(
        files["--before"],
        files["--after"],
        files["--mask"],
        _forget_groups(groups, Path(files["--mask"].source)),
        files.get("--pre"),
        (files["--twin-before"], files["--twin-after"]) if "--twin-after" in files else None,
        [opened("--other-field", path) for path in other_fields],
    )
    twin = "--twin-before and --twin-after"
    score = analyse(inputs, scores, {"pre": "--pre", "twin": twin, "other_fields": "--other-field"})
    tables = {"precision": score.tables} if score.tables else {}
    return Report.model_validate(vars(score) | {"tables": tables})


def _forget_groups(given: Sequence[str] | None, mask: Path) -> Sequence[int]:
    if given is None:
        of_testbed = mask.name == MASK and mask.with_name(MANIFEST).exists()
        return Testbed(mask.parent).manifest.forget_groups if of_testbed else FORGET_GROUPS
    if not all(group in list("0123456") for group in given):
        raise InputError(f"--forget-groups: expected numbers from 0 to 6, got {','.join(given)!r}")
    return list(map(int, given))
