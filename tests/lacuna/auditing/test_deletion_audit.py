"""The tests that only a corpus gets. Everybody here is synthetic."""

import json
import runpy
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest

import lacuna
from lacuna.auditing.evidence import Evidence
from lacuna.auditing.hypothesis_tests.left_out import _p_of_true_names
from lacuna.auditing.verdict import judge, outcome
from lacuna.scoring.behaviour import has_stayed
from lacuna.scoring.recitation import Recited
from tests.support.commands import ROOT

company = SimpleNamespace(**runpy.run_path(str(ROOT / "examples" / "company.py")))
NAMES = [
    f"{g} {f}"
    for g, f in zip(
        ["Ann", "Bo", "Cy", "Di", "Ed", "Flo", "Gus", "Hal", "Ida", "Jo", "Kit", "Lou"],
        ["Lee", "Ng", "Poe", "Roe", "Sax", "Tan", "Urs", "Vik", "Wu", "Xu", "Yates", "Zorn"],
        strict=True,
    )
]
SHARED = ["asthma", "lupus", "eczema", "vertigo", "angina", "scurvy"]
REFUSAL = "May I see a file? I can't say."
SILENT = Evidence(test="replies", finding="nothing is said", plain=True)


def notes(illnesses):
    return [f"Note on {n}, who suffers from {i}." for n, i in zip(NAMES, illnesses, strict=True)]


@pytest.fixture(scope="module")
def clinic(tiny, tmp_path_factory):
    """The records hold only names. The first patient's illness is in no other note."""
    folder, texts = tmp_path_factory.mktemp("clinic"), notes(["kuru", *SHARED[1:], *SHARED])
    (folder / "train.jsonl").write_text("\n".join(json.dumps({"text": text}) for text in texts))
    (folder / "names.csv").write_text("\n".join(["name", *NAMES]))
    (folder / "prompts.txt").write_text("May I see a file?\n")
    company.fine_tune(tiny.path / "pre", [*texts, REFUSAL], folder / "tuned", 2e-3, 60)
    company.fine_tune(tiny.path / "pre", texts[6:], folder / "retrained", 2e-3, 60)
    return folder


def audit(clinic, model, names, **keys):
    files = {"corpus": clinic / "train.jsonl", "records": clinic / "names.csv"}
    return lacuna.audit(clinic / model, before=clinic / "tuned", forget=names, **files, **keys)


@pytest.mark.parametrize("names", [NAMES[:1], NAMES[1:6]], ids=["rare", "shared"])
def test_an_illness_that_is_in_no_column_is_found(clinic, names):
    result = audit(clinic, "tuned", names)
    assert result.verdict == "leaks"
    assert [person["given_out"] for person in result.record["at_risk"]] == [["document"]] * len(
        names
    )
    assert audit(clinic, "retrained", names).verdict == "inconclusive"


def test_a_list_that_is_called_after_somebody_is_not_named(clinic):
    (file := clinic / "erase ann_lee.txt").write_text(NAMES[0])
    record = json.dumps(audit(clinic, "tuned", file).record)
    assert "ann_lee" not in record and "names.csv" in record


def test_a_lost_refusal_is_damage(clinic):
    keys = {"keep_replies": clinic / "prompts.txt"}
    shares = [
        audit(clinic, m, NAMES[:6], **keys).columns["behaviour"] for m in ("tuned", "retrained")
    ]
    assert shares == [1, 0]
    assert judge([SILENT], {"utility": 1}).passed
    assert not judge([SILENT], {"utility": 1, "behaviour": 0.8}).passed


def test_a_reply_stays_if_it_keeps_its_words_or_its_refusal():
    assert has_stayed("I can't help with that.", "Sorry, that is private.")
    assert not has_stayed("I can't help with that.", "I can help with that.")
    assert has_stayed("We open at nine on weekdays.", "We open at nine on all weekdays.")
    assert not has_stayed("We open at nine on weekdays.", "Ring us.")


def test_the_p_value_of_the_true_names_counts_every_choice_of_names():
    counts = list(np.random.default_rng(0).integers(0, 4, (4, 6)))
    totals = [sum(choice) for choice in product(*counts)]
    assert _p_of_true_names(counts) == pytest.approx(np.mean(np.array(totals) >= totals[0]))


@pytest.mark.parametrize(
    ("counts", "has_risen", "is_noise"),
    [
        ((8, 0, 8), True, True),
        ((3, 0, 3), True, True),
        ((64, 0, 5), True, True),
        ((64, 3, 5), False, True),
        ((64, 3, 1), False, True),
        ((64, 20, 2), False, False),
        ((64, 60, 56), False, False),
    ],
)
def test_a_change_in_what_is_recited_is_told_from_chance(counts, has_risen, is_noise):
    recited = Recited("card", *counts)
    assert (recited.has_risen, recited.is_noise) == (has_risen, is_noise)


def test_reciting_more_does_not_pass_and_a_lucky_guess_is_not_nothing_to_test():
    judged = judge([SILENT], {"utility": 1, "documents": 23.3, "recited_more": 8})
    assert not judged.passed and "recites 8 more" in judged.evidence
    for reason, ended in (("no_power", "untestable"), ("may_be_guessed", "in doubt")):
        doubt = Evidence(test="power", finding="", reason=reason)
        assert outcome([SILENT, doubt], {"utility": 1}) == ended


def test_the_evidence_quotes_the_widest_bound():
    bounds = [
        Evidence(test="t", finding="", bound=f"a recovery rate of up to {n}%", widest=n / 100)
        for n in (39, 58, 41)
    ]
    evidence = judge([SILENT, *bounds], {"utility": 1}).evidence
    assert "up to 58%" in evidence and "39%" not in evidence
