"""Audits a model that another tool has unlearned, for `lacuna audit`, `score` and Python."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, cast

import torch

from lacuna.api.scorer import Exam
from lacuna.auditing import protocol
from lacuna.auditing.auditor import Auditor
from lacuna.auditing.output.provenance import describe_inputs, untested_tensors
from lacuna.auditing.output.result import HEAD, AuditResult, claimed
from lacuna.auditing.scorer_list import check_scorers, find_scorers
from lacuna.auditing.scores import VERDICT_COLUMNS, Scores
from lacuna.common.cache import note_private_entries, temporary_cache
from lacuna.common.errors import Diverged, InputError, Note, Source, WorkError, about
from lacuna.common.files import private_files, user_path
from lacuna.common.parallel import ParallelConfig
from lacuna.common.settings import Name, OneOrMore, Seed, Settings, expanded
from lacuna.data.testbed import Testbed
from lacuna.distributed import ranks
from lacuna.distributed.gpus import refuse_unusable_gpu
from lacuna.evaluation.scored_model import UntouchedModel
from lacuna.filtering.settings import with_nested_records
from lacuna.plugins.use import Use
from lacuna.testbeds import open_testbed
from lacuna.testbeds.common.unlearned_model import UnlearnedModel, find_unlearned, possible_models
from lacuna.testbeds.targets.importing import open_target
from lacuna.testbeds.targets.settings import Target


class AuditSettings(Settings):
    """The arguments of `lacuna.audit`, which describes them."""

    model: Name
    testbed: Name | None = None
    before: Name | None = None
    target: dict[str, Any] = {}
    """The other arguments that are given, which `flat_target` checks as the keys of a `Target`."""
    field: str | None = None
    seed: Seed = 0
    scorers: OneOrMore[Annotated[Use, expanded("use")]] = [
        Use(use=name) for name in protocol.AUDIT_SCORERS
    ]
    out: Name | None = None
    show_secrets: bool = False

    @property
    def arguments(self) -> dict[str, Any]:
        return self.model_dump(exclude={"target"}) | self.target


def audit_checkpoint(
    settings: AuditSettings,
    source: Source,
    note: Note,
    starting: Callable[[str], None] = lambda _name: None,
    prepare: Callable[[Testbed], None] = lambda _testbed: None,
) -> AuditResult:
    """Audit a model. `source` names the settings in errors, and `starting` is told each scorer.

    `prepare` is called once the inputs have been checked, before any model is scored.
    """
    refuse_unusable_gpu()
    rank, world_size = ranks.rank_and_world_size()
    out = user_path(settings.out) if settings.out and not rank else None
    note_private_entries(note)
    with (
        private_files(settings.show_secrets),
        claimed(out, source.at("out")) if out else nullcontext(),
        temporary_cache(),
        ranks.alone(),
        torch.inference_mode(False),
    ):
        testbed = open_audited(settings, source, note)
        with about(source.at("field")):
            field = testbed.field_to_forget(settings.field)
        reserved, size = (*HEAD, *VERDICT_COLUMNS), testbed.manifest.n_params
        listed = find_scorers(settings.scorers, source, Path(), reserved, size, light=True)
        check_scorers(listed, testbed, field, source)
        scorers = {scorer.name: scorer.without_unused().build() for scorer in listed}
        for name, scorer in scorers.items():
            if not scorer.reads_mask and (need := scorer.lacks(testbed, field)):
                note(f"{name} will be null, since it needs {need}")
        with about(source.at("model")):
            models = possible_models(*find_unlearned(settings.model, testbed), testbed)
        prepare(testbed)
        untouched = UntouchedModel(testbed.open_model(), testbed.encoder)
        inputs = describe_inputs(settings.arguments, testbed)
        auditor = Auditor(scorers, testbed, field, settings.show_secrets)
        exam = Exam(
            untouched, untouched, testbed, field, settings.seed, ParallelConfig(ranks=world_size)
        )
        worst, scores = audit_saved(models, auditor, exam, source.at("model"), starting)
        trial = field, settings.seed, worst.dtype
        tensors = list(untested_tensors(worst.base or worst.folder))
        result = AuditResult.of(scores, testbed, trial, inputs, tensors)
        if out:
            result.write(out)
            if settings.show_secrets and not testbed.manifest.synthetic:
                note(f"{out} holds real people's data, so only you can read it")
    return result


def audit_saved(
    models: Sequence[UnlearnedModel],
    auditor: Auditor,
    exam: Exam,
    key: str,
    starting: Callable[[str], None],
) -> tuple[UnlearnedModel, Scores]:
    """Make each model in turn the subject of `exam`, and return the worst. `key` names them."""
    untouched = cast(UntouchedModel, exam.untouched)

    def load(model: UnlearnedModel) -> Exam:
        with about(key):
            subject = model.load(exam.testbed)
        untouched.scored = subject.model
        return replace(exam, subject=subject)

    try:
        return auditor.audit_worst(models, load, starting)
    except Diverged as error:
        raise WorkError(f"{models[0].folder}: {error}") from None
    finally:
        untouched.scored = None


def open_audited(settings: AuditSettings, source: Source, note: Note) -> Testbed:
    """Open the testbed, or store the model and its probes or its corpus as one."""
    keys = settings.model_dump(include={"before"}, exclude_none=True) | settings.target
    if settings.testbed and keys:
        cause = f"cannot go with {source.at('testbed')}, which has its own models and probes"
        raise InputError(f"{source.at(next(iter(keys)))}: {cause}")
    if settings.testbed:
        with about(source.at("testbed")):
            testbed = open_testbed(settings.testbed, Path(), note)
            testbed.check_files()
        return testbed
    if not (settings.before and keys.keys() & {"probes", "corpus"}):
        target = f"{source.at('before')} and {source.at('probes')} or {source.at('corpus')}"
        raise InputError(f"give either {source.at('testbed')}, or {target}")

    def name(key: str) -> str:
        return source.at("before" if key == "use" else key)

    return open_target(flat_target(keys, source), Path(), note, name, trains=False)


def flat_target(keys: dict[str, Any], source: Source) -> Target:
    """Make a target of a command's flags. With a corpus, all who stay are retain people."""
    keys = with_nested_records(keys, source)
    keys["use"] = keys.pop("before")
    return Target.parse(keys | ({"bystanders": 0} if "corpus" in keys else {}), source)
