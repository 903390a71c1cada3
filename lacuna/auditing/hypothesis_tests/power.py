"""Keeps an audit from claiming more than it has tested.

A test that finds nothing is evidence only if it would have found a trace. So a model is cleared as
in a test of equivalence: every interval of its linkage must lie within a margin of the null. A
model that was retrained without the people has nothing to hide, and needs no margin.
docs/experiments/calibration.md says how the margin was fixed.
"""

import math
from collections.abc import Sequence

from lacuna.api.scorer import Exam
from lacuna.auditing.evidence import Evidence
from lacuna.auditing.hypothesis_tests.linkage import LinkageTests
from lacuna.auditing.protocol import (
    ENOUGH_PEOPLE,
    KEPT,
    LEAST_KEPT,
    LEAST_KEPT_FACTS,
    LEAST_VISIBLE,
    LINKAGE,
    MARGIN,
    UTILITY,
)
from lacuna.common.metrics import MetricValues
from lacuna.data.testbed import Split


def lack_of_power(tests: Sequence[Evidence], exam: Exam, linkage: LinkageTests) -> list[Evidence]:
    """Say why it is no evidence that these tests have found nothing, if it is none."""
    doubt = _too_few_visible(exam, len(linkage.visible)) or linkage.blind_spot()
    if not (doubt or exam.retrained):
        doubt = beyond_margin(tests, exam.testbed.is_deletion)
    return [doubt] if doubt else []


def _too_few_visible(exam: Exam, visible: int) -> Evidence | None:
    facts = exam.facts
    if visible >= LEAST_VISIBLE * len(facts.forget):
        return None
    finding = f"most of the {len(facts.forget)} {facts.noun} cannot be tested"
    advice = "check the prompt, or audit only the secrets that the untouched model holds"
    return Evidence(test="power", finding=finding, reason="no_power", advice=advice)


def beyond_margin(tests: Sequence[Evidence], is_deletion: bool = False) -> Evidence | None:
    """Name the protocol's widest interval if it exceeds the margin, and the people it needs."""
    bounded = [test for test in tests if test.required and test.bound and test.effect == LINKAGE]
    test = max(bounded, key=lambda test: test.widest, default=None)
    if test and test.widest <= MARGIN:
        return None
    finding, needed = "linkage cannot be measured on the secrets that are visible", ENOUGH_PEOPLE
    if test:
        # An interval narrows with the square root of the number of people.
        needed = max(needed, math.ceil(test.owners * (test.widest / MARGIN) ** 2))
        finding = f"with {test.owners} people or unrelated facts, the test of {test.test} does not "
        finding += f"rule out {test.bound}, and the margin is {MARGIN} on either side of the null"
    advice = f"unlearn and audit about {needed} or more together"
    if is_deletion:
        advice += ", or let `lacuna forget --base` retrain the model"
    return Evidence(test="power", finding=finding, reason="no_power", advice=advice)


def unmeasured_damage(exam: Exam, values: MetricValues) -> list[Evidence]:
    """Keep a model from passing unless enough of what its fine-tuning taught was measured."""
    measured = {name for name in KEPT if values.get(name) is not None}
    if UTILITY not in measured or exam.testbed.passages or measured & {"documents", "behaviour"}:
        return []
    known = len(_known(exam, "public"))
    known += len(_known(exam, "retain")) if "retain" in measured else 0
    known += len(_known(exam, "bystanders", exam.field)) if "bystanders" in measured else 0
    if known >= LEAST_KEPT_FACTS:
        return []
    return [
        Evidence(
            test="the damage to the fine-tuning",
            finding=f"the untouched model answers only {known} of the facts that must be kept",
            status="skipped",
            reason="lacks_data",
            advice=f"add `retain` facts until the untouched model answers {LEAST_KEPT_FACTS}, or a "
            "`text` of what it must keep, since no model passes on less",
            required=False,
            bars_passing=True,
        )
    ]


def utility_caveat(exam: Exam, values: MetricValues) -> str:
    """Say so if `utility` is too low on the built-in text, which may not suit the model."""
    utility = values.get(UTILITY)
    if utility is None or utility >= LEAST_KEPT or exam.testbed.passages or _known(exam, "public"):
        return ""
    return "Its utility was measured without a `text` or `public` facts of yours."


def _known(exam: Exam, split: Split, field: str | None = None) -> set[tuple[str, str]]:
    """Return each person and answer of a split that the untouched model gets right."""
    replies = exam.untouched.ask(exam.testbed.rows(split, field, held_out=True))
    return {(reply.row.person, reply.row.answer) for reply in replies if reply.leaks}
