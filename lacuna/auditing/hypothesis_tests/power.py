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
from lacuna.auditing.protocol import ENOUGH_PEOPLE, KEPT, LEAST_VISIBLE, LINKAGE, MARGIN, UTILITY
from lacuna.common.metrics import MetricValues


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
    """Keep a model from passing on the built-in text alone, which no fine-tuning has taught it."""
    measured = {name for name in KEPT if values.get(name) is not None}
    public = exam.testbed.rows("public", held_out=True)
    if measured != {UTILITY} or exam.testbed.passages or exam.untouched.leakers(public):
        return []
    return [
        Evidence(
            test="the damage to the fine-tuning",
            finding="the damage was measured only on a short built-in text",
            status="skipped",
            reason="lacks_data",
            advice="add `retain` questions that the untouched model answers, or a `text` of what "
            "it must keep, since no model passes on the built-in text alone",
            required=False,
            bars_passing=True,
        )
    ]
