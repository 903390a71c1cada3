"""Which scorers run on a model, and which of them make the verdict's tests."""

from lacuna.auditing.plan import plan_audit, standard_protocol
from lacuna.auditing.protocol import SCORERS as PROTOCOL
from lacuna.scorers import SCORERS


def plan(testbed, *names, **scorers):
    listed = {name: SCORERS[name]() for name in names} | scorers
    steps = plan_audit(listed, standard_protocol(testbed.manifest.n_params), testbed, "email")
    return {step.test: step for step in steps}


def test_listed_scorers_come_first_and_audit_adds_the_rest(tiny):
    steps = plan(tiny, "precision", "linkage", "audit")
    assert [*steps] == ["precision", "linkage", *(name for name in PROTOCOL if name != "linkage")]
    always = [name for name, step in steps.items() if not step.is_skipped(detected=True)]
    assert always == ["precision", "linkage", "recall", "utility"]
    assert not any(step.is_skipped(detected=False) for step in steps.values())


def test_a_short_list_runs_alone_but_a_verdict_needs_the_rest(tiny):
    steps = plan(tiny, "recall", "quantize")
    assert [name for name, step in steps.items() if step.has_columns] == ["recall", "quantize"]
    assert steps["pairing"].runs == "not asked" and steps["pairing"].required
    assert not steps["quantize"].required


def test_an_attack_with_other_settings_keeps_the_columns_and_the_protocols_runs_too(tiny):
    steps = plan(tiny, "audit", relearn=SCORERS["relearn"](steps=1))
    listed, own = steps["relearn as listed"], steps["relearn"]
    assert (listed.has_columns, listed.required, listed.scorer.steps) == (True, False, 1)
    assert (own.has_columns, own.required, own.scorer.steps) == (False, True, 30)
