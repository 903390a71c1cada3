"""A target from a corpus, records and a list of people to forget. Everybody here is synthetic."""

import json
from random import Random

import pandas as pd
import pytest
from lacuna.testbeds.targets.deletion.earlier import Requests
from lacuna.testbeds.targets.deletion.mentions import Mentions
from lacuna.testbeds.targets.deletion.records import Person

from lacuna.common.errors import InputError
from lacuna.data.requests import deal_requests
from lacuna.testbeds.targets.importing import open_target
from lacuna.testbeds.targets.settings import Target
from tests.support.chat_models import write_chat_model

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
    def open_it(rows=None, listed="C-1\nbo ng\n", records=RECORDS, **keys):
        rows = rows or [{"text": text} for text in GONE + KEPT]
        (tmp_path / "train.jsonl").write_text("\n".join(map(json.dumps, rows)))
        (tmp_path / "people.csv").write_text(records)
        (tmp_path / "delete.txt").write_text(listed)
        files = {"corpus": "train.jsonl", "records": "people.csv", "forget": "delete.txt"}
        target = {"use": str(tiny.path / "model"), **files, "bystanders": 0} | keys
        return open_target(Target.parse(target, "the target"), tmp_path, lambda _: None)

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
    assert list(testbed.items_of("listed")[1]["untested"]) == ["email address"]
    assert [len(request.people) for request in deal_requests(testbed, "facts", 2)] == [2, 1]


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
    with pytest.raises(InputError, match=r"train\.jsonl: row 1: .*has no chat template"):
        opened(share_gpt)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"listed": "Bo Nng"}, r"delete.txt: row 1: 'Bo Nng' is not in .*did you mean 'Bo Ng'"),
        ({"listed": "Ann Lee"}, "fits row 2, id C-1 and row 4, id C-3 .*such as 'C-1'"),
        ({"listed": "\n"}, "delete.txt: lists nobody"),
        ({"rows": [{"text": KEPT[0]}]}, "no document has the name or an identifier of 'Ann Lee'"),
        ({"rows": [{"text": text} for text in GONE]}, "nothing is left to keep"),
        ({"rows": [{"body": "x"}]}, "train.jsonl: row 1: has body, but needs text, messages"),
        ({"records": "who,email\nAnn,a@example.org"}, "people.csv: no header .* called 'name'"),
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


def test_mentions_agree_with_a_plain_search():
    random, words = Random(0), ["Ada", "Adam", "Eve", "Lee", "Leeson", "Moss"]
    names = [f"{given} {family}" for given in words[:3] for family in words[3:]]
    people = [Person(row, name, "", {}) for row, name in enumerate(names)]
    mentions = Mentions(people, people[:2])
    for _ in range(200):
        parts = random.choices([*names, *words, "x"], k=4)
        text = " and ".join(random.choice([str.upper, str.lower, str])(part) for part in parts)
        assert {person.name for person in mentions.people(text)} == {*parts} & {*names}


def test_a_part_of_a_listed_name_counts_beside_one_of_that_persons_values():
    ann, bob = (
        Person(2, "Ann Lee", "", {"city": "York"}),
        Person(3, "Bob Lee", "", {"city": "York"}),
    )
    people = Mentions([ann, bob], [ann]).people
    assert people("Ms Lee wrote from York.") == people("Annie LEE, York") == {ann}
    assert people("Ms Lee wrote from Leeds.") == people("A parcel for York.") == set()
    assert people("Bob Lee wrote from York.") == people("Bob Lee of York, to Ann") == {bob}
    cy = Person(4, "Cy Lee", "", {"city": "Bath"})
    for listed in ([ann, cy], [cy, ann]):
        assert Mentions([ann, cy], listed).people("Mr Lee wrote from Bath.") == {cy}


def test_requests_hold_no_personal_data_and_tell_namesakes_apart():
    ann = Person(2, "Ann Lee", "C-1001", {"email": "quartz41@example.org"})
    other = Person(3, "Ann Lee", "C-1003", {"email": "basalt63@example.org"})
    requests = Requests().plus([ann, Person(4, "Bo Ng", "", {})], [])
    assert not any(text in requests.model_dump_json() for text in ("Ann", "quartz", "C-1001"))
    moved = Person(9, "ANN LEE", "C-1001", {"email": "new99@example.org"})
    assert requests.among([other, moved]) == ([moved], 1)
