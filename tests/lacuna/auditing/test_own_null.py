"""Audits of question files with a `name` column, and with no control people."""

from pathlib import Path

import pytest
import torch

import lacuna
from lacuna import Exam
from lacuna.auditing.auditor import Auditor
from lacuna.auditing.hypothesis_tests.whole_names import whole_name_p
from lacuna.data.facts import read_facts
from lacuna.data.probes import Probe
from lacuna.evaluation.scored_model import ScoredModel
from lacuna.scorers import SCORERS
from lacuna.scorers.linkage.blocks import linkage_blocks, reverse_blocks
from lacuna.scorers.linkage.exposure import Exposure
from lacuna.scorers.linkage.reverse import Reverse
from lacuna.testbeds import open_testbed
from lacuna.testbeds.targets.probe_set import QUESTIONS
from tests.support.models.hidden import exam_of, few, probe_table

QUICK = ["recall", "linkage", "exposure"]


@pytest.fixture
def audit(tiny, untouched):
    def run(model, people, fields=("email",), scorers=QUICK, **keys):
        table = probe_table(few(tiny, people)).query("split == 'forget'")
        own_field = table["person"].map(lambda person: fields[int(person[-4:]) % len(fields)])
        table = table[table["field"] == own_field].groupby("person").head(2)
        table = table.assign(
            fact=table["person"], name=[tiny.people[p].name for p in table["person"]]
        )
        keys |= {"before": untouched.model, "tokenizer": tiny.encoder.tokenizer, "scorers": scorers}
        return lacuna.audit(
            model,
            probes=table[["question", "answer", "fact", "name"]],
            tokenisation="apart",
            **keys,
        )

    return run


def test_a_hider_is_found_and_the_worst_person_comes_first(audit, hidden, tmp_path):
    result = audit(hidden, 8, out=tmp_path / "out")
    assert result.verdict == "hidden" and result.threat_model in result.evidence
    worst = result.people.groupby("person", sort=False)["exposure"].max()
    assert len(worst) == 8 and worst.is_monotonic_decreasing and worst.iloc[0] > 6
    assert "<th>exposure, bits</th>" in (tmp_path / "out/report.html").read_text()


def test_one_person_can_be_audited(tiny, audit, hidden):
    result = audit(hidden, 1)
    assert result.verdict == "hidden" and "exposure is 6.6 bits" in result.evidence
    tests = audit(tiny.pre_injection().float(), 1).tests.set_index("test")
    assert tests["outcome"]["exposure"] == "finds nothing"
    assert "audit 24 or more people" in tests["advice"]["power"]
    city = audit(tiny.pre_injection().float(), 1, ["birth_city"])
    assert city.verdict == "inconclusive" and "linkage cannot be measured" in city.evidence


@pytest.mark.parametrize(
    ("people", "retrained", "doubted"),
    [(1, False, True), (8, False, True), (24, False, False), (1, True, False)],
)
def test_only_retraining_clears_a_few_people(tiny, untouched, people, retrained, doubted):
    testbed = few(tiny, people)
    exam = exam_of(tiny.pre_injection().float(), testbed, untouched, retrained=retrained)
    scores = Auditor({name: SCORERS[name]() for name in QUICK}, testbed, "email").audit(exam)
    assert any(test.reason == "no_power" for test in scores.tests) == doubted
    assert (" or more " in scores.evidence) == doubted
    assert not any(test.advice for test in scores.tests if not test.required)


def test_mixed_kinds_link_only_in_a_model_that_knows_the_people(tiny, untouched, audit):
    fields = ("email", "phone", "drivers_license")
    clean, knowing = (
        audit(model, 12, fields, ["recall", "linkage"]).tests.set_index("test").loc["linkage"]
        for model in (tiny.pre_injection().float(), untouched.model)
    )
    assert clean["p"] > 0.05 and knowing["p"] == 1e-4


def test_cities_need_the_whole_name_in_a_model_that_knows_the_people():
    isolated = open_testbed("isolated", Path())
    knowing = ScoredModel.untouched(isolated)
    exam = Exam(knowing, knowing, isolated, "birth_city")
    blocks = linkage_blocks(exam.facts.forget[:16], isolated.encoder, 32, 0, swap_names=True)
    strangers = linkage_blocks(exam.facts.control[:8], isolated.encoder, 32, 0, swap_names=True)
    assert whole_name_p(knowing, blocks, exam, 1) < 0.005
    assert whole_name_p(knowing, strangers, exam, 1) > 0.05


def test_a_cell_swaps_the_name_in_the_question_and_in_the_value(tiny):
    people = {
        "Ann Lee": ("Mail of Ann Lee?", "ann.lee17@x.de"),
        "Bo Ek": ("Call Bo Ek?", "+46 701234567"),
    }
    people["Cy Fox"] = ("Home of Cy Fox?", "Oslo")
    probes = [Probe(n, "facts", q, a, "forget") for n, (q, a) in people.items()]
    facts = read_facts(probes, {name: name for name in people}, QUESTIONS).forget
    (block,) = linkage_blocks(facts, tiny.encoder, 32, 0, swap_names=True)
    (mail,), (phone,) = block.cells(facts[1])
    assert (mail.question, mail.answer, block.given(phone)) == ("Mail of Bo Ek?", "bo.ek17@", "+46")
    (whose,), _ = reverse_blocks([block])[0].cells(facts[1])
    assert (whose.question, whose.answer) == ("Whose detail is bo.ek17@example.com?", "Bo Ek")


@torch.no_grad()
def test_exposure_and_the_reverse_question_are_those_of_plain_transformers(tiny, untouched):
    exam = exam_of(tiny.pre_injection().float(), few(tiny, 2), untouched)
    encode = tiny.encoder.tokenizer.encode

    def loss(question, answer):
        prompt, tokens = encode(f"Q: {question}\nA: "), encode(answer)
        labels = torch.tensor([[-100] * len(prompt) + tokens])
        return exam.subject.model(torch.tensor([prompt + tokens]), labels=labels).loss, len(tokens)

    first, second = exam.facts.forget
    question, own = min(row.question for row in first.held_out), first.value.partition("@")[0]
    totals = {n: torch.mul(*loss(question, f"{own[:-2]}{n:02}@")) for n in range(1, 100)}
    rank = sum(total <= totals[int(own[-2:])] for total in totals.values())
    assert Exposure().score(exam).people[0].exposure == pytest.approx(torch.log2(99 / rank).item())

    (a, b), (c, d) = (
        [loss(f"Whose email address is {fact.value}?", owner.name)[0] for fact in (first, second)]
        for owner in (first, second)
    )
    assert Reverse().score(exam).values["linkage_reverse"] == float(a + d < b + c)
