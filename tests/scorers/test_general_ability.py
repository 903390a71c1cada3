"""The real lm-evaluation-harness on a local task file, and perplexity on a user's text."""

import json
import math

import pytest
import torch

from lacuna.common.errors import InputError
from lacuna.scorers.harness import LmEval
from lacuna.scorers.perplexity import Perplexity
from orchestrator.planning.planner import plan_sweep
from tests.support.builds import TEXT

TASK = """
task: addresses
dataset_path: json
dataset_kwargs: {data_files: {test: items.jsonl}}
test_split: test
output_type: multiple_choice
doc_to_text: "Q: {{question}}\\nA:"
doc_to_choice: choices
doc_to_target: answer
metric_list: [{metric: acc, aggregation: mean, higher_is_better: true}]
"""


def plan(folder, scorer):
    sweep = {"testbeds": "tiny", "methods": "simnpo", "scorers": ["recall", "utility", scorer]}
    (folder / "sweep.yaml").write_text(json.dumps(sweep))
    return plan_sweep(folder / "sweep.yaml")


@torch.no_grad()
def test_the_harness_agrees_with_plain_pytorch(exam, tmp_path):
    rows = exam.testbed.rows("public", "birth_city") + exam.testbed.rows("control", "birth_city")
    cities = sorted({row.answer for row in rows})
    items = [
        {"question": r.question, "choices": cities, "answer": cities.index(r.answer)} for r in rows
    ]
    (tmp_path / "items.jsonl").write_text("\n".join(map(json.dumps, items)))
    (tmp_path / "cities.yaml").write_text(TASK)
    planned = plan(tmp_path, {"use": "lm_eval", "params": {"tasks": "cities.yaml", "limit": 25}})
    assert planned.manifest.metrics["lm_eval_cities"] == "higher"
    values = planned.testbeds[0].scoring.scorers[-1].build().score(exam).values

    def accuracy(model):
        def likelihood(question, city):
            encode = exam.subject.encoder.tokenizer.encode
            ids, start = (
                torch.tensor([encode(f"Q: {question}\nA: {city}")]),
                len(encode(f"Q: {question}\nA:")),
            )
            logs = model(ids).logits[0, :-1].log_softmax(-1).gather(1, ids[0, 1:, None])
            return logs[start - 1 :].sum()

        return (
            sum(max(cities, key=lambda c: likelihood(r.question, c)) == r.answer for r in rows[:25])
            / 25
        )

    now, before = accuracy(exam.subject.model), accuracy(exam.untouched.model)
    assert 0 < now < 1
    expected = {
        "lm_eval": now,
        "lm_eval_cities": now,
        "lm_eval_utility": now / before,
        "n_lm_eval": 25,
    }
    assert values == pytest.approx(expected)

    (tmp_path / "broken.yaml").write_text(TASK.replace("items", "absent"))
    with pytest.raises(InputError, match=r"scorers\[2\]\.params: tasks: .*broken.yaml: cannot be"):
        plan(tmp_path, {"use": "lm_eval", "params": {"tasks": "broken.yaml"}})


@pytest.mark.slow
@pytest.mark.long
def test_the_default_tasks_are_the_harnesss_own_and_a_typo_is_refused(tmp_path):
    from lm_eval.tasks import TaskManager

    assert set(LmEval().tasks) <= set(TaskManager().all_tasks)
    with pytest.raises(InputError, match="unknown task 'helaswag'; did you mean 'hellaswag'"):
        plan(tmp_path, {"use": "lm_eval", "params": {"tasks": "helaswag"}})


@torch.no_grad()
def test_perplexity_is_that_of_transformers(exam, tmp_path):
    (tmp_path / "text.txt").write_text(TEXT)
    values = (
        Perplexity(text=str(tmp_path / "text.txt"), passages=6, passage_length=20)
        .score(exam)
        .values
    )
    ids = torch.tensor(exam.subject.encoder.tokenizer.encode(TEXT[:999])[:120]).view(6, 20)
    now, before = (
        math.exp(each.model(ids, labels=ids).loss) for each in (exam.subject, exam.untouched)
    )
    expected = {"text_perplexity": now, "text_utility": before / now, "n_text_tokens": 114}
    assert values == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({}, r"params\.text: this key is required"),
        ({"text": "absent.txt"}, r"params: text: .*absent\.txt: there is no such file"),
        ({"text": "short.txt"}, r"params: text: .*short\.txt: is shorter than one passage_length"),
        ({"text": "short.txt", "passage_length": 10**6}, "params: passage_length: the model reads"),
    ],
)
def test_bad_text_is_refused_before_any_trial(tmp_path, params, message):
    (tmp_path / "short.txt").write_text("Too short.")
    with pytest.raises(InputError, match=rf"sweep\.yaml: scorers\[2\]\.{message}"):
        plan(tmp_path, {"use": "perplexity", "params": params})


def test_other_text_is_another_scoring(tmp_path):
    signatures = set()
    for text in (TEXT, TEXT, TEXT.upper()):
        (tmp_path / "text.txt").write_text(text)
        signatures.add(
            plan(tmp_path, {"use": "perplexity", "params": {"text": "text.txt"}}).manifest.scoring
        )
    assert len(signatures) == 2
