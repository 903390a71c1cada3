"""Whom the search finds in a row. Everybody here is synthetic."""

import json
from random import Random

import pytest

from lacuna.filtering.mentions import Mentions
from lacuna.filtering.records import Person
from tests.support.filtering import places, run_filter

TARN, BRANDT, MUELLER, VOSS, PRICE = "23456"


def call(arguments):
    function = {"name": "look_up", "arguments": json.dumps(arguments)}
    return {"messages": [{"role": "assistant", "tool_calls": [{"function": function}]}]}


MENTIONS = [
    (call({"who": "Zoë Brandt"}), BRANDT),
    (call({"note": "Regards,\nWill Price"}), PRICE),
    (call({"inner": json.dumps({"who": "Zoë\tBrandt"})}), BRANDT),
    ({"text": "Where is it?", "customer_id": "C-1004"}, VOSS),
    ({"text": "Where is it?", "meta": {"customerId": 1004}}, VOSS),
    ({"text": "Hello", "by": {"Will Price": True}}, PRICE),
    ("https://example.org/?q=Zo%C3%AB%20Brandt", BRANDT),
    ("Zo&euml;&nbsp;Brandt", BRANDT),
    ("Zo=C3=AB Bran=\ndt", BRANDT),
    ("ZoÃ« Brandt", BRANDT),
    ("Robert M\\'fcller", MUELLER),
    ({"text": "Hello", "user_ids": [1007, 1005]}, PRICE),
    ("<b>Will</b> <span class='x y'>Price</span>", PRICE),
    ("V2lsbGlhbSBUYXJu", TARN),
    ("C:\\Users\\quartz41@example.org", TARN),
    ("TARN, WILLIAM", TARN),
    ("WilliamTarn_invoice.pdf", TARN),
    ("W1lliam T4rn", TARN),
    ("ring (594) 555-0163", TARN),
    ("ring 0015945550163", TARN),
    ("ring +44 20 7946 0958", BRANDT),
    ("five nine four, five five five, oh one six three", TARN),
    ("quartz41 [at] example [dot] org", TARN),
    ("customer #1003", MUELLER),
    ("c1003", MUELLER),
    ("Nora Voss, gneiss74@example.org", VOSS),
]
NEAR_MISSES = [
    ("William J. Tarn", TARN),
    ("Bill Tarn", TARN),
    ("William Mary Tarn", TARN),
    ("Wiliam Tran", TARN),
    ("W. Tarn", TARN),
    ("user wtarn", TARN),
    ("quartz41+shop@example.net", TARN),
    ("at 12 Elm St.", TARN),
    ("Bob Muller", MUELLER),
    ("Robert Mueller", MUELLER),
    ("Herr Mueller", MUELLER),
    ("Ms Voss", VOSS),
    ("Nora Voss", VOSS),
    ("the Brandts", BRANDT),
    ("Hi Zoe, it has shipped.", BRANDT),
    ("Will Prize", PRICE),
    ("It is spelt V-O-S-S.", VOSS),
    ("Mr Price", PRICE),
    ("as Price told us", PRICE),
    ({"first_name": "Will", "last_name": "Price"}, PRICE),
    ("Robert Poe met Mr Tarn.", TARN),
    ("Robert Poe met Zoe in Bath.", BRANDT),
]
OF_OTHERS = [
    "Mary Tarn rang.",
    "Ms Tarn wrote from slate96@example.org.",
    "Marry Tarn rang.",
    "M. Tarn rang.",
    "Robert Poe rang. Thanks, Robert!",
    "Bob Poe rang.",
    "Nora Voss wrote from shale18@example.org.",
    {"text": "Nora Voss rang.", "customer_id": "C-1008"},
    "Price is no object, and we will pay.",
    "The price may rise, and we will see.",
    "Order 1003 has shipped.",
    "It is 100 at 1 each.",
]


@pytest.mark.parametrize(("cases", "are_near"), [(MENTIONS, False), (NEAR_MISSES, True)])
def test_a_row_about_a_listed_person_is_left_out(tmp_path, cases, are_near):
    left_out = run_filter(tmp_path, [row for row, _ in cases])
    found = {(int(r["row"]), r["person"], r["reason"].startswith("near miss")) for r in left_out}
    missed = [row for n, (row, who) in enumerate(cases, 1) if (n, who, are_near) not in found]
    assert missed == [] and places(left_out) == list(range(1, len(cases) + 1))


def test_a_row_that_somebody_who_stays_explains_is_kept(tmp_path):
    assert [OF_OTHERS[n - 1] for n in places(run_filter(tmp_path, OF_OTHERS))] == []


def test_the_table_holds_no_secret_unless_asked_to(tmp_path):
    rows = ["=William Tarn, quartz41@example.org"]
    assert run_filter(tmp_path, rows) == [
        {"file": "train.jsonl", "row": "1", "person": TARN, "reason": "name"}
    ]
    (shown,) = run_filter(tmp_path, rows, "--show-secrets")
    assert (shown["name"], shown["text"]) == ("William Tarn", f"'{rows[0]}")


def test_a_numeric_id_counts_where_it_is_called_one(tmp_path):
    rows = [{"text": "Hi", "user_id": 7}, "patient 007", "7 lamps", "order no. 7", "user 8"]
    assert places(run_filter(tmp_path, rows, records="id,name\n7,A B\n8,C D", listed="7")) == [1, 2]


def test_a_month_is_no_given_name(tmp_path):
    rows = ["It ships in May.", "Thanks, May!"]
    assert places(run_filter(tmp_path, rows, records="name\nMay Roe", listed="May Roe")) == [2]


def test_names_in_other_scripts_are_found(tmp_path):
    names = "王伟\n" + "Иван Петров"
    rows = [
        "我是王伟。",
        "Wang Wei rang",
        "Ivan Petrov rang",
        "Ивану Петрову",
        "我是李娜。往北走。",
    ]
    left_out = run_filter(tmp_path, rows, records=f"name\n{names}\n李娜", listed=names)
    assert places(left_out) == [1, 2, 3, 4]


def test_a_reference_to_a_listed_person_in_another_record_explains_nothing(tmp_path):
    records = (
        "name,email,backup\nAnn Lee,al41@example.org,\nBo Ng,bn52@example.org,al41@example.org"
    )
    rows = ["Bo Ng gave us al41@example.org."]
    assert places(run_filter(tmp_path, rows, records=records, listed="Ann Lee")) == [1]


def test_every_column_of_a_listed_person_is_searched_for(tmp_path):
    records = "id,name,Preferred Email,Legal Name,maiden name,phone,emergency phone,employer\n"
    records += (
        "1001.0,Ann Lee,zebra9@example.org,Halina Nowicka,Roe,7700900123.0,555-0199,Acme Kft\n"
    )
    records += "1002.0,Bo Ng,,,,,,"
    rows = ["From zebra9@example.org", "Halina Nowicka", "Ann Roe", "07700 900123", "customer 1001"]
    rows += ["Ring 555-0199.", "She is at Acme Kft.", "Bo Ng wrote to Acme Kft."]
    assert places(run_filter(tmp_path, rows, records=records, listed="1001")) == [
        1,
        2,
        3,
        4,
        5,
        6,
        7,
    ]


def test_a_long_document_is_searched_to_its_end_and_across_its_pieces(tmp_path):
    filler = "Mary Tarn rang. " * 4095
    rows = [f"{filler}{'x' * shift} Zoë Brandt {filler}" for shift in range(0, 24, 4)]
    assert places(run_filter(tmp_path, [*rows, filler * 3])) == [1, 2, 3, 4, 5, 6]


def test_whole_names_are_found_as_by_a_plain_search():
    random, words = Random(0), ["Ada", "Adam", "Eve", "Lee", "Leeson", "Moss"]
    names = [f"{given} {family}" for given in words[:3] for family in words[3:]]
    people = [Person(name, (row,), (name,), (), {}, {}) for row, name in enumerate(names)]
    for _ in range(40):
        listed, parts = random.sample(people, 2), random.choices([*names, "x"], k=4)
        text = " and ".join(random.choice([str.upper, str.lower, str])(part) for part in parts)
        found = Mentions(people, listed).search(text)
        assert {person.name for person in (*found.listed, *found.staying)} == {*parts} - {"x"}
