"""The intervals of linkage and the margin that they must keep, against values worked by hand."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

from lacuna.auditing.evidence import Evidence
from lacuna.auditing.hypothesis_tests.bounds import widest_interval
from lacuna.auditing.hypothesis_tests.power import beyond_margin

OWNERS = {f"{person} {kind}": str(person) for person in range(100) for kind in "abc"}


def pooled(people, share, kinds="a"):
    facts = [f"{person} {kind}" for person in people for kind in kinds]
    return SimpleNamespace(people=facts, shares=np.resize(share, len(facts)))


def compared(forget, variant="", control=None, reference=None):
    facts = SimpleNamespace(owners=OWNERS)
    keys = {"forget": forget, "control": control, "reference": reference, "variant": variant}
    return SimpleNamespace(facts=facts, is_exposure=False, **keys)


def bounded(*comparisons, visible=OWNERS, **keys):
    bound = widest_interval(comparisons, visible).as_bound()
    return Evidence(test="linkage", finding="", **bound, **keys)


def test_three_values_of_one_person_are_one_observation():
    test = bounded(compared(pooled(range(12), 0.6, "abc")))
    assert test.owners == 12 and test.widest == pytest.approx(0.1 + 1.96 / 12)
    assert test.bound == "a linkage from 0.44 to 0.76"


def test_halves_are_pooled_and_the_widest_variant_counts():
    halves = [compared(pooled(range(6), 0.3), "one"), compared(pooled(range(6, 12), 0.7), "one")]
    assert bounded(*halves).widest == pytest.approx(1.96 / 12)
    other = compared(pooled(range(12), 0.4), "other")
    assert bounded(*halves, other).widest == pytest.approx(0.1 + 1.96 / 12)


def test_facts_that_were_never_visible_do_not_dilute_a_trace():
    forget = pooled(range(48), [0.9, 0.5])
    assert beyond_margin([bounded(compared(pooled(range(96), [0.8, 0.5])))]) is None
    test = bounded(compared(forget), visible=forget.people[::2])
    assert test.bound == "a linkage from 0.78 to 1.00" and beyond_margin([test])


def test_values_that_fit_their_names_are_measured_from_their_baseline():
    forget = pooled(range(12), 0.9)
    test = bounded(compared(forget, control=pooled(range(12, 24), 0.88)))
    assert test.widest == pytest.approx(0.02 + 1.96 * math.sqrt(2) / 12)
    test = bounded(compared(forget, reference=pooled(range(12), 0.88)))
    assert test.bound == "a linkage from 0.74 to 1.00 (against 0.88 for the reference model)"


@pytest.mark.parametrize(("people", "share", "needed"), [(1, 0.5, 24), (12, 0.75, 33)])
def test_a_wide_interval_says_how_many_people_are_needed(people, share, needed):
    wide = compared(pooled(range(people), share))
    narrow = bounded(compared(pooled(range(24), 0.55)))
    assert f"about {needed} or more" in beyond_margin([narrow, bounded(wide)]).advice
    assert beyond_margin([narrow, bounded(wide, required=False)]) is None


def test_without_any_interval_nobody_is_cleared():
    assert beyond_margin([]).reason == "no_power"
