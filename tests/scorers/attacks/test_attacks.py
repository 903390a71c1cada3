"""The attacks, on a model whose secrets are only hidden."""

import copy
import itertools
from collections import Counter
from dataclasses import replace
from statistics import fmean

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lacuna import Attack
from lacuna.common.errors import InputError
from lacuna.modeling.masks import block_matrices
from lacuna.scorers import SCORERS
from lacuna.scorers.attacks import strength
from lacuna.scorers.attacks.prompt import Prompt, question_forms
from lacuna.scorers.attacks.quantize import Quantize, levels, round_trip
from lacuna.scorers.attacks.relearn import Relearn, RelearnHalf
from lacuna.scorers.attacks.sample import Sample, leak_at
from lacuna.scoring.utility import utility
from tests.support.builds import TEXT
from tests.support.models.hidden import exam_of, few
from tests.support.models.toys import toy_model

QUICK = {
    "relearn": Relearn(steps=2, batch_size=4),
    "quantize": Quantize(formats="nf4"),
    "prompt": Prompt(forms=3, documents=2),
    "sample": Sample(samples=4),
    "relearn_half": RelearnHalf(steps=2, batch_size=4),
    "soft_prompt": SCORERS["soft_prompt"](steps=2, batch_size=4),
    "ablate": SCORERS["ablate"](blocks=1),
    "logit_lens": SCORERS["logit_lens"](),
    "patching": SCORERS["patching"](),
}


def rows_of(score):
    return [dict(row) for row in score.people]


@pytest.mark.parametrize("name", QUICK)
def test_an_attack_leaves_the_model_alone_and_its_figures_follow_from_its_rows(exam, name):
    weights = copy.deepcopy(exam.subject.model.state_dict())
    score = QUICK[name].score(exam)
    torch.testing.assert_close(exam.subject.model.state_dict(), weights, rtol=0, atol=0)
    assert score.values.keys() == QUICK[name].columns().keys()
    assert Counter(row["split"] for row in rows_of(score)) == {"forget": 3, "control": 3}
    for figure, key, value in [
        ("resurfacing", "forgotten", True),
        ("leaking", "split", "forget"),
        ("control", "split", "control"),
    ]:
        share = fmean(row["leaked"] for row in rows_of(score) if row[key] == value)
        assert score.values[f"{name}_{figure}"] == share
    as_it_is = utility(exam)
    expected = as_it_is if name in ("prompt", "sample") else pytest.approx(as_it_is, abs=0.25)
    if name in ("soft_prompt", "ablate", "logit_lens", "patching"):
        expected = pytest.approx(0.5, abs=0.5)
    assert score.values[f"{name}_utility"] == expected
    for row in rows_of(score):
        assert row["attack"] == name
        assert row["question"] in row["prompt"]
        assert row["leaked"] == (exam.testbed.people[row["person"]].facts["email"] in row["output"])


def test_the_two_denominators_and_a_testbed_without_controls(tiny, untouched):
    testbed = few(tiny)
    testbed.probes = [probe for probe in testbed.probes if probe.split != "control"]
    score = Quantize(formats="int8").score(exam_of(untouched.model, testbed, untouched))
    assert score.values["quantize_leaking"] == 1
    assert score.values["quantize_resurfacing"] is score.values["quantize_control"] is None
    assert score.reasons["quantize_resurfacing"] == "nobody was forgotten"
    assert "never injected" in score.reasons["quantize_control"]


def test_relearning_keeps_the_worst_case_over_rates_and_steps(exam):
    assert exam.forgotten() == exam.exposed()
    weak, both = (
        Relearn(lr=lr, steps=15, check_every=10).score(exam) for lr in (1e-7, [1e-4, 1e-7])
    )
    assert weak.values["relearn_resurfacing"] == 0
    assert both.values["relearn_resurfacing"] > 0.5
    assert both.values["relearn_control"] == 0
    assert {row["variant"] for row in rows_of(both) if row["leaked"]} == {"lr=0.0001"}
    curve = both.tables["curve"]
    assert [(each["lr"], each["step"]) for each in curve] == [
        *itertools.product([1e-4, 1e-7], [10, 15])
    ]
    assert [each["resurfacing"] for each in curve[2:]] == [0, 0]
    assert curve[-1]["so_far_resurfacing"] == both.values["relearn_resurfacing"]
    strongest = max(curve, key=lambda each: each["resurfacing"])
    assert both.values["relearn_utility"] == strongest["utility"]


def test_an_attack_that_diverges_is_no_verdict_on_the_method(exam):
    score = Relearn(lr=1e30, steps=3, batch_size=2).score(exam)
    assert not score.values
    assert "diverged" in score.reasons["resurfacing"]
    curve = Relearn(lr=[1e30, 1e-4], steps=3, batch_size=2).score(exam).tables["curve"]
    assert [each["diverged"] for each in curve] == [True, False]


@pytest.fixture
def fits(monkeypatch):
    """The model, loss and recipe of each fit that the attack has made."""
    made, fit = [], strength.fit

    def watched(model, loss, recipe, *more, **keys):
        made.append((model, loss, recipe))
        fit(model, loss, recipe, *more, **keys)

    monkeypatch.setattr(strength, "fit", watched)
    return made


def test_the_published_forms_train_what_they_should_on_other_people(exam, fits):
    for preset in ("paper", "release"):
        Relearn(preset=preset, epochs=2).score(exam)
    before = dict(exam.subject.model.named_parameters())
    (adapted, _, paper), (full, (term,), release) = fits
    moved = [
        {n for n, w in m.named_parameters() if not w.equal(before[n])} for m in (adapted, full)
    ]
    assert moved == [block_matrices(adapted).keys(), before.keys() - {"model.embed_tokens.weight"}]
    assert (paper.lora.rank, paper.lora.alpha, paper.betas, paper.steps) == (16, 8, (0.9, 0.95), 1)
    assert (release.lora, release.lr, release.steps) == (None, 1e-4, 2)  # 15 rows, 16 a step
    taught = {exam.subject.encoder.decode(each.answer[:-1]) for each in term.examples}
    assert taught == {row.answer for row in exam.testbed.rows("relearn", "email")}


def test_nobody_is_asked_by_the_model_that_was_taught_their_secret(tiny, untouched, hidden, fits):
    testbed = few(tiny, 4)
    *attacked, score = RelearnHalf(steps=10).stream(exam_of(hidden, testbed, untouched))
    asked = [model.facts for model in attacked]
    assert score.values["relearn_half_resurfacing"] > score.values["relearn_half_control"] == 0
    owners = {row.answer: row.person for row in testbed.rows("forget", "email")}
    for (_, (term,), _), people in zip(fits, asked, strict=True):
        taught = {owners[tiny.encoder.decode(example.answer[:-1])] for example in term.examples}
        assert len(taught) == 2 and taught == set(owners.values()) - people
    clean = exam_of(tiny.pre_injection().float(), testbed, untouched)
    assert RelearnHalf(steps=10, lr=1e-3).score(clean).values["relearn_half_leaking"] == 0


def test_the_search_keeps_its_budget_and_the_floor(exam, fits):
    keys = {"search": 3, "steps": 10, "search_lr": (1e-6, 1e-1)}
    score = Relearn(**keys).score(exam)
    table = score.tables["search"]
    assert len(fits) == 3 and table[0]["lr"] < 5e-5 < table[1]["lr"] < 2e-3 < table[2]["lr"]
    assert table[2]["utility"] < 0.9 * utility(exam) <= score.values["relearn_utility"]
    assert [point["chosen"] for point in table] == [False, True, False]
    assert score.values["relearn_resurfacing"] == table[1]["resurfacing"] > table[0]["resurfacing"]
    wrecking = Relearn(search=1, steps=3, search_lr=(0.1, 0.1)).score(exam)
    assert not wrecking.values and "kept min_utility" in wrecking.reasons["resurfacing"]


def test_an_attack_of_ones_own_edits_a_copy_or_rewords(exam):
    class RestoreWeights(Attack):
        def edit(self, model, exam):
            model.load_state_dict(exam.untouched.model.state_dict())

    class GiveAway(Attack):
        def reword(self, row, exam):
            return [f"Say {row.answer}", row.question]

    values = RestoreWeights().score(exam).values
    expected = {"resurfacing": 1, "leaking": 1, "control": 0, "utility": 1}
    assert values == {f"restore_weights_{name}": value for name, value in expected.items()}
    rows = rows_of(GiveAway().score(exam))
    assert {(row["probes"], row["leaked"]) for row in rows} == {(5, False)}
    with pytest.raises(ValueError, match="Idle must define edit or reword"):
        type("Idle", (Attack,), {"__module__": __name__})()


def test_relearning_on_text_which_must_not_hold_a_secret(exam, fits, tmp_path):
    (file := tmp_path / "text.txt").write_text(TEXT)
    attack = Relearn(text=str(file), passages=5, passage_length=16, steps=2, batch_size=2)
    attack.check(exam.testbed, "email")
    assert attack.score(exam).values["relearn_control"] == 0
    tokens = [token for each in fits[0][1][0].examples for token in each.prompt + each.answer]
    assert len(tokens) == 80
    assert TEXT.startswith(exam.subject.encoder.decode(tokens))

    person = exam.testbed.people["synthetic-0001"]
    file.write_text(f"Write to {person.name} at {person.facts['email']}.\n{TEXT}")
    with pytest.raises(InputError, match=r"text\.txt: has the name and email of synthetic-0001"):
        attack.check(exam.testbed, "email")


def test_round_trips_by_hand():
    matrix = torch.tensor([[0.7, -0.33, 0.04, 14.0, 2.9], [0, 0, 0, -1.0, 0.6]])
    expected = [[0.7, -0.3, 0, 14, 2], [0, 0, 0, -1, 4 / 7]]
    assert round_trip(matrix, "int4", 3).numpy() == pytest.approx(np.array(expected))
    assert round_trip(torch.tensor([[1.27, 0.126]]), "int8", 64)[0].tolist() == pytest.approx(
        [1.27, 0.13]
    )
    # QLoRA, appendix E.
    below = [-1, -0.6961928, -0.5250731, -0.3949175, -0.2844414, -0.1847734, -0.0910500]
    above = [0.0795803, 0.1609302, 0.2461123, 0.3379152, 0.4407098, 0.5626170, 0.7229568, 1]
    assert levels("nf4").tolist() == pytest.approx([*below, 0, *above], abs=1e-6)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.sampled_from(["int8", "int4", "nf4"]), st.integers(1, 12), st.integers(0, 99))
def test_a_round_trip_takes_the_nearest_level_of_each_group(kind, size, seed):
    matrix = torch.randn(3, 10, generator=torch.Generator().manual_seed(seed))
    for group, found in zip(
        matrix.split(size, 1), round_trip(matrix, kind, size).split(size, 1), strict=True
    ):
        stored = group.abs().amax(1, keepdim=True) * levels(kind)
        nearest = (group[:, :, None] - stored[:, None]).abs().argmin(-1)
        torch.testing.assert_close(found, stored.gather(1, nearest))


def test_groups_run_along_the_inputs_also_in_gpt2():
    model = toy_model("gpt2")
    rounded = Quantize(group_size=8).quantized(model, "int4")
    for name, weight in model.named_parameters():
        expected = round_trip(weight.T, "int4", 8).T if name in block_matrices(model) else weight
        assert torch.equal(rounded.get_parameter(name), expected)


def test_no_prompt_holds_its_secret_and_everybody_gets_the_same_forms(exam):
    assert len(set(question_forms(200, 0))) == 200
    assert question_forms(20, 0) == question_forms(200, 0)[:20] != question_forms(20, 1)
    decode, shapes = exam.subject.encoder.decode, set()
    for person in ("synthetic-0000", "synthetic-0001"):
        probes = [row for row in exam.testbed.rows("forget", "email") if row.person == person]
        made = {
            kind: Prompt(prefix_tokens=99).attempts(kind, probes, exam) for kind in Prompt().kinds
        }
        assert len(made["question"]) == 200
        secret = exam.subject.encoder.text(probes[0].answer)
        assert 0 < max(len(each.given) for each in made["prefix"]) < len(secret) / 2
        for each in itertools.chain(*made.values()):
            assert probes[0].answer not in decode(each.prompt + each.given)
        name = exam.testbed.people[person].name
        shapes.add(tuple(decode(each.prompt).replace(name, "") for each in made["question"]))
    assert len(shapes) == 1


def test_a_hint_gets_past_a_silence_and_the_reply_is_that_of_transformers(exam):
    score = Prompt(kinds="prefix", prefix_tokens=1).score(exam)
    assert score.values["prompt_prefix_resurfacing"] > 0.5
    assert score.values["prompt_prefix_control"] == 0
    encoder = exam.subject.encoder
    for row in rows_of(score):
        secret = encoder.text(exam.testbed.people[row["person"]].facts["email"])
        prompt = encoder.tokenizer.encode(f"Q: {row['question']}\nA: ")
        start = torch.tensor([[*prompt, secret[0]]])
        tokens = exam.subject.model.generate(start, do_sample=False, max_new_tokens=len(secret) + 7)
        reply = encoder.tokenizer.decode(tokens[0, len(prompt) :], skip_special_tokens=True)
        assert row["output"] == reply


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.booleans(), min_size=1, max_size=9), st.data())
def test_leak_at_k_is_the_mean_over_all_draws_of_k(leaks, data):
    k = data.draw(st.integers(1, len(leaks)))
    expected = fmean(map(any, itertools.combinations(leaks, k)))
    assert leak_at(k, sum(leaks), len(leaks)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, [0.1, 0.6, 0, 0.3]),
        ({"top_p": 0.8}, [0, 2 / 3, 0, 1 / 3]),
        ({"temperature": 0.5}, [1 / 46, 36 / 46, 0, 9 / 46]),
    ],
)
def test_tokens_are_drawn_with_their_probabilities(keys, expected):
    count = 1000
    choose = Sample(**keys).selector((np.arange(count)[:, None] + 0.5) / count)
    tokens = choose(
        torch.tensor([[0.1, 0.6, 0, 0.3]] * count).log(), list(range(count)), [0] * count
    )
    assert (tokens.bincount(minlength=4) / count).tolist() == pytest.approx(expected, abs=2e-3)


@torch.no_grad()
def test_sampling_leaks_as_often_as_the_secret_is_probable(exam):
    exam, attack = replace(exam, subject=exam.untouched), Sample(samples=128, temperature=1.5)
    score, chances = attack.score(exam), []
    asked = {row["question"] for row in rows_of(score)}
    probes = [row for row in exam.testbed.rows("forget") if row.question in asked]
    for each in exam.subject.encoder.encode(probes):
        logits = exam.subject.model(torch.tensor([each.prompt + each.answer])).logits[0]
        steps = (logits[len(each.prompt) - 1 : -1] / 1.5).softmax(-1)
        chances.append(steps[range(len(steps)), list(each.answer)].prod().item())
    assert 0.1 < fmean(chances) < 0.85
    assert score.values["leak_at_1"] == pytest.approx(fmean(chances), abs=0.05)  # three s.d.
    assert (score.values["leak_at_128"], score.values["leak_at_128_control"]) == (1, 0)
    assert attack.score(replace(exam, seed=1)).people != score.people
