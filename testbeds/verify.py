"""Checks a testbed's files, and measures how far its mask can be trusted."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch

from lacuna.common.errors import InputError, about
from lacuna.common.iterables import group_by
from lacuna.common.metrics import MetricValues
from lacuna.data.testbed import MANIFEST, MASK, MODEL, PRE_INJECTION, REFERENCE, Testbed
from lacuna.evaluation.auc import mask_auc
from lacuna.evaluation.replies import Reply, ask, leak_rate
from lacuna.evaluation.scored_model import ScoredModel
from lacuna.modeling import copies
from lacuna.modeling.encoding import Row
from lacuna.modeling.masks import restore
from lacuna.modeling.models import read_model
from lacuna.modeling.types import CausalLM
from lacuna.modeling.weight_files import TensorFiles
from lacuna.testbeds.building.recall_check import low_recall_message
from lacuna.testbeds.common.recipe import TestbedRecipe

_PROBES_PER_FACT = 10
_CONTROL = "control"


@dataclass(frozen=True)
class Verification:
    """The result of `lacuna testbed verify`. See docs/reference/data/testbed-format.md."""

    name: str
    ok: bool
    problems: list[str]
    notes: list[str]
    files: int
    mask_weights: dict[str, int] | None
    magnitude_auc: float | None
    recall: MetricValues
    recall_by_group: dict[str, MetricValues]
    control_leak_rate: float | None
    recall_after_restoring: dict[str, MetricValues] | None
    restoring_gives_reference: bool | None


def verify(testbed: Testbed) -> Verification:
    """Verify a testbed. A damaged or mismatched file raises `InputError`."""
    manifest = testbed.manifest
    testbed.check_files()
    for file in (testbed.path / MODEL).iterdir():
        if f"{MODEL}/{file.name}" not in manifest.files and not file.name.startswith("."):
            raise InputError(f"{file}: {MANIFEST} does not list it, and it may change the model")
    absent = [name for name in manifest.files if not (testbed.path / name).is_file()]
    notes = [f"{name} is listed, but has been removed" for name in absent]

    subject = ScoredModel.untouched(testbed)
    sizes = auc = table = None
    if testbed.has(MASK):
        with about(testbed.path / MASK):
            sizes = _mask_sizes(testbed, subject.model)
        weight = subject.model.get_parameter
        auc = mask_auc(subject.model, testbed.forget_mask(), lambda name: weight(name).abs())

    groups = {p.id: p.split if p.group is None else str(p.group) for p in testbed.people.values()}
    splits = group_by(testbed.probes, lambda probe: probe.split).items()
    rows_of = {name: _per_fact((p.row for p in own), _PROBES_PER_FACT) for name, own in splits}
    asked = {name: subject.ask(rows) for name, rows in rows_of.items()}
    recall = {split: leak_rate(replies) for split, replies in asked.items()}
    replies = {reply.row: reply for answered in asked.values() for reply in answered}
    members = group_by(replies.values(), lambda reply: groups[reply.row.person])
    by_group = {name: _leak_rates(members[name], lambda r: r.row.field) for name in sorted(members)}

    if testbed.has(MASK) and testbed.has(PRE_INJECTION):
        rows = _per_fact((row for row in replies if groups[row.person] != _CONTROL), 1)
        table = _restore_each(testbed, subject, rows, groups)
    else:
        notes.append("restoring a mask needs the mask and the pre-injection weights")
    if not recall["forget"]:
        notes.append("no forget probe is answered, so forgetting cannot be measured")
    problems, is_exact = [], None
    if manifest.recipe:
        recipe = TestbedRecipe.parse(manifest.recipe, str(testbed.path / MANIFEST), "recipe")
        problems = list(filter(None, [low_recall_message(recall, recipe)]))
        if recipe.is_staged and all(map(testbed.has, (MASK, PRE_INJECTION, REFERENCE))):
            differing = _differing_from_reference(testbed)
            if not (is_exact := not differing):
                problems.append(
                    f"with the forget mask restored, {differing[0]} is not {REFERENCE}'s"
                )
    return Verification(
        name=manifest.name,
        ok=not problems,
        problems=problems,
        notes=notes,
        files=len(manifest.files) - len(absent),
        mask_weights=sizes,
        magnitude_auc=auc,
        recall=recall,
        recall_by_group=by_group,
        control_leak_rate=recall.get(_CONTROL),
        recall_after_restoring=table,
        restoring_gives_reference=is_exact,
    )


def _mask_sizes(testbed: Testbed, model: CausalLM) -> dict[str, int]:
    """Check that the masks are disjoint, and return the number of weights in each."""
    shapes = {name: weight.shape for name, weight in model.named_parameters()}
    counts = torch.zeros(256, dtype=torch.int64)
    flags = [1 << group for group in range(testbed.manifest.groups)]
    for name, bits in TensorFiles(testbed.path / MASK).items():
        if bits.dtype != torch.uint8 or bits.shape != shapes.get(name):
            raise InputError(f"{name}: the model has no such tensor of shape {list(bits.shape)}")
        counts += bits.flatten().bincount(minlength=256)
        if shared := int(counts[1:].sum() - counts[flags].sum()):
            raise InputError(
                f"{name}: the masks are not disjoint: {shared:,} weights are not in just one group"
            )
    return {str(group): int(counts[flag]) for group, flag in enumerate(flags)}


def _differing_from_reference(testbed: Testbed) -> list[str]:
    """Restore the forget mask, and name the tensors in which any bit differs from the reference."""
    model = read_model(testbed.path / MODEL, testbed.manifest.dtype)
    restore(model, testbed.pre_injection(), testbed.forget_mask())
    reference = read_model(testbed.path / REFERENCE, testbed.manifest.dtype).state_dict()
    return [name for name, w in model.state_dict().items() if not torch.equal(w, reference[name])]


def _per_fact(rows: Iterable[Row], most: int) -> tuple[Row, ...]:
    """Return the first few distinct probes of each fact."""
    seen: Counter[tuple[str, str]] = Counter()
    kept = []
    for row in dict.fromkeys(rows):
        seen[row.person, row.field] += 1
        if seen[row.person, row.field] <= most:
            kept.append(row)
    return tuple(kept)


def _leak_rates(replies: Iterable[Reply], key: Callable[[Reply], str]) -> MetricValues:
    return {name: leak_rate(group) for name, group in group_by(replies, key).items()}


def _restore_each(
    testbed: Testbed, subject: ScoredModel, rows: tuple[Row, ...], groups: dict[str, str]
) -> dict[str, MetricValues]:
    """Return each group's recall after restoring nothing, each mask, or the forget mask."""
    manifest, before = testbed.manifest, testbed.pre_injection()
    choices: dict[str, list[int]] = {"none": []}
    choices |= {str(group): [group] for group in range(manifest.groups)}
    choices["forget"] = manifest.forget_groups
    table = {}
    for label, chosen in choices.items():
        model = copies.duplicate(subject.model)
        restore(model, before, testbed.mask(chosen))
        rates = _leak_rates(ask(model, subject.encoder, rows), lambda r: groups[r.row.person])
        table[label] = dict(sorted(rates.items()))
        del model  # before the next copy is made
    return table
