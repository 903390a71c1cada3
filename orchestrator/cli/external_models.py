"""Scores a model that another tool has unlearned, for `lacuna score` and `lacuna precision`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lacuna.api.scorer import Exam
from lacuna.common.errors import Diverged, InputError, WorkError, about
from lacuna.data.testbed import MANIFEST, MASK, MODEL, Testbed
from lacuna.evaluation.scored_model import ScoredModel
from lacuna.modeling.models import Dtype, load_model, meta_model
from lacuna.modeling.types import CausalLM
from lacuna.modeling.weight_files import TensorFiles, Tensors
from orchestrator.cli.run_flags import scorer_uses
from orchestrator.config.scorer_list import check_scorers, find_scorers
from orchestrator.config.sweep_file import Use
from orchestrator.progress.console import print_note
from orchestrator.results.records import Report
from orchestrator.trial.evaluator import Evaluator
from scorers.localization.analysis import analyse
from scorers.localization.formulas import check_score_name
from scorers.localization.inputs import LocalizationInputs
from testbeds import open_testbed
from testbeds.common.model_files import checked_tokenizer, stored_dtype
from testbeds.common.recipe import FORGET_GROUPS


def score_model(
    use: str,
    folder: Path,
    field: str | None,
    seed: int,
    names: Sequence[str],
    assignments: Sequence[str],
) -> tuple[dict[str, Any], Report]:
    """Return the columns that say what was scored, and the scorers' report."""
    uses, others, source = scorer_uses(names, assignments)
    for key in others:
        raise InputError(f"--set {key}: expected SCORER.KEY, for a scorer of --scorers")
    with about("--testbed"):
        testbed = open_testbed(use, Path(), print_note)
        testbed.check_files()
    with about("--field"):
        field = testbed.field_to_forget(field)
    scorers = find_scorers([Use.parse(use, source, "scorers") for use in uses], source, Path())
    check_scorers(scorers, testbed, field, source)
    with about("--model"):
        if not folder.is_dir():
            raise InputError(f"{folder}: there is no such folder")
        dtype = stored_dtype(TensorFiles(folder))
        model = _checked_model(folder, dtype, testbed)
    subject = ScoredModel(model, testbed.encoder)
    exam = Exam(subject, ScoredModel.untouched(testbed), testbed, field, seed)
    try:
        report = Evaluator(scorers, testbed, field).report(exam, attacks=True)
    except Diverged as error:
        raise WorkError(f"{folder}: {error}") from None
    head = {"testbed": testbed.path.name, "n_params": testbed.manifest.n_params, "field": field}
    head |= {"seed": seed, "dtype": dtype, "testbed_hash": testbed.content_hash}
    return head, report


def _checked_model(folder: Path, dtype: Dtype, testbed: Testbed) -> CausalLM:
    wanted = Tensors.of_model(meta_model(testbed.path / MODEL), "the testbed's model")
    actual = Tensors.of_model(meta_model(folder), folder)
    for name, shape in wanted.shapes.items():
        actual.require(name, shape, "in the testbed's model it is")
    # Another tool may have untied the head from the embedding.
    for name in sorted(actual.keys() - wanted.keys() - {"lm_head.weight"}):
        raise InputError(f"{folder}: {name} is no tensor of the testbed's model")
    if (folder / "tokenizer.json").exists() or (folder / "vocab.json").exists():
        with about(folder):
            vocabulary = checked_tokenizer(folder).get_vocab()
        if not testbed.encoder.tokenizer.get_vocab().items() <= vocabulary.items():
            raise InputError(f"{folder}: its tokenizer is not the testbed's")
    model = load_model(folder, dtype)
    for name, weight in model.named_parameters():
        if not weight.isfinite().all():
            raise InputError(f"{folder}: {name} holds NaN or infinite weights")
    return model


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
