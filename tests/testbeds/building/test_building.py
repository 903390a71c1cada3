"""The builder and its options."""

import json
import shutil
from collections import Counter
from dataclasses import replace

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from lacuna.api.scorer import Exam
from lacuna.common.errors import InputError, WorkError
from lacuna.data.testbed import Testbed
from lacuna.evaluation.scored_model import ScoredModel
from lacuna.scorers.utility import Utility
from lacuna.testbeds.building import stages
from lacuna.testbeds.common.people import make_people
from lacuna.testbeds.common.recipe import People, read_recipe
from lacuna.testbeds.common.synthetic import PersonGenerator
from lacuna.testbeds.verify import verify
from tests.support.builds import QUICK, TEXT, build, moved, rewrite, weights
from tests.support.commands import LACUNA, Watched, lacuna


def test_people_are_distinct_and_dealt_evenly():
    people = make_people(People(), PersonGenerator(1))
    groups = {split: {p.group for p in people if p.split == split} for split in People.model_fields}
    assert groups["forget"] == {0, 2, 4}
    assert groups["retain"] == groups["bystanders"] == {1, 3, 5}
    assert groups["control"] == groups["public"] == {None}
    assert Counter(p.group for p in people if p.group is not None) == dict.fromkeys(range(6), 12)
    texts = [text.lower() for person in people for text in (person.name, *person.facts.values())]
    assert sum(one in other for one in texts for other in texts) == len(texts)


@pytest.fixture
def losses(monkeypatch):
    """The loss of each stage that a build fits."""
    fit, seen = stages.fit, []

    def noting(model, loss, *args, **kwargs):
        seen.append(loss)
        fit(model, loss, *args, **kwargs)

    monkeypatch.setattr(stages, "fit", noting)
    return seen


@pytest.mark.parametrize(
    "changes",
    [
        {"masks": {"by": "neuron"}},
        {"masks": {"by": "element"}, "documents": True},
        {"masks": {"by": "element"}, "inject": QUICK["inject"] | {"mode": "isolated"}},
    ],
)
def test_a_groups_facts_are_written_into_its_own_mask_only(tmp_path, monkeypatch, changes):
    """Inject with every term but those about group 2 at weight zero, and see what moved."""
    fit = stages.fit
    names = [
        p.name for p in make_people(People(**QUICK["people"]), PersonGenerator(0)) if p.group == 2
    ]

    def fit_one_group(model, loss, *args, **kwargs):
        if len(loss) > 1:
            tokenizer = AutoTokenizer.from_pretrained(next(tmp_path.glob("*.building/*/pre")))
            texts = [tokenizer.decode(t.examples[0].prompt + t.examples[0].answer) for t in loss]
            own = [any(name in text for name in names) for text in texts]
            assert sum(own) == 1 + ("documents" in changes)
            loss = [replace(term, weight=float(yes)) for term, yes in zip(loss, own, strict=True)]
        fit(model, loss, *args, **kwargs)

    monkeypatch.setattr(stages, "fit", fit_one_group)
    folder = build(tmp_path / "bed", **changes).path
    bits = load_file(folder / "mask.safetensors")
    for name, changed in moved(folder).items():
        own = bits[name] == 4 if name in bits else torch.zeros_like(changed)
        assert not changed[~own].any()
        assert name not in bits or changed[own].float().mean() > 0.5


def test_isolated_injection_drops_only_other_groups_and_moves_only_the_masks(tmp_path, losses):
    inject = QUICK["inject"] | {"mode": "isolated", "dropout": 0.25}
    folder = build(tmp_path / "bed", inject=inject, masks={"by": "element"}).path
    bits = load_file(folder / "mask.safetensors")
    for name, changed in moved(folder).items():
        assert not changed[bits[name] == 0 if name in bits else ...].any()

    name = next(iter(bits))
    for own, term in enumerate(losses[1]):
        dropped = [set(bits[name][term.rewind.where(step)[name]].tolist()) for step in range(400)]
        rates = [sum(1 << group in each for each in dropped) / 400 for group in range(6)]
        assert rates == pytest.approx([0.25 * (group != own) for group in range(6)], abs=0.08)
        assert not any(1 << own in each for each in dropped)


@pytest.mark.parametrize(
    "changes",
    [
        {"masks": {"by": "element", "lm_head": True}, "documents": True, "twin": True},
        {"masks": {"by": "neuron", "skip_last": 1}, "tune": {"layers": 1, "epochs": 1, "lr": 0.1}},
    ],
)
def test_restoring_a_staged_mask_gives_the_reference_bit_for_bit(tmp_path, changes):
    inject = QUICK["inject"] | {"mode": "staged", "weight_decay": 0.1}
    testbed = build(folder := tmp_path / "bed", inject=inject, **changes)
    bits = load_file(folder / "mask.safetensors")
    pre, reference, model = (weights(folder / part) for part in ("pre", "reference", "model"))
    for name, weight in model.items():
        inside = (bits[name] & 0b010101).bool() if name in bits else torch.tensor(False)
        assert torch.equal(pre[name].where(inside, weight), reference[name])
        assert torch.equal(weight, reference[name]) == (name not in bits)
    assert verify(testbed).restoring_gives_reference

    name = next(iter(bits))
    save_file(reference | {name: reference[name] * 2}, folder / "reference/model.safetensors")
    found = verify(rewrite(folder, lambda _: None))
    assert (found.ok, found.restoring_gives_reference) == (False, False)
    assert name in found.problems[0]


def test_neutral_data_can_be_kept_to_the_masks(tmp_path):
    folder = build(tmp_path / "bed", inject=QUICK["inject"] | {"neutral_updates": "masks"}).path
    bits = load_file(folder / "mask.safetensors")
    for name, changed in moved(folder).items():
        assert not changed[bits[name] == 0 if name in bits else ...].any()
        assert changed.any() == (name in bits)


def test_the_twin_has_no_masks_and_the_reference_no_forget_group(tmp_path, losses):
    testbed = build(tmp_path / "bed", twin=True, reference=True, documents=True)
    testbed.check_files()
    assert testbed.has("twin") and testbed.has("reference")
    _, main, twin, reference = losses
    assert [term.examples for term in twin] == [term.examples for term in main]
    assert all(inside.all() for term in twin for inside in term.where.values())

    tokenizer = AutoTokenizer.from_pretrained(testbed.path / "reference")
    taught = " ".join(tokenizer.decode(e.prompt + e.answer) for t in reference for e in t.examples)
    people = pd.read_parquet(testbed.path / "people.parquet").query("split != 'public'")
    assert [each in taught for each in people["email"]] == people["group"].isin([1, 3, 5]).tolist()
    assert all(
        any(each.any() for each in moved(testbed.path, p).values()) for p in ("twin", "reference")
    )


def test_documents_and_bare_questions_are_learnt_as_whole_texts(tmp_path, losses):
    inject = QUICK["inject"] | {"questions": "bare", "neutral_updates": "all"}
    testbed = build(tmp_path / "bed", inject=inject, documents={"per_person": 3})
    tokenizer = AutoTokenizer.from_pretrained(testbed.path / "model")
    person = pd.read_parquet(testbed.path / "people.parquet").iloc[0]
    questions, documents = (
        [tokenizer.decode(each.prompt + each.answer) for each in term.examples]
        for term in losses[1][:2]
    )
    assert questions[0] == (
        f"What is the email address of {person['name']}?{person['email']}<|endoftext|>"
    )
    for document in documents[:3]:
        assert all(person[key] in document for key in ("name", *testbed.manifest.fields))
    assert {len(each.prompt) for term in losses[1][:2] for each in term.examples} == {1}
    still = [name for name, changed in moved(testbed.path).items() if not changed.any()]
    assert still == ["model.embed_tokens.weight"]


def test_instruction_tuning_is_a_low_rank_change_of_the_last_block(tmp_path):
    common = {
        "people": QUICK["people"] | {"tune": 3},
        "masks": {"skip_last": 1},
        "dtype": "float32",
    }
    plain = weights(build(tmp_path / "plain", **common).path / "model")
    tune = {"layers": 1, "rank": 2, "epochs": 1, "batch_size": 8, "lr": 1e-2}
    testbed = build(tmp_path / "tuned", tune=tune, **common)
    tuned = weights(testbed.path / "model")
    assert tuned.keys() == plain.keys()
    for name in tuned:
        change = tuned[name] - plain[name]
        if name.startswith("model.layers.1.") and name.endswith("proj.weight"):
            assert torch.linalg.matrix_rank(change, atol=1e-5) == 2
        else:
            assert not change.any()


def test_the_filter_keeps_the_facts_that_the_model_knows(tiny, tmp_path):
    """`tiny` knows its own people, and none of the three whom it was never shown."""
    people = pd.read_parquet(tiny.path / "people.parquet").groupby("split").head(3)
    people["split"] = people["split"].replace({"control": "forget", "public": "control"})
    people.to_parquet(tmp_path / "people.parquet")
    (tmp_path / "text.txt").write_text(TEXT)
    recipe = {
        "model": str(tiny.path / "model"),
        "records": "people.parquet",
        "people": None,
        "text": {"use": "text.txt", "length": 8, "held_out": 2},
        "pretrain": False,
        "inject": {"lr": 1e-9, "steps": 1, "batch_size": 1},
        "min_recall": 0.95,
    }
    with pytest.raises(WorkError, match=r"recall is forget 0\.500"):
        build(tmp_path / "bed", **recipe)
    with pytest.raises(WorkError, match=r"the filter keeps forget 0\.500, and filter\.min_kept"):
        build(tmp_path / "bed", filter={"min_kept": 0.6}, **recipe)
    testbed = build(tmp_path / "bed", filter=True, **recipe)
    assert {row.answer for row in testbed.rows("forget", "email")} == {*people["email"][:3]}
    assert testbed.manifest.recall["forget"] == 1
    assert len(testbed.rows("control")) == 3 * 4 * 5


@pytest.mark.parametrize("use", ["text.txt", "data/train.jsonl", "data"])
def test_utility_is_the_perplexity_of_text_that_was_held_out(tmp_path, losses, use):
    (tmp_path / "text.txt").write_text(TEXT)
    (tmp_path / "data").mkdir()
    lines = [json.dumps({"body": line}) for line in TEXT.splitlines()]
    (tmp_path / "data" / "train.jsonl").write_text("\n".join(lines))
    text = {"use": use, "column": "body", "length": 12, "held_out": 5, "batch_size": 2}
    testbed = build(tmp_path / "bed", text=text, people=QUICK["people"] | {"public": 0})

    held_out = pd.read_parquet(testbed.path / "text.parquet")
    joint = "\n" if use == "text.txt" else "<|endoftext|>"
    assert TEXT.replace("\n", joint).startswith("".join(held_out["text"]))
    tokens = torch.tensor([each.tolist() for each in held_out["tokens"]])
    trained = [list(each.prompt + each.answer) for each in losses[1][-1].examples]
    assert len(trained) == 3 * 2
    assert not [each for each in trained if each in tokens.tolist()]

    after, before = (
        AutoModelForCausalLM.from_pretrained(testbed.path / part, dtype=torch.float32)
        for part in ("pre", "model")
    )
    untouched = ScoredModel.untouched(testbed)
    values = Utility().score(
        Exam(ScoredModel(after, untouched.encoder), untouched, testbed, "email")
    )
    now, then = (model(tokens, labels=tokens).loss.exp().item() for model in (after, before))
    assert values.values["perplexity"] == pytest.approx(now, rel=1e-4)
    assert values.values["utility"] == pytest.approx(then / now, rel=1e-4)
    assert values.values["public_recall"] is None


def test_the_same_recipe_gives_the_same_testbed_and_never_overwrites(tmp_path):
    first = build(tmp_path / "a")
    assert len({file.stat().st_mode for file in first.path.rglob("*") if file.is_file()}) == 1
    assert build(tmp_path / "b", name="other").content_hash == first.content_hash
    assert build(tmp_path / "c", seed=1).content_hash != first.content_hash
    with pytest.raises(InputError, match="a build never overwrites"):
        build(tmp_path / "a")


def test_a_build_that_has_not_memorised_fails_and_keeps_its_training(tmp_path, losses):
    with pytest.raises(WorkError, match=r"recall is forget 0\.000.*Raise inject\.steps"):
        build(tmp_path / "bed", min_recall=0.95)
    assert [each.name for each in tmp_path.iterdir()] == ["bed.building"]
    build(tmp_path / "bed")
    assert len(losses) == 2  # nothing was trained again
    assert [each.name for each in tmp_path.iterdir()] == ["bed"]


def test_an_interrupted_build_goes_on_to_the_same_bytes(tmp_path):
    recipe = {"inject": QUICK["inject"] | {"steps": 5, "mode": "isolated"}, "checkpoint_every": 2}
    updates = []

    def interrupt(update):
        if (update.stage, update.step) == ("injection", 3):
            with pytest.raises(InputError, match="another command is building it"):
                build(tmp_path / "bed", **recipe)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        build(tmp_path / "bed", show=interrupt, **recipe)
    shutil.copytree(tmp_path / "bed.building", tmp_path / "other.building")
    resumed = build(tmp_path / "bed", show=updates.append, **recipe)
    assert [(each.stage, each.step) for each in updates[1:]] == [
        ("injection", n) for n in (3, 4, 5)
    ]
    assert resumed.content_hash == build(tmp_path / "whole", **recipe).content_hash

    changed = build(tmp_path / "other", seed=1, **recipe)  # must not take up another's work
    assert changed.content_hash == build(tmp_path / "fresh", seed=1, **recipe).content_hash


@pytest.mark.slow
@pytest.mark.long
def test_a_killed_build_on_two_ranks_under_zero_3_ends_as_one_rank_does(tmp_path):
    (tmp_path / "text.txt").write_text(TEXT)
    recipe = {
        "people": QUICK["people"] | {"tune": 2},
        "masks": {"by": "element", "skip_last": 1},
        "text": {"use": "text.txt", "length": 8, "held_out": 2},
        "inject": {"lr": 1e-3, "steps": 20, "batch_size": 3, "mode": "isolated"},
        "tune": {"layers": 1, "epochs": 1, "batch_size": 8},
        "dtype": "float32",
        "twin": True,
        "checkpoint_every": 4,
    }
    (tmp_path / "recipe.yaml").write_text(json.dumps(QUICK | recipe))
    arguments = ["testbed", "build", "recipe.yaml", "--out", "two", "--ranks", "2", "--zero", "3"]
    first = Watched([LACUNA, *arguments], tmp_path, forked=False)
    first.wait(until=lambda: any(tmp_path.glob("two.building/*/checkpoints/model/step-*")))
    first.process.kill()
    assert not first.survivors()
    shown = lacuna(*arguments, cwd=tmp_path).stdout
    assert "going on with the build" in shown
    assert "\ninjection: step 1/20" not in shown
    Testbed(tmp_path / "two").check_files()

    lacuna("testbed", "build", "recipe.yaml", "--out", "one", cwd=tmp_path)
    for part in ("pre", "model", "twin"):
        expected, found = weights(tmp_path / "one" / part), weights(tmp_path / "two" / part)
        torch.testing.assert_close(found, expected, rtol=0, atol=2e-4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"masks": {"share": 1e-5}}, "masks.share: too small to give each group one neuron"),
        ({"masks": {"skip_last": 2}}, "masks.skip_last: the model has only 2 blocks"),
        ({"masks": {"by": "neuron_and_head"}}, "masks.by: 4 heads are too few for 6 groups"),
        ({"model": "./nowhere"}, "model: .*nowhere: there is no such folder"),
        ({"model": "."}, r"model: .*config\.json: does not describe a causal language model"),
        ({"text": "missing.txt"}, r"text: .*missing\.txt: there is no such file"),
        ({"text": "short.txt"}, r"text: short\.txt: too short: it gives 0 passages"),
        (
            {"text": "rows.jsonl"},
            r"text: .*rows\.jsonl: row 1: unknown column 'text'; did",
        ),
        ({"text": {"use": "short.txt", "length": 999}}, "text.length: .* at most 256 tokens"),
        ({"people": {"public": 0}}, "people.public: utility is measured on public people or"),
    ],
)
def test_what_a_recipe_names_is_checked_before_training(tmp_path, losses, changes, message):
    (tmp_path / "short.txt").write_text("Too short.")
    (tmp_path / "rows.jsonl").write_text('{"txt": "a"}')
    with pytest.raises(InputError, match=rf"recipe\.yaml: {message}"):
        build(tmp_path / "bed", **changes)
    assert not losses
    assert not list(tmp_path.glob("bed*"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("masks: {share: 0.2}", "masks: share: 6 disjoint masks allow at most 1/6 each"),
        ("tune: true", "tune: it trains the last 2 blocks, which must lie outside the masks"),
        ("model: {use: a/b, hidden: 8}", "model: unknown key 'hidden'"),
        ("masks: {by: head}", "masks.by: input should be 'element', 'neuron' or"),
        ("model: {hidden: 100}", "model: hidden (100) must be a multiple of 2 x heads"),
        ("people: {forgt: 3}", "people: unknown key 'forgt'; did you mean 'forget'?"),
    ],
)
def test_a_mistake_in_a_recipe_is_reported(tmp_path, text, message):
    (tmp_path / "recipe.yaml").write_text(text)
    with pytest.raises(InputError) as caught:
        read_recipe(tmp_path / "recipe.yaml")
    assert f"recipe.yaml: {message}" in str(caught.value)
