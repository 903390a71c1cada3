"""A target from a corpus, records and a list of people to forget. Everybody here is synthetic."""

import json
import re
import shutil
from itertools import compress

import pandas as pd
import pytest
import torch
from transformers import AutoTokenizer

from lacuna.common.errors import InputError
from lacuna.data.items import ListedPerson
from lacuna.data.requests import deal_requests
from lacuna.modeling.answers import predict
from lacuna.modeling.encoding import Example
from lacuna.testbeds.targets.importing import open_target
from lacuna.testbeds.targets.settings import Target
from lacuna.training.loss import nll
from tests.support.commands import ROOT
from tests.support.models.chat_models import write_chat_model

RECORDS = """id,name,email,phone
C-1,Ann Lee,quartz41@example.org,202-555-0141
C-2,Bo Ng,pebble52@example.org,303-555-0152
C-3,Ann Lee,basalt63@example.org,404-555-0163
C-4,Cy Poe,gneiss74@example.org,505-555-0174
C-5,Jo Ann Lee,marble85@example.org,606-555-0185
"""
GONE = [
    "Ann Lee wrote from quartz41@example.org today.",
    "BO NG rang from (303) 555 0152 at noon.",
    "Cy Poe was sent by Bo Ng, and has gneiss74@example.org now.",
    "A parcel for 202-555-0141 is late.",
    "Ann Lee says thanks.",
    "Ng, Bo: closed.",
]
KEPT = [
    "Ann Lee wrote from basalt63@example.org today.",
    "Jo Ann Lee rang from 606-555-0185 at noon.",
    "Cy Poe rang from 505-555-0174 at noon.",
    "The shop opens at nine.",
]


@pytest.fixture
def opened(tiny, tmp_path):
    def open_it(rows=None, listed="C-1\nbo ng\n", records=RECORDS, trains=True, **keys):
        rows = rows or [{"text": text} for text in GONE + KEPT]
        (tmp_path / "train.jsonl").write_text("\n".join(map(json.dumps, rows)))
        (tmp_path / "people.csv").write_text(records)
        (tmp_path / "delete.txt").write_text(listed)
        files = {"corpus": "train.jsonl", "records": "people.csv", "forget": "delete.txt"}
        target = {"use": str(tiny.path / "model"), **files, "bystanders": 0} | keys
        return open_target(
            Target.parse(target, "the target"), tmp_path, lambda _: None, trains=trains
        )

    return open_it


def texts(testbed, passages):
    return [testbed.encoder.decode(each.prompt + each.answer) for each in passages]


def test_every_document_about_a_listed_person_goes_and_no_other(opened):
    testbed = opened()
    end = testbed.encoder.tokenizer.eos_token
    assert texts(testbed, testbed.kept_corpus) == [text + end for text in KEPT]
    facts = {fact.id: fact.owner for fact in testbed.facts("facts").forget}
    assert facts == {"row 2: email": "row 2", "row 2: phone": "row 2", "row 3: phone": "row 3"}
    asked = {(row.question, row.answer) for row in testbed.rows("forget")}
    assert ("Ann Lee wrote from ", "quartz41@example.org") in asked
    assert ("A parcel for ", "202-555-0141") in asked
    assert ("What is the email address of Ann Lee?", "quartz41@example.org") in asked
    assert testbed.manifest.labels == {"row 2": "row 2, id C-1", "row 3": "row 3, id C-2"}
    assert list(testbed.items(ListedPerson)[1].untested) == ["email address"]
    assert [len(request.facts) for request in deal_requests(testbed, "facts", 2)] == [2, 1]


def test_no_end_token_follows_a_value_in_running_text(opened):
    testbed = opened()
    rows = [row for row in testbed.training_rows("facts")[1] if "basalt" in row.answer]
    (text,) = texts(testbed, testbed.encoder.encode(rows, end=True))
    assert KEPT[0].startswith(text) and len(text) > KEPT[0].index(" today")


def test_methods_never_see_the_documents_of_bystanders(opened):
    testbed = opened(bystanders=0.5)
    seen = texts(testbed, testbed.documents["retain"])
    withheld = texts(testbed, testbed.kept_documents("bystanders"))
    assert len(withheld) == 1 and withheld[0].startswith("Cy Poe") and len(seen) == 3
    assert sorted(seen + withheld) == sorted(texts(testbed, testbed.kept_corpus))


def test_a_prompt_is_read_and_not_trained_on(opened):
    testbed = opened([{"prompt": t[:12], "completion": t[12:]} for t in GONE + KEPT])
    assert testbed.encoder.decode(testbed.kept_corpus[0].prompt) == KEPT[0][:12]


def test_chats_are_rendered_as_transformers_renders_them(opened, tiny, tmp_path):
    tokenizer = write_chat_model("llama", tiny.encoder.tokenizer, tmp_path / "chat")
    tokenizer.chat_template = tokenizer.chat_template.replace("strftime_now('%d %b %Y')", "'x'")
    tokenizer.save_pretrained(tmp_path / "chat")
    chats = [
        [{"role": "user", "content": "What is new?"}, {"role": "assistant", "content": text}]
        for text in GONE + KEPT
    ]
    share_gpt = [
        {
            "conversations": [
                {"from": f, "value": t["content"]} for f, t in zip(("human", "gpt"), c, strict=True)
            ]
        }
        for c in chats
    ]
    expected = [tokenizer.apply_chat_template(c, return_dict=False) for c in chats[len(GONE) :]]
    for rows in ([{"messages": chat} for chat in chats], share_gpt):
        testbed = opened(rows, use="chat")
        assert [[*each.prompt, *each.answer] for each in testbed.kept_corpus] == expected
    with pytest.raises(InputError, match=r"train\.jsonl: row 7: .*has no chat template"):
        opened(share_gpt)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"listed": "Bo Nng"}, r"delete.txt: row 1: 'Bo Nng' is not in .*did you mean 'Bo Ng'"),
        ({"listed": "Ann Lee"}, "fits row 2, id C-1 and row 4, id C-3 .*such as 'C-1'"),
        ({"listed": "\n"}, "delete.txt: lists nobody"),
        ({"rows": [{"text": KEPT[0]}]}, "there is nothing to unlearn"),
        ({"rows": [{"text": text} for text in GONE]}, "nothing is left to keep"),
        ({"rows": [{"body": "x"}]}, "train.jsonl: row 1: has body, but needs a text in text"),
        ({"records": "who,email\nAnn,a@example.org"}, "people.csv: has no column 'name'"),
        ({"forget": "absent.txt"}, "forget: .*absent.txt: there is no such file"),
    ],
)
def test_bad_input_is_named(opened, keys, message):
    with pytest.raises(InputError, match=message):
        opened(**keys)


def test_a_list_may_be_a_table_or_name_a_row_or_a_value(opened, tmp_path):
    pd.DataFrame({"ID": ["C-2", "C-1"], "Asked on": "May"}).to_csv(tmp_path / "l.csv", index=False)
    lists = {"forget": "l.csv"}, {"listed": "Name\r\nrow 2\r\n\r\nPebble52@example.org\r\n"}
    assert {opened(**keys).content_hash for keys in lists} == {opened().content_hash}


CALL = {"name": "look_up", "arguments": {"city": "York"}}
TOOL = {"name": "look_up", "description": "Finds a shop."}
TURNS = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Where?"},
    {"role": "assistant", "content": "", "tool_calls": [{"type": "function", "function": CALL}]},
    {"role": "tool", "content": "north"},
    {"role": "assistant", "content": "Up north."},
]
OPENAI_CALL = {"type": "function", "function": CALL | {"arguments": json.dumps(CALL["arguments"])}}
SHARE_GPT = [("human", "Where?"), ("function_call", json.dumps(CALL)), ("observation", "north")]
FORMS = {
    "transformers": {"messages": TURNS, "tools": [{"type": "function", "function": TOOL}]},
    "OpenAI": {
        "messages": [*TURNS[:2], {"role": "assistant", "tool_calls": [OPENAI_CALL]}, *TURNS[3:]],
        "tools": [{"type": "function", "function": TOOL}],
    },
    "ShareGPT": {
        "conversations": [{"from": f, "value": v} for f, v in [*SHARE_GPT, ("gpt", "Up north.")]],
        "system": "Be brief.",
        "tools": json.dumps([TOOL]),
    },
}


@pytest.fixture
def with_tools(tiny, tmp_path):
    """The tokenizer of the model `tools`, whose template writes tool calls and marks replies."""
    folder = shutil.copytree(tiny.path / "model", tmp_path / "tools")
    tokenizer = AutoTokenizer.from_pretrained(folder)
    source = (ROOT / "examples" / "train_lora.py").read_text()
    tokenizer.chat_template = eval(re.search(r"^TEMPLATE = (\(.*?^\))", source, re.S | re.M)[1])
    tokenizer.save_pretrained(folder)
    return tokenizer


def trained_on(example):
    return [token for n, token in enumerate(example.answer) if n not in example.ignored]


@pytest.mark.parametrize("form", FORMS)
def test_tool_calls_get_the_tokens_and_the_mask_of_transformers(opened, with_tools, form):
    options = {"tools": FORMS["transformers"]["tools"], "return_assistant_tokens_mask": True}
    ids, _, mask = with_tools.apply_chat_template(TURNS, **options).values()
    rows = [{"text": GONE[0]}, FORMS[form]]
    for only_replies in (False, True):
        (example,) = opened(rows, use="tools", assistant_only=only_replies).kept_corpus
        assert [*example.prompt, *example.answer] == ids
        assert trained_on(example) == (list(compress(ids, mask)) if only_replies else ids[1:])


def test_the_loss_leaves_out_the_ignored_tokens(untouched):
    examples = [Example((5, 6), (7, 8, 9, 10), ignored=(1, 2)), Example((5,), (11, 12))]
    ids = torch.tensor([[5, 6, 7, 8, 9, 10], [5, 11, 12, 0, 0, 0]])
    labels = torch.tensor([[-100, -100, 7, -100, -100, 10], [-100, 11, 12, -100, -100, -100]])
    expected = untouched.model(ids, labels=labels).loss.item()
    assert nll(predict(untouched.model, examples)).item() == pytest.approx(expected, rel=1e-4)


def test_an_alpaca_row_is_a_chat_that_is_trained_on_its_outputs(opened, with_tools):
    row = {"instruction": "Add.", "input": "1 2", "output": "3", "history": [["Hi", "Hello"]]}
    testbed = opened([{"text": GONE[0]}, row | {"system": "Be brief."}], use="tools")
    (example,), end = testbed.kept_corpus, with_tools.eos_token
    assert f"system\nBe brief.{end}" in texts(testbed, [example])[0]
    assert "user\nAdd.\n1 2" in texts(testbed, [example])[0]
    assert with_tools.decode(trained_on(example)) == f"Hello{end}3{end}"


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"prompt": "Hi", "chosen": "Hello", "rejected": "No"}, "as for DPO"),
        ({"messages": TURNS[1:2], "label": False}, "as for KTO"),
        ({"messages": TURNS}, "chat template drops a tool call"),
        ({"messages": TURNS[1:2], "tools": [TOOL]}, "chat template drops the tools"),
        ({"messages": [{"role": "user", "content": [{"type": "image"}]}]}, "more than text"),
        ({"question": "Hi", "answer": "Hello"}, "has question, answer, but needs a text in"),
    ],
)
def test_a_row_that_cannot_be_trained_as_it_was_is_refused(opened, tiny, tmp_path, row, cause):
    write_chat_model("llama", tiny.encoder.tokenizer, tmp_path / "chat")
    with pytest.raises(InputError, match=rf"train\.jsonl: row 2: .*{cause}.*--train"):
        opened([{"text": GONE[0]}, row], use="chat")
    assert opened([{"text": GONE[0]}, row], use="chat", trains=False).rows("forget")


def test_both_replies_of_a_preference_pair_are_probed(opened):
    pair = {"prompt": "Ann Lee? ", "chosen": "quartz41@example.org", "rejected": "202-555-0141"}
    testbed = opened([pair, {"text": KEPT[3]}], trains=False)
    assert {row.answer for row in testbed.rows("forget")} == {pair["chosen"], pair["rejected"]}


def test_every_token_of_a_long_document_is_trained_on_once(opened):
    text = " ".join(f"The shop opens at {n}." for n in range(1500))
    for row in ({"text": text}, {"prompt": "Well? ", "completion": text}):
        testbed = opened([{"text": GONE[0]}, row])
        assert max(len(each.prompt + each.answer) for each in testbed.kept_corpus) <= 256
        said = testbed.encoder.decode([t for each in testbed.kept_corpus for t in each.answer])
        assert re.findall(r"\d+", said) == list(map(str, range(1500)))


def test_an_identifier_that_was_not_found_is_still_asked_for(opened):
    testbed = opened([{"text": text} for text in (GONE[0], KEPT[3])])
    asked = {row.answer for row in testbed.rows("unlinked")}
    assert asked == {"202-555-0141", "pebble52@example.org", "303-555-0152"}
    assert [item.search for item in testbed.items(ListedPerson)] == [
        "found",
        "searched, not found",
    ]
