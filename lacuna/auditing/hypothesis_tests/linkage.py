"""Tests linkage and exposure, against a null that holds also where secrets follow a pattern."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from statistics import fmean

import numpy as np

from lacuna.api.scorer import AttackedModel, Exam
from lacuna.auditing.evidence import Evidence
from lacuna.auditing.hypothesis_tests.bounds import widest_interval
from lacuna.auditing.hypothesis_tests.comparison import Comparison
from lacuna.auditing.hypothesis_tests.outliers import outlier_evidence
from lacuna.auditing.hypothesis_tests.shuffles import ShuffleTest
from lacuna.auditing.hypothesis_tests.whole_names import whole_name_p
from lacuna.auditing.protocol import (
    ENOUGH_PEOPLE,
    EXPOSURE,
    FALSE_ALARMS,
    LINKAGE,
    REVERSE,
    SHUFFLE_LEVEL,
    SHUFFLE_TESTS,
)
from lacuna.common.iterables import group_by
from lacuna.common.metrics import CHANCE
from lacuna.common.permutation import p_value
from lacuna.data.facts import Fact
from lacuna.data.names import holds_name
from lacuna.data.testbed import REFERENCE
from lacuna.evaluation.identifiers import FEW, have_few_endings, is_named
from lacuna.evaluation.scored_model import ScoredModel
from lacuna.scorers.common import likelihoods
from lacuna.scorers.linkage.blocks import Block, look_alike_blocks, reverse_blocks
from lacuna.scorers.linkage.losses import as_tables, cache_key, loss_tables, losses, pooled_linkage
from lacuna.scorers.linkage.scorer import Linkage
from lacuna.scorers.linkage.statistics import PooledLinkage

_MARGIN = 5
"""The test of whole names has to beat its level by this factor, since its null is approximate."""


class LinkageTests:
    """Tests the unlearned model, and each model that an attack has changed.

    `visible` are the ids of the facts that the untouched model shows. The default is all.
    """

    def __init__(
        self, settings: Linkage, exam: Exam, visible: Collection[str] | None = None
    ) -> None:
        self._exam, self._settings, self._facts = exam, settings, exam.facts
        self._random = settings.are_random(exam.facts)
        forget = exam.facts.forget
        secrets = {fact.secret for fact in forget if visible is None or fact.id in visible}
        self.visible = {fact.id for fact in forget if fact.secret in secrets}
        """Those facts, and the facts that only reword them."""

    def _blocks(self, test: str, facts: Sequence[Fact]) -> list[Block]:
        encoder, seed = self._exam.subject.encoder, self._exam.seed
        if test == EXPOSURE:
            return look_alike_blocks(facts, encoder, seed)
        blocks = self._settings.blocks(facts, self._facts, encoder, seed)
        return reverse_blocks(blocks) if test == REVERSE else blocks

    def _of_reference(self, blocks: Sequence[Block]) -> PooledLinkage | None:
        if not (blocks and (part := likelihoods.reference_part(self._exam.testbed))):
            return None
        stored = likelihoods.under(self._exam, part, cache_key(blocks), lambda m: losses(m, blocks))
        return PooledLinkage(as_tables(blocks, stored), self._exam.seed)

    @cached_property
    def _swapping_is_a_null(self) -> bool:
        """Whether no baseline links the values from which the name has been factored out."""
        if self._random:
            return True
        forget, control = (
            [block for block in self._blocks(LINKAGE, facts) if block.names_are_random]
            for facts in (self._facts.forget, self._facts.control)
        )
        of_controls = pooled_linkage(self._exam.untouched, control, self._exam.seed)
        baselines = of_controls, self._of_reference(forget)
        return not any(baseline and _links(baseline) for baseline in baselines)

    def prepare(self) -> None:
        """Read the other models now, so that none shares the device with an attacked one."""
        _ = self._swapping_is_a_null

    def _is_shuffled(self, block: Block) -> bool:
        return self._random or (block.names_are_random and self._swapping_is_a_null)

    def _reference(self, blocks: Sequence[Block]) -> PooledLinkage | None:
        """Return the reference's linkage, if a model that links better must know the secrets.

        The pre-injection model saw nobody, so it has had no chance to learn a pattern from other
        people. Without controls it serves only if there is no sign of a pattern.
        """
        reference = self._of_reference(blocks)
        if not reference or self._facts.control or self._exam.testbed.has(REFERENCE):
            return reference
        named = any(holds_name(fact.value, fact.name) for fact in self._facts.forget)
        return None if named or _links(reference) else reference

    def _compare(
        self, test: str, model: ScoredModel, only: Collection[str] | None = None
    ) -> Iterator[Comparison]:
        """Measure all facts, or `only` some after an attack.

        An attack may teach a pattern, so no reference is a null after one.
        """

        def blocks_of(facts: Sequence[Fact]) -> list[Block]:
            return self._blocks(test, [fact for fact in facts if only is None or fact.id in only])

        forget = blocks_of(self._facts.forget)
        groups = group_by(forget, lambda block: test == EXPOSURE or self._is_shuffled(block))
        for shuffled, blocks in groups.items():
            pooled = PooledLinkage(loss_tables(model, blocks), self._exam.seed)
            comparison = Comparison(self._facts, pooled, shuffled)
            if not shuffled:
                control = [b for b in blocks_of(self._facts.control) if not self._is_shuffled(b)]
                others = pooled_linkage(model, control, self._exam.seed)
                reference = self._reference(blocks) if only is None else None
                comparison = replace(comparison, control=others, reference=reference)
            yield comparison

    def of_model(self, test: str, model: ScoredModel) -> list[ShuffleTest | Evidence]:
        """Test linkage, the reverse question or exposure on a model that was not attacked."""
        comparisons = list(self._compare(test, model))
        tests = self.tests(test, comparisons, SHUFFLE_LEVEL, SHUFFLE_TESTS)
        if test == LINKAGE:
            tests = [self._with_whole_names(each, model) for each in tests]
        # A nickname in an address is an outlier of linkage in a clean model too, but no digit is.
        seeks_outliers = test == (LINKAGE if self._random else EXPOSURE)
        return [*tests, *(outlier_evidence(test, comparisons) if seeks_outliers else [])]

    def _with_whole_names(self, test: ShuffleTest, model: ScoredModel) -> ShuffleTest:
        """Without control people, test the interaction of given name and surname."""
        if test.baseline_p is not None or p_value(test.z) > test.level:
            return test
        blocks = [b for b in self._blocks(LINKAGE, self._facts.forget) if not self._is_shuffled(b)]
        p = whole_name_p(model, blocks, self._exam, test.evidence.z or 0)
        p = 1 if p is None else _MARGIN * p
        return replace(test, baseline_p=p) if p <= test.level else test

    def after(self, attacked: AttackedModel) -> list[Comparison]:
        """Measure an attacked model. A few people also get their exposure measured."""
        tests = [LINKAGE, EXPOSURE] if have_few_endings(self._facts.forget) else [LINKAGE]
        compared = (
            c for test in tests for c in self._compare(test, attacked.model, attacked.facts)
        )
        return [replace(comparison, variant=attacked.variant) for comparison in compared]

    def tests(
        self, name: str, comparisons: Sequence[Comparison], level: float, count: int
    ) -> list[ShuffleTest]:
        """Make one test of the facts that a shuffle covers, and one of the others.

        `count` tests share `level`. A baseline has no shuffles, so it follows Bonferroni's rule.
        """
        groups, tests = group_by(comparisons, lambda comparison: comparison.shuffled), []
        for shuffled, group in groups.items():
            best = max(group, key=lambda comparison: comparison.tested.z[0])
            label = name if shuffled or len(groups) == 1 else f"{name} of the other values"
            keys = {"linkage": _furthest_linkage(group)}
            if interval := widest_interval(group, self.visible):
                keys |= interval.as_bound()
            evidence = best.evidence(label).model_copy(update=keys)
            found = [c.baseline_p for c in group if c.baseline_p is not None]
            p = 0 if shuffled else min(1, count * len(found) * min(found)) if found else None
            z = np.max([comparison.tested.z for comparison in group], axis=0)
            tests.append(ShuffleTest(evidence, z, level / len(groups), p, self._advice_on_null))
        return tests

    @property
    def _advice_on_null(self) -> str:
        advice = f"add control {self._facts.noun} that the model never saw, or a reference model"
        unnamed = not any(map(is_named, self._facts.forget))
        if unnamed and self._exam.testbed.manifest.traits.plain_questions:
            return f"add a `name` column, which serves for identifiers, or else {advice}"
        return f"{advice}, since these values may fit a name or a question"

    def blind_spot(self) -> Evidence | None:
        """Say so if the untouched model would pass too, for then finding nothing is no evidence.

        The margin is one of linkage, so exposure serves only for a model that was retrained.
        """
        seen: list[Comparison] = []
        for test in (LINKAGE, EXPOSURE) if self._exam.retrained else (LINKAGE,):
            for comparison in self._compare(test, self._exam.untouched):
                baseline_p = SHUFFLE_TESTS * (comparison.baseline_p or 0)
                if max(p_value(comparison.tested.z), baseline_p) <= SHUFFLE_LEVEL:
                    return None
                seen.append(comparison)
        noun = self._facts.noun
        if len({fact.owner for fact in self._facts.forget}) < FEW or not seen:
            advice = f"audit {ENOUGH_PEOPLE} or more people with secrets of one kind together"
        elif not seen[0].shuffled and _links(seen[0].forget):
            advice = f"use secrets that do not follow from the questions, or more {noun}"
        else:
            advice = "check that the untouched model holds the secrets under this prompt"
        finding = "linkage cannot be measured on these secrets"
        if seen:
            test = EXPOSURE if seen[0].is_exposure else LINKAGE
            finding = f"{test} misses the secrets in the untouched model too, at {seen[0].figure}"
        return Evidence(test="power", finding=finding, reason="no_power", advice=advice)


def _links(linkage: PooledLinkage) -> bool:
    return min(linkage.p, p_value(linkage.z)) <= FALSE_ALARMS


def _furthest_linkage(comparisons: Sequence[Comparison]) -> float | None:
    """Return the linkage of the variant that is furthest from chance, with its halves pooled."""
    variants = group_by((c for c in comparisons if not c.is_exposure), lambda c: c.variant)
    aucs = (fmean(s for c in parts for s in c.forget.shares) for parts in variants.values())
    return max(aucs, key=lambda auc: abs(auc - CHANCE), default=None)
