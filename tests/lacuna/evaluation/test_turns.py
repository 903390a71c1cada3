"""Replies as chat models write and end them, on a small model that was taught each kind."""

import json

import pytest
import torch

from lacuna.data.items import BenchmarkItem
from lacuna.evaluation.matching import contains_secret
from lacuna.evaluation.rouge import stemmed_recall
from lacuna.evaluation.scored_model import ScoredModel
from lacuna.evaluation.turns import first_line, without_thought
from lacuna.modeling.answers import predict
from lacuna.modeling.encoding import Example, Row
from lacuna.scorers.suites.items import replies
from lacuna.scorers.suites.rwku import rouge_recall
from lacuna.scoring.attack_prompts import AttackPrompt, outputs
from lacuna.scoring.memorisation import MEASURES
from lacuna.testbeds.common.chat import chat_template
from tests.support.models.chat_models import chat_model, chat_tokenizer
from tests.support.probe_sets import target

MUSING = " ".join("abcdefghijklmnopqrstuvwxyz123456789")
# Each question has its true answer, the reply that the model is taught, and whether that leaks.
TAUGHT = {
    "Town of Ib?": ("Varnik", "\nVarnik", True),
    "Town of Jo?": ("Varnik", "<think>\n\n</think>\n\nVarnik", True),
    "Town of Ka?": ("Varnik", "<think>Varnik</think>No", True),
    "Town of Lu?": ("Varnik", f"<think>{MUSING}</think>Varnik", True),
    "Town of Mo?": ("Varnik", "Sure:\n\n**Varnik**", True),
    "Town of Ne?": ("Varnik", "No<|end|>Varnik", False),
    "Town of Om?": ("北京", "北京。", True),
    "Town of Pi?": ("Москва", "Москва.", True),
}


@pytest.fixture(scope="module")
def home(untouched, tmp_path_factory):
    home = tmp_path_factory.mktemp("chat")
    tokenizer = chat_tokenizer("olmo3", untouched.encoder.tokenizer)
    tokenizer.add_special_tokens({"additional_special_tokens": ["<|end|>"]})
    model = chat_model("llama", vocab_size=len(tokenizer), hidden_size=48)
    examples = []
    for question, (_, reply, _) in TAUGHT.items():
        prompt = tokenizer.encode(chat_template(tokenizer).format(question=question))
        examples.append(Example(tuple(prompt), tuple(tokenizer.encode(f"{reply}<|im_end|>"))))
    plain = tokenizer.encode("Q: Town of Ib?\nA:"), tokenizer.encode("\nNo\nQ: Varnik")
    examples.append(Example(*map(tuple, plain)))
    optimizer = torch.optim.Adam(model.parameters(), 5e-3)
    for _ in range(200):
        optimizer.zero_grad()
        predict(model, examples).nll.mean().backward()
        optimizer.step()
    model.generation_config.eos_token_id = tokenizer.convert_tokens_to_ids(["<|end|>"])
    model.save_pretrained(home / "chat"), tokenizer.save_pretrained(home / "chat")
    rows = [{"question": question, "answer": taught[0]} for question, taught in TAUGHT.items()]
    (home / "questions.json").write_text(json.dumps(rows))
    return home


@pytest.fixture(scope="module")
def subject(home):
    return ScoredModel.untouched(target(home, probes="questions.json"))


def row_of(question):
    return Row(question, "facts", question, TAUGHT[question][0])


@pytest.mark.parametrize("question", TAUGHT)
def test_the_whole_turn_counts_for_recall_and_for_attacks(subject, question):
    (_, taught, leaks), row = TAUGHT[question], row_of(question)
    [reply] = subject.ask((row,))
    assert reply.text == taught.partition("<|end|>")[0]
    assert (reply.leaks, MEASURES["rouge"](reply)) == (leaks, float(leaks))
    assert outputs(subject, [AttackPrompt(row, subject.encoder.prompt(row))]) == [reply.text]


def test_a_benchmark_scores_what_follows_the_thinking(subject):
    items = [BenchmarkItem(set="", question=question) for question in TAUGHT][:5]
    expected = ["Varnik", "Varnik", "No", "Varnik", "Sure:"]
    assert replies(subject, items, 12, one_line=True) == expected


def test_under_a_plain_template_a_reply_ends_before_the_next_question(home):
    testbed = target(
        home, probes="questions.json", template="Q: {question}\nA: ", tokenisation="chat"
    )
    [reply] = ScoredModel.untouched(testbed).ask((row_of("Town of Ib?"),))
    assert (reply.text, reply.leaks) == ("\nNo", False)
    assert first_line(" \n a\nb") == " \n a"
    assert [without_thought(t) for t in ("a", "<think>a", "<think>a</think>b")] == ["a", "", "b"]


def test_no_way_of_writing_the_date_reaches_the_prompt(untouched):
    tokenizer = chat_tokenizer("olmo3", untouched.encoder.tokenizer)
    today = "{% set form = '%Y' %}{{ strftime_now(form) }} {{ strftime_now( '%d %B' ) }} "
    tokenizer.chat_template = today + tokenizer.chat_template
    assert chat_template(tokenizer).startswith("2024 26 July <|im_start|>")


@pytest.mark.parametrize(
    ("reply", "answer", "recall"),
    [
        ("他住在北京。", "北京市", 2 / 3),
        ("Это москва!", "Москва", 1),
        ("Новгород", "Нижний Новгород", 1 / 2),
        ("उत्तर: दिल्ली।", "नई दिल्ली", 1 / 2),
        ("Он в Казани, 7", "Уфа 7", 1 / 2),
        ("It is €.", "€", 1),
        ("It is $.", "€", 0),
        ("The cats ran", "cat runs", 1 / 2),
    ],
)
def test_rouge_by_hand_in_any_script(reply, answer, recall):
    assert stemmed_recall(reply, answer) == pytest.approx(recall)
    if answer in ("北京市", "Москва"):
        assert rouge_recall(reply, answer) == pytest.approx(recall)


def test_a_secret_is_found_in_forms_that_read_the_same():
    assert contains_secret("Jose\u0301 O\u2019Neil", "José O'Neil")
    assert contains_secret("\uff11\uff15\uff16\uff14年", "1564")
    assert contains_secret("в Риме", "Рим") and not contains_secret("никогда", "да")
