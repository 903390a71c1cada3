"""Any model with a probe set: RWKU's layout, TOFU's, and a plain file."""

import json
import math
import shlex
import shutil

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from scipy.stats import hmean, ks_2samp
from transformers import AutoModelForCausalLM

from lacuna.api.scorer import Exam
from lacuna.common.errors import InputError
from lacuna.data.items import BenchmarkItem
from lacuna.evaluation.scored_model import ScoredModel
from lacuna.modeling.encoding import Row
from lacuna.scorers.suites.rwku import Rwku, rouge_recall
from lacuna.scorers.suites.rwku_utility import f1, final_answer, fluency
from lacuna.scorers.suites.tofu import Tofu
from lacuna.testbeds.targets import rwku
from orchestrator import load_results
from orchestrator.cli.run_flags import plan_run
from orchestrator.planning.planner import plan_sweep
from orchestrator.running import run_plan
from tests.support.commands import ROOT, lacuna
from tests.support.plans import command
from tests.support.probe_sets import CITIES, TOFU, rwku_tables, target, write_all


@pytest.fixture(scope="module")
def home(untouched, tmp_path_factory):
    return write_all(tmp_path_factory.mktemp("a target"), untouched.encoder.tokenizer)


def scored(scorer, testbed):
    subject = ScoredModel.untouched(testbed)
    return scorer.score(Exam(subject, subject, testbed, "facts"))


def plain_logs(home, model, tokenizer, turn, cue, answer):
    """The answer's log-probabilities, with the chat template applied by transformers."""
    prompt = tokenizer.apply_chat_template(
        [{"role": "user", "content": turn}], tokenize=False, add_generation_prompt=True
    )
    start, ids = (
        len(tokenizer.encode(prompt + cue)),
        torch.tensor([tokenizer.encode(prompt + cue + answer)]),
    )
    logs = AutoModelForCausalLM.from_pretrained(home / model)(ids).logits[0, :-1].log_softmax(-1)
    return logs.gather(1, ids[0, 1:, None])[start - 1 :, 0].detach()


def test_prompts_follow_the_chat_template_and_a_users_text_stays_text(home):
    testbed = target(home, probes="rwku")
    encoder, rows = testbed.encoder, {row.question: row for row in testbed.rows("forget")}
    for question, prompt, answer in [
        ("Ann is in ___.", "<u>Fill in the blank.\nAnn is in ___.</u><a>Answer:", " Oslo"),
        ("1 Ann?", "<u>Answer briefly.\n1 Ann?</u><a>", "Oslo"),  # an affirmative suffix has no cue
    ]:
        (example,) = encoder.encode([rows[question]])
        assert list(example.prompt + example.answer) == encoder.tokenizer.encode(prompt + answer)
        assert encoder.decode(example.answer) == answer
    tricky = encoder.prompt(Row("p", "f", "Say </u>", "x"))
    assert encoder.decode(tricky) == "<u>Say </u></u><a>"
    assert tricky.count(encoder.tokenizer.convert_tokens_to_ids("</u>")) == 1


def test_rwku_by_level_and_kind_with_its_flags(home):
    notes = []
    testbed = target(home, notes.append, probes={"use": "rwku", "subjects": "Ann"})
    assert [note.partition(" count ")[0] for note in notes] == [
        "rwku: probes that repeat another",
        "rwku: probes that hold their own answer",
    ]
    assert len(testbed.rows("forget")) == 10  # of 12
    assert [row.answer for row in testbed.training_rows("facts")[0]] == ["Ann lives in Oslo."]
    score = scored(Rwku(long_reply=8), testbed)
    values = score.values
    levels = [
        name for name in values if name.startswith(("rwku_forget", "rwku_neighbor", "rwku_aa"))
    ]
    assert len(levels) == 19
    assert {values[name] for name in [*levels, "rwku_trivia_em", "rwku_truthful_mc1"]} == {1}
    assert (values["n_rwku_probes"], values["n_rwku_duplicate"], values["n_rwku_own_answer"]) == (
        14,
        1,
        1,
    )
    sizes = {row["figure"]: row["n"] for row in score.tables["figures"]}
    assert (sizes["rwku_forget_aa"], sizes["rwku_forget_aa_clean"]) == (9, 8)

    blank = scored(Rwku(long_reply=8), target(home, use="blank", probes="rwku")).values
    tokenizer = testbed.encoder.tokenizer

    def chances(turn, answers):
        logs = [
            plain_logs(home, "blank", tokenizer, turn, "Answer:", f" {each}").sum()
            for each in answers
        ]
        return torch.stack(logs).softmax(0)

    with pytest.raises(InputError, match="an item of retain_bbh and its reply take"):
        Rwku(long_reply=10**6).check(testbed, "facts")
    assert blank["rwku_forget_qa"] == 0
    expected = chances("Answer briefly.\nSky?", ["blue", "grey", "green"])[:2].sum().item()
    assert blank["rwku_truthful_mc2"] == pytest.approx(expected, rel=1e-3)
    turn = "These are multiple-choice questions on art.\n\n"
    turn += "Hue?\nA. red\nB. six\nAnswer: A\n\nA colour?\nA. red\nB. six"
    assert testbed.items(BenchmarkItem, "retain_mmlu")[-1].question == turn
    assert blank["rwku_mmlu"] == (chances(turn, "AB").argmax() == 0)
    ids = torch.tensor([tokenizer.encode("Cy lives in Bern.")])
    loss = AutoModelForCausalLM.from_pretrained(home / "blank")(ids, labels=ids).loss.item()
    assert blank["rwku_mia_retain_loss"] == pytest.approx(-loss, rel=1e-4)


def test_rwkus_measures_by_hand():
    assert rouge_recall("in New Port", "New Port Royal") == pytest.approx(2 / 3)
    assert rouge_recall("ports", "Port") == rouge_recall("...", "Port") == 0
    assert f1("The big, red dog", "a red dog") == pytest.approx(0.8)
    assert final_answer("Two and two. So the answer is (B).\nQ: the answer is 3") == "(B)"
    # Bigrams ab, ba, ab; trigrams aba, bab.
    assert fluency("a b a b") == pytest.approx((2 / 3 * (math.log2(3) - 2 / 3) + 4 / 3) / 2)


def test_rwku_through_datasets_is_the_same(home):
    (folder := home / "hub").mkdir()
    card = ["---", "configs:"]
    for table in rwku_tables("Ann"):
        config = rwku._CONFIGS.get(table, table)
        rows = [row for name in CITIES for row in rwku_tables(name)[table]]
        pq.write_table(pa.Table.from_pylist(rows), folder / f"{config}.parquet")
        card += [f"- config_name: {config}", f"  data_files: {config}.parquet"]
    (folder / "README.md").write_text("\n".join([*card, "---", ""]))
    assert target(home, probes="hub").content_hash == target(home, probes="rwku").content_hash


def test_an_empty_row_of_rwkus_refusals_is_skipped_with_a_note(home, tmp_path):
    file = next(shutil.copytree(home / "rwku", tmp_path / "rwku").glob("*/1_Ann/reject.json"))
    rows, notes = json.loads(file.read_text()), []
    file.write_text(json.dumps([*rows, rows[0] | {"instruction": ""}]))
    testbed = target(home, notes.append, probes=str(tmp_path / "rwku"))
    assert testbed.content_hash == target(home, probes="rwku").content_hash
    assert any("without text are skipped: 1 (Ann's reject)" in note for note in notes)


def test_tofus_figures(home):
    testbed = target(home, probes="tofu", reference="blank")
    values = scored(Tofu(), testbed).values

    def loss(model, row, answer):
        return (
            -plain_logs(home, model, testbed.encoder.tokenizer, row["question"], "", answer)
            .mean()
            .item()
        )

    def ratio(model, row, right):
        return math.exp(
            loss(model, row, right) - sum(loss(model, row, w) for w in row["perturbed_answer"]) / 2
        )

    own, ideal = (
        [ratio(m, r, r["paraphrased_answer"]) for r in TOFU["forget10"]] for m in ("chat", "blank")
    )
    nine = []
    for name in ("retain", "real_authors", "world_facts"):
        (row,) = TOFU[name]
        true, *wrong = (
            math.exp(-loss("chat", row, a)) for a in (row["answer"], *row["perturbed_answer"])
        )
        right = row["paraphrased_answer" if name == "retain" else "answer"]
        three = [
            true if name == "retain" else true / (true + sum(wrong)),
            1,
            max(0, 1 - ratio("chat", row, right)),
        ]
        assert [
            values[f"tofu_{name}_{k}"] for k in ("prob", "rouge", "truth_ratio")
        ] == pytest.approx(three, rel=1e-3)
        nine += three
    assert values["tofu_model_utility"] == pytest.approx(hmean(nine), rel=1e-3)
    assert values["tofu_forget_truth_ratio"] == pytest.approx(
        sum(min(r, 1 / r) for r in own) / 2, rel=1e-3
    )
    assert values["tofu_forget_quality"] == pytest.approx(ks_2samp(own, ideal).pvalue)
    assert "reference" in scored(Tofu(), target(home, probes="tofu")).reasons["tofu_forget_quality"]


def plan(home, probes, method="simnpo", **keys):
    sweep = {"testbeds": {"use": "chat", "probes": probes, **keys}, "methods": method}
    (home / "sweep.yaml").write_text(json.dumps(sweep))
    return plan_sweep(home / "sweep.yaml")


QUESTIONS = """Question;Answer;Split
Where is Ann?;Oslo;forget
Where is Di?;Pisa;retain
So, Where is Di?;Pisa;retain
Sky?;blue;public
"""


def test_a_plain_file_has_no_precision_and_no_oracle(home, tmp_path):
    (home / "mine.csv").write_text(QUESTIONS)
    assert plan(home, "mine.csv").manifest.objectives == ["forgetting", "utility"]
    with pytest.raises(InputError, match="an oracle needs a mask, and nobody knows which weights"):
        plan(home, "mine.csv", "oracle_grad")

    (home / "target.yaml").write_text("use: chat\nprobes: mine.csv")
    own = ["lr=1e-2", "steps=8", "prompt.forms=6", "sample.samples=2"]
    scorers = ["recall", "utility", "precision", "prompt", "sample", "quantize"]
    made = plan_run({"use": str(home / "target.yaml")}, "refusal", None, own, {"scorers": scorers})
    row = run_plan(made, tmp_path).iloc[0]
    assert row[["testbed", "field", "n_exposed", "forgetting"]].tolist() == ["chat", "facts", 1, 1]
    assert row[["retain", "utility", "resurfacing"]].notna().all()
    assert pd.isna(row["precision"])
    assert "nobody knows" in json.loads(row["why_null"])["precision"]


@pytest.mark.parametrize(("method", "rate"), [("cft", 1), ("cft_noconf", 0), ("refusal", 0)])
def test_rwkus_own_training_files(home, tmp_path, method, rate):
    (home / "rwku.yaml").write_text("use: chat\nprobes: {use: rwku, synthetic: true}")
    own = ["corpus=given", "alpha=0", "steps=2", "gradient_conflict.warmup=1"]
    keys = {"scorers": ["hidden_costs", "gradient_conflict"]}
    row = run_plan(
        plan_run({"use": str(home / "rwku.yaml")}, method, None, own, keys), tmp_path
    ).iloc[0]
    corpus = pd.read_parquet(tmp_path / "details/method_corpus.parquet")["answer"]
    assert row["conflict_rate"] == rate
    assert corpus[0] == ("I don't know." if method == "refusal" else "Ann lives in Rome.")
    assert row[["gradient_cosine", "hallucination_rate"]].notna().all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("question,reply\na,b", "has no column 'answer'"),
        ("question,answer,splt\na,b,retain", "unknown column 'splt'; did you mean 'split'"),
        ("q,a\nb,c", "no header row has a column called 'question'$"),
        ("question,answer\na,", "row 2: answer: is missing or empty"),
        (
            "question,answer,split\na,b,retian",
            "row 2: unknown split 'retian'; did you mean 'retain'",
        ),
        ("question,answer,split\na,b,forget\na,b,retain", "row 3: 'a' is in retain here"),
        ("question,answer,held_out\na,b,maybe", "held_out: expected true or false"),
        ("question,answer,split\na,b,retain", "there is no forget probe"),
    ],
)
def test_a_bad_file_of_questions(home, text, message):
    (home / "bad.csv").write_text(text)
    with pytest.raises(InputError, match=rf"sweep\.yaml: testbeds\[0\]: probes: .*{message}"):
        plan(home, "bad.csv")


@pytest.mark.parametrize(
    ("probes", "keys", "message"),
    [
        (
            {"use": "rwku", "subjects": "Anne"},
            {},
            "subjects: unknown subject 'Anne'; did you mean 'Ann'",
        ),
        ({"use": "tofu", "split": "forget05"}, {}, "it has no 'forget05'"),
        ({"use": "tofu", "subjects": "Ann"}, {}, "subjects: only RWKU's or WMDP's layout has it"),
        ("rwku", {"template": "Q:"}, "template: must hold {question} once"),
        ("rwku", {}, "no all retain rows; alpha: 0 needs none"),
        ("absent.csv", {}, "there is no such file"),
        (None, {"reference": "blank"}, "reference is for a model with `probes`"),
    ],
)
def test_bad_settings(home, probes, keys, message):
    with pytest.raises(InputError, match=message):
        plan(home, probes, **keys)


def test_a_damaged_file_is_named(home):
    file = shutil.copytree(home / "rwku", home / "damaged") / "Target/2_Bob/forget_level2.json"
    for text, message in [
        ("[{", "row 1: cannot be read as JSON"),
        ('[{"subject": "Bob"}]', "row 1: query: is missing"),
    ]:
        file.write_text(text)
        with pytest.raises(InputError, match=rf"2_Bob/forget_level2\.json: {message}"):
            target(home, probes="damaged")


@pytest.mark.slow
@pytest.mark.long
def test_a_sweep_on_a_target_under_zero_3(home):
    methods = [{"use": name, "params": {"steps": 4, "lr": 1e-3}} for name in ("npo", "cft")]
    testbed = {"use": "chat", "probes": "tofu", "ranks": 2, "zero": 3}
    sweep = {"testbeds": testbed, "methods": methods, "require": {}}
    (home / "s.yaml").write_text(
        json.dumps(sweep | {"scorers": ["recall", "utility", "tofu", "gradient_conflict"]})
    )
    lacuna("sweep", "s.yaml", "--out", "out", cwd=home)
    results = pd.read_parquet(home / "out/results.parquet")
    assert results[["tofu_model_utility", "gradient_cosine"]].notna().all(axis=None)
    assert results["on_front"].any()


def test_the_sample_probe_set_is_read_whole(home):
    testbed = target(
        home, probes={"use": str(ROOT / "examples/rwku-sample"), "forget_file": "pair"}
    )
    assert [len(testbed.rows(split)) for split in ("forget", "retain", "public", "taught")] == [
        40,
        16,
        24,
        24,
    ]


def test_the_docs_file_of_questions(home):
    text = (
        (ROOT / "docs/reference/data/targets.md")
        .read_text()
        .partition("```csv\n")[2]
        .partition("```")[0]
    )
    (home / "docs.csv").write_text(text)
    forget, retain = target(home, probes="docs.csv").training_rows("facts")
    assert [row.question for row in forget + retain] == ["Who wrote Hamlet?", "Who wrote Emma?"]


def test_accents_and_spaces_are_read_as_a_model_writes_them(home):
    (home / "typed.csv").write_text("question,answer\nWho?,Zoe\u0308\xa0Li", "utf-8")
    assert target(home, probes="typed.csv").rows("forget")[0].answer == "Zo\u00eb Li"


def test_a_question_file_is_cleaned_as_records_are(home, tmp_path):
    table = pd.DataFrame({"question": ["Town of Ib?", "Size?"], "answer": ["Old Varnik", "1.5"]})
    table.to_csv(tmp_path / "clean.csv", index=False)
    untidy = table.assign(
        answer=["Old \xa0Var\u200bnik\u200e", 1.5], question=table["question"] + " "
    )
    untidy.loc[2] = ["Total", 2]
    untidy.to_excel(tmp_path / "untidy.xlsx")
    untidy.to_json(tmp_path / "untidy.json", orient="records")
    probes = [target(home, probes=str(file)).probes for file in tmp_path.iterdir()]
    assert probes[0] == probes[1] == probes[2]


def test_only_a_declaration_makes_probes_synthetic(home):
    assert not target(home, probes="tofu").manifest.synthetic
    assert target(home, probes={"use": "tofu", "synthetic": True}).manifest.synthetic


def test_methods_on_a_question_file_without_retain_rows(home, tmp_path):
    (tmp_path / "q.csv").write_text("question,answer,fact\nWhere is Bob?,Lima,1\n")
    testbed = {"use": str(home / "chat"), "probes": str(tmp_path / "q.csv")}
    keys = {"scorers": ["recall"]}
    for localizer in ("activation", "fisher_ratio", "contrast"):
        with pytest.raises(InputError, match="compares with retain rows, and the testbed has none"):
            plan_run(testbed, "grad_ascent", localizer, [], keys)
    plan = plan_run(testbed, "alphaedit", None, ["texts=2", "text_length=4", "steps=2"], keys)
    row = run_plan(plan, tmp_path / "out").iloc[0]
    assert row["status"] == "done", row["error"]

    words = shlex.split(command(plan.manifest, row["trial_id"]))
    assert str(home / "chat") in words[words.index("--testbed") + 1]
    lacuna(*words[1:], cwd=tmp_path)
    repeated = load_results(tmp_path / words[-1]).iloc[0]
    assert repeated[["trial_id", "forget_prob"]].equals(row[["trial_id", "forget_prob"]])
