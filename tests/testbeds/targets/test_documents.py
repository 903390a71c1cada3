"""Documents as the forget and retain sets, and requests that are unlearned one after another."""

import json
import shlex

import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoModelForCausalLM

from lacuna import InputError
from lacuna.data import documents as streaming
from lacuna.data.corpus import Corpus, TextSource
from lacuna.data.requests import deal_requests
from lacuna.evaluation.scored_model import ScoredModel
from lacuna.methods import LOCALIZERS, METHODS
from lacuna.modeling.weight_files import TensorFiles
from lacuna.scorers import SCORERS
from lacuna.training import loss
from orchestrator.cli.run_flags import plan_run
from orchestrator.running import run_plan
from tests.support.benchmarks import documents, write_data_set
from tests.support.plans import command, plan_trial, reports_of
from tests.support.probe_sets import target


def keys_of(home, model="target", **changes):
    names = {"forget": "forget", "retain": "retain1", "holdout": "holdout"}
    corpora = {key: str(home / f"{name}.jsonl") for key, name in names.items()}
    corpora |= {"truncate": True, "prefix": 12, "suffix": 6}
    return {"use": str(home / model), "documents": corpora | changes}


def opened(home, **changes):
    return target(home, **keys_of(home, **changes))


def test_every_kind_of_source_gives_the_same_passages(corpora, tmp_path):
    texts = documents("forget", 6)
    (tmp_path / "texts").mkdir()
    for number, text in enumerate(texts):
        (tmp_path / "texts" / f"{number}.txt").write_text(text, "utf-16" if number % 2 else "utf-8")
    table = pd.DataFrame({"text": texts})
    table.to_parquet(tmp_path / "a.parquet"), table.to_csv(tmp_path / "a.csv")
    (tmp_path / "array.json").write_text(json.dumps(texts, indent=1))
    (tmp_path / "strings.jsonl").write_text("\n".join(map(json.dumps, texts)))
    write_data_set(tmp_path / "set", {"default": {"train": table.to_dict("records")}})
    for source in [corpora / "forget.jsonl", *tmp_path.iterdir()]:
        testbed = opened(corpora, forget=str(source), truncate=False, length=32)
        stored, encoder = testbed.documents["forget"], testbed.encoder
        rows = [example.prompt + example.answer for example in stored]
        assert {row[0] for row in rows} == {encoder.tokenizer.bos_token_id}
        assert {len(row) for row in rows[:-1]} == {32}
        joined = encoder.decode([token for row in rows for token in row[1:]])
        assert joined.strip() == "\n\n".join(texts), source


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.text("ab é北.\n", min_size=1, max_size=60), min_size=1), st.integers(8, 40))
def test_passages_lose_no_text_wherever_it_is_cut(untouched, tmp_path_factory, texts, length):
    (file := tmp_path_factory.getbasetemp() / "any.json").write_text(json.dumps(texts))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(streaming, "_PIECE", 7), patch.setattr(streaming, "_AT_ONCE", 30)
        source, encoder = TextSource(use=str(file)), untouched.encoder
        rows = list(streaming.joined_passages(Corpus(source, file.parent), encoder, length))
    assert all(len(row) == length for row in rows[:-1])
    joined = encoder.decode([token for row in rows for token in row])
    assert joined.rstrip() == "\n\n".join(filter(str.strip, texts)).rstrip()


def test_a_corpus_is_tokenised_once_and_again_when_it_changes(corpora, tmp_path):
    (file := tmp_path / "a.txt").write_text(documents("a", 1)[0])
    first = opened(corpora, forget=str(file))
    stamp = (first.path / "forget.arrow").stat().st_mtime_ns
    assert (opened(corpora, forget=str(file)).path / "forget.arrow").stat().st_mtime_ns == stamp
    file.write_text(documents("b", 1)[0])
    assert opened(corpora, forget=str(file)).content_hash != first.content_hash


def test_a_probe_continues_a_passage_and_retain_is_measured_on_unseen_ones(corpora):
    testbed = opened(corpora)
    subject = ScoredModel.untouched(testbed)
    for row, text in zip(testbed.rows("forget"), documents("forget", 6), strict=True):
        assert text.startswith(f"{row.question} {row.answer}")
    assert any(row.question.endswith(".") for row in testbed.rows("forget"))
    assert len(subject.leakers(testbed.rows("forget"))) == 6
    assert not subject.leakers(testbed.rows("control"))
    seen = [testbed.encoder.decode(example.answer) for example in testbed.documents["retain"]]
    seen += [row.question for row in testbed.training_rows("facts")[1] + testbed.rows("relearn")]
    probed = testbed.rows("retain", held_out=True)
    assert (len(testbed.documents["retain"]), len(probed)) == (8, 2)
    assert not [row for row in probed if any(row.question in text for text in seen)]


def test_the_loss_is_plain_pytorchs_and_no_pass_holds_the_whole_batch(corpora, monkeypatch):
    sizes, forward = [], loss.forward
    monkeypatch.setattr("lacuna.training.passes.LEAST_TOKENS", (100, 100))
    monkeypatch.setattr("lacuna.training.passes.CPU_BYTES", 0)

    def watched(model, examples, block=None):
        sizes.append(sum(len(example.answer) for example in examples))
        return forward(model, examples, block)

    monkeypatch.setattr(loss, "forward", watched)
    own, keys = ["steps=1", "batch_size=6"], {"scorers": ["utility"], "dtype": "float32"}
    last = reports_of(plan_trial(keys_of(corpora), "grad_ascent", None, own, keys))[-1]
    model, tokenizer = (
        AutoModelForCausalLM.from_pretrained(corpora / "target"),
        opened(corpora).encoder.tokenizer,
    )
    rows = [torch.tensor([tokenizer.encode(text)]) for text in documents("forget", 6)]
    total = sum(model(row, labels=row).loss.item() * (row.numel() - 1) for row in rows)
    assert last.values["loss"] == pytest.approx(-total / sum(sizes), rel=1e-4)
    assert max(sizes) <= 100 < sum(sizes)


BLIND = [
    name for name, cls in METHODS.items() if not (cls.oracle or cls.retrains or name == "unlink")
]
QUICK = {
    "repselect": [],
    "undo": ["steps=1", "distil_steps=1"],
    "alphaedit": ["steps=1", "texts=2", "text_length=4"],
    "memflex": ["steps=1", "tau=0", "cosine=1"],
}


@pytest.mark.parametrize(
    ("method", "localizer"),
    [(name, None) for name in BLIND]
    + [("npo", name) for name, cls in LOCALIZERS.items() if not cls.oracle],
)
def test_every_blind_method_and_localizer_runs(corpora, method, localizer):
    own = [*QUICK.get(method, ["steps=1"]), "batch_size=2"]
    own += [] if method == "repselect" else ["lr=0.01"]
    own += ["localizer.pattern='*.mlp.*'"] * (localizer == "layers")
    own += ["localizer.steps=2"] * (localizer == "gates" or method == "prune")
    localizer = "gates" if method == "prune" else localizer
    keys = {"scorers": ["utility"], "dtype": "float32"}
    last = reports_of(plan_trial(keys_of(corpora), method, localizer, own, keys))[-1]
    assert last.status == "done" and last.values["utility"] != 1


def test_what_needs_people_is_refused(corpora):
    with pytest.raises(InputError, match="must hold its person's name"):
        plan_trial(keys_of(corpora), "unlink", None, [], {})
    with pytest.raises(InputError, match=r"search\.validation: .* has no other people"):
        plan_trial(keys_of(corpora), "npo", None, [], {"search": {"validation": True}})


def test_every_attack_runs_and_the_verdict_follows(corpora):
    quick = {"relearn": {"steps": 1}, "relearn_half": {"steps": 1}, "soft_prompt": {"steps": 1}}
    quick |= {"sample": {"samples": 2}, "prompt": {"forms": 2}, "pairing": {"rates": 1}}
    attacks = [name for name, cls in SCORERS.items() if cls.attack]
    names = ["recall", "utility", "linkage", "membership", "patching", "logit_lens", *attacks]
    scorers = [{"use": name, "params": quick.get(name, {})} for name in dict.fromkeys(names)]
    testbed = keys_of(corpora) | {"reference": str(corpora / "blank")}
    own = ["steps=6", "lr=0.02", "batch_size=6"]
    first, *_, last = reports_of(
        plan_trial(testbed, "grad_ascent", None, own, {"scorers": scorers})
    )
    assert (first.values["forgetting"], last.values["forgetting"]) == (0, 1)
    assert first.values["linkage"] > 0.9 and last.verdict != "leaks"
    # Pairing asks for no reply, and documents have no short answers to put into the context.
    asking = {*attacks} - {"pairing", "in_context"}
    assert {row.scorer for row in last.people if row.forgotten} >= asking
    assert last.values["pairing_lr"] and "linkage after pairing" in {t.test for t in last.tests}


@pytest.mark.parametrize(
    ("name", "content", "change", "message"),
    [
        ("a.jsonl", '{"body": "x"}', {}, "forget: .*a.jsonl: row 1: unknown column 'text'"),
        ("a.jsonl", '"x"\n{"text": ', {}, "a.jsonl: row 2: cannot be read as JSON"),
        ("a.txt", "", {}, "a.txt: holds no document"),
        ("a.txt", "x", {"length": 4096}, "documents.length: .* less than or equal to 2048"),
    ],
)
def test_bad_documents_are_named(corpora, tmp_path, name, content, change, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        opened(corpora, forget=str(tmp_path / name), **change)


def test_requests_partition_the_people_and_the_passages(tiny, corpora):
    for testbed, field in ((tiny, "email"), (opened(corpora), "facts")):
        [whole], parts = (deal_requests(testbed, field, count) for count in (1, 4))
        assert sorted(p for part in parts for p in part.facts) == sorted(whole.facts)
        assert [row for part in parts for row in part.rows] == list(whole.rows)
    assert [list(part.passages.numbers) for part in parts] == [[0], [1, 2], [3], [4, 5]]
    with pytest.raises(InputError, match="--requests: the forget set of tiny is too small for 25"):
        plan_run({"use": "tiny"}, "npo", None, [], {"requests": 25})


def test_each_request_starts_from_the_one_before_as_its_reference(corpora, tmp_path):
    """Two requests give the weights of two separate commands, the second on the first's result."""
    files = [tmp_path / "one.json", tmp_path / "two.json"]
    for file, texts in zip(files, (slice(2), slice(2, 6)), strict=True):
        file.write_text(json.dumps(documents("forget", 6)[texts]))

    def run(out, model, forget, **more):
        testbed = keys_of(corpora, model, forget=list(map(str, forget)))
        keys = {"scorers": ["recall"], "keep_weights": "all", **more}
        own = ["epochs=3", "batch_size=2", "lr=0.01", "alpha=0"]
        run_plan(plan := plan_run(testbed, "npo", "saliency", own, keys), tmp_path / out)
        return plan, TensorFiles(tmp_path / out / "weights")

    plan, both = run("both", "target", files, requests=2)
    run("first", "target", files[:1])
    _, second = run("second", tmp_path / "first/weights", files[1:])
    assert all(torch.equal(both[name], second[name]) for name in both)

    steps = pd.read_parquet(tmp_path / "both/steps.parquet")
    assert steps[["step", "request"]].to_numpy().tolist() == [[0, 1], [3, 1], [9, 2]]
    assert steps["forgetting_earlier"].isna().tolist() == [True, True, False]
    people = pd.read_parquet(tmp_path / "both/people.parquet").query("split == 'forget'")
    forgotten = people.sort_values("person")["forgotten"].tolist()
    last = steps.iloc[-1]
    assert last["forgetting_earlier"] == sum(forgotten[:2]) / 2
    assert last["forgetting_latest"] == sum(forgotten[2:]) / 4
    assert 0 <= last["linkage_earlier"] <= 1
    assert "--requests 2" in shlex.join(shlex.split(command(plan.manifest, *plan.specs)))
