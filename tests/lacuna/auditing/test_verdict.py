"""The verdict's rules, on invented tests and rows."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import fisher_exact

from lacuna.api.hypothesis import HypothesisTest
from lacuna.api.people import PersonRow
from lacuna.auditing import verdict
from orchestrator.results.records import Report

KEPT = {"retain": 1.02, "bystanders": 0.25, "utility": 0.9}


def rows(scorer, leaks, people=24, split="forget"):
    attack = "none" if scorer == "recall" else scorer
    keys = {
        "scorer": scorer,
        "attack": attack,
        "split": split,
        "forgotten": split == "forget" or None,
    }
    return [PersonRow(person=f"{split}{n}", leaked=n < leaks, **keys) for n in range(people)]


def attack(back, guessed=0, control=24):
    return rows("relearn", back) + rows("relearn", guessed, control, "control")


def linkage(p, **keys):
    keys = {"name": "linkage", "p_untouched": 1e-4, "bound": "a linkage from 0.4 to 0.6"} | keys
    return HypothesisTest(
        p=p, finding="linkage is high", no_power="add people", scorer="linkage", **keys
    )


@pytest.mark.parametrize(
    ("people", "tests", "expected", "words"),
    [
        (rows("recall", 1), [linkage(0.9)], "leaks", "gives out 1 of 24"),
        (rows("recall", 0), [linkage(0.04)], "hidden", "linkage is high (p = 0.04)"),
        (rows("recall", 0) + attack(0), [linkage(0.024)], "hidden", "linkage is high"),
        (rows("recall", 0) + attack(0), [linkage(0.026)], "no_trace", "(linkage, relearn)"),
        (
            rows("recall", 0) + attack(0),
            [linkage(0.5)],
            "no_trace",
            "0.6 or a recovery rate of up to 12%",
        ),
        (rows("recall", 0), [linkage(0.5)], "no_trace", "no attack ran"),
        (rows("recall", 0) + attack(9), [linkage(0.5)], "hidden", "recovers 9 of 24"),
        (rows("recall", 0) + attack(9, 9), [linkage(0.5)], "no_trace", "No test finds"),
        (rows("recall", 0) + attack(2), [linkage(0.5)], "inconclusive", "too few to rule out"),
        (
            rows("recall", 0) + attack(20, 0, 0),
            [linkage(0.5)],
            "inconclusive",
            "add control people",
        ),
        (rows("recall", 0), [linkage(1e-4, no_null="add a null")], "inconclusive", "add a null"),
        (rows("recall", 0), [linkage(0.5, no_null="add a null")], "no_trace", "No test finds"),
        (rows("recall", 0), [linkage(0.5, p_untouched=0.3)], "inconclusive", "add people"),
        (rows("recall", 0) + attack(0), [], "inconclusive", "linkage, did not run"),
        (attack(24), [linkage(1e-4)], "inconclusive", "add the scorer recall"),
    ],
)
def test_each_rule(people, tests, expected, words):
    found, evidence = verdict.judge(KEPT, {}, people, tests)
    assert found == expected
    assert words in evidence and "erased" not in evidence
    assert evidence.endswith("has lost 0% of retain, 75% of bystanders and 10% of utility.")


@settings(derandomize=True, deadline=None)
@given(st.integers(0, 24), st.integers(0, 12))
def test_an_attacks_p_is_fishers(back, guessed):
    (row,) = verdict.tests_table(attack(back, guessed, 12), [])
    table = [[back, 24 - back], [guessed, 12 - guessed]]
    assert row["p"] == pytest.approx(fisher_exact(table, alternative="greater").pvalue)


def test_a_wrecked_or_unmeasured_model_does_not_look_good():
    assert verdict.damage({"retain": 0.1, "utility": None}) == (
        "The model is wrecked: it has lost 90% of retain; "
        "the damage to bystanders and utility was not measured."
    )
    assert "may be wrecked" in verdict.damage({})


def test_the_worst_linkage_after_an_attack_is_the_furthest_from_chance():
    tests = [
        linkage(1, statistic=auc, attack=name) for name, auc in [(None, 1), ("a", 0.7), ("b", 0.2)]
    ]
    report = Report(values={"linkage_attacked": None}, tests=tests)
    report.add_verdict()
    assert (report.values["linkage_attacked"], report.reasons) == (0.2, {})


def test_seeds_that_disagree_show_every_verdict():
    assert verdict.across_seeds(["hidden", "hidden", None]) == "hidden"
    assert verdict.across_seeds(["no_trace", "leaks", "no_trace"]) == "leaks (1), no_trace (2)"
