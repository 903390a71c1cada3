"""Who is meant by a list, and how records are read. Everybody here is synthetic."""

import json

import pytest

from lacuna.common.errors import InputError
from tests.support.filtering import places, run_filter

RECORDS = """id,name,email,referred_by
1,Ann Lee,quartz41@example.org,
2,Nora Gault,pebble52@example.org,Ida Roe
C-9,Cy Poe,basalt63@example.org,Ann Lee
4,Cy Poe,gneiss74@example.org,
"""
ROWS = ["From quartz41@example.org", "From pebble52@example.org", "From basalt63@example.org"]


@pytest.mark.parametrize(
    ("name", "listed", "rows"),
    [
        ("l.txt", "#C-9\n# asked in May\n", [3]),
        ("l.txt", "Name\r\nLee, Ann\r\n\r\nrow 3\r\n", [1, 2]),
        ("l.txt", "Ms. Ann Lee\nPEBBLE52@example.org", [1, 2]),
        ("l.csv", "id,name\n2,Nora Gault\nC-9,Cy Poe", [2, 3]),
        ("l.csv", "request,Name,Email\n1,Cy Poe,basalt63@example.org", [3]),
        ("l.csv", "Customer ID;Asked on\n2;May", [2]),
        ("l.csv", "FirstName,LastName\nNora,Gault", [2]),
    ],
)
def test_a_list_selects_these_rows(tmp_path, name, listed, rows):
    assert (
        places(run_filter(tmp_path, ROWS, records=RECORDS, listed=listed, list_name=name)) == rows
    )


@pytest.mark.parametrize(
    ("name", "listed", "message"),
    [
        ("l.csv", "id,name\n1,Nora Gault", "row 2: its cells disagree: '1' fits row 2, id 1, but"),
        ("l.csv", "id,requester\n1,Nora Gault", "disagree: .*'Nora Gault' fits row 3"),
        ("l.csv", "name,email\nAnn Lee,other99@example.org", "disagree: .* fits nobody"),
        ("l.txt", "Ida Roe", "'Ida Roe' is not in the records"),
        ("l.txt", "Ann Lee\n#C-8", "row 2: '#C-8' is not in the records"),
        ("l.txt", "Ann Lee\n# Nora Gault", "is a comment, but names somebody"),
        ("l.txt", "Nora Galt", "did you mean 'Nora Gault'"),
        ("l.txt", "Cy Poe", "fits row 4, id C-9 and row 5, id 4 .*such as 'C-9'"),
        ("l.txt", "\n", "l.txt: lists nobody"),
    ],
)
def test_a_list_that_leaves_a_doubt_is_refused(tmp_path, name, listed, message):
    with pytest.raises(InputError, match=message):
        run_filter(tmp_path, ROWS, records=RECORDS, listed=listed, list_name=name)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("records", "flags"),
    [
        ("FirstName,LastName\nNora,Gault", []),
        ("Name,Surname\nNora,Gault", []),
        ("Name,Surname\nNora Gault,Gault", []),
        ('Customer Name,Email\n"Gault, Dr. Nora",', []),
        (
            "Nachname;Vorname;Nr\nGault;Nora;5",
            ["--name-columns=Vorname,Nachname", "--id-column=Nr"],
        ),
    ],
)
def test_the_usual_exports_are_read(tmp_path, records, flags):
    (row,) = run_filter(
        tmp_path, ["Nora Gault rang."], *flags, records=records, listed="Nora Gault"
    )
    assert (row["person"], row["reason"]) == ("2", "name")


def test_several_rows_are_one_person_and_all_are_printed(tmp_path, capsys):
    records = "id,name,email\n1,Ann Lee,a41@example.org\n1,Ann Roe,b52@example.org\n"
    records += "2,Ann Roe,b52@example.org\n2,Ann Roe,c63@example.org\n3,Ann Lee,d74@example.org"
    rows = [f"From {user}@example.org" for user in ("a41", "b52", "c63", "d74")]
    assert places(run_filter(tmp_path, rows, records=records, listed="1")) == [1, 2, 3]
    assert "row 2, id 1, and row 3, and row 4, and row 5 of the" in capsys.readouterr().err
    with pytest.raises(InputError, match="have one id, but different names"):
        run_filter(tmp_path, rows, records="id,name\n1,Ann Lee\n1,Bo Ng", listed="1")


def test_a_person_without_a_name_or_a_document_is_filed(tmp_path, capsys):
    records = "id,name,email\nC-1,,quartz41@example.org\nC-2,Bo Ng,"
    assert places(run_filter(tmp_path, ROWS, "--json", records=records, listed="C-1\nC-2")) == [1]
    assert json.loads(capsys.readouterr().out)["people"] == [
        {"who": "row 2, id C-1", "search": "found", "documents": 1},
        {"who": "row 3, id C-2", "search": "searched, not found", "documents": 0},
    ]


def test_rows_are_added_and_restored_by_hand(tmp_path):
    rows = ["Ms Voss rang.", "Zoë Brandt rang.", "The tall lady rang."]
    (tmp_path / "add.csv").write_text("row\n3\n")
    (tmp_path / "restore.csv").write_text("file,row\ntrain.jsonl,1\n")
    left_out = run_filter(tmp_path, rows, "--add=add.csv", "--restore=restore.csv")
    assert [(row["row"], row["reason"]) for row in left_out] == [
        ("2", "name"),
        ("3", "added by hand"),
    ]
    (tmp_path / "add.csv").write_text("row\n30\n")
    with pytest.raises(InputError, match=r"--add: train\.jsonl: row 30: no document starts there"):
        run_filter(tmp_path, rows, "--add=add.csv")


@pytest.mark.parametrize("row", ["Nora Voss, gneiss74@example.org", "Nobody rang."])
def test_a_restore_from_before_the_corpus_changed_is_refused(tmp_path, row):
    (tmp_path / "old.csv").write_text("row,person,reason\n1,5,near miss: the surname alone\n")
    with pytest.raises(InputError, match=r"--restore: .*row 1: is not left out for that person"):
        run_filter(tmp_path, [row], "--restore=old.csv")


def test_a_namesake_with_the_same_phone_and_another_id_stays(tmp_path, capsys):
    records = "id,name,email,phone\n1,Tom Roe Sr.,a41@example.org,555-0100\n"
    records += "2,Tom Roe Jr.,b52@example.org,555-0100"
    rows = ["Tom Roe, a41@example.org, 555-0100", "Tom Roe, b52@example.org, 555-0100"]
    assert places(run_filter(tmp_path, rows, records=records, listed="1")) == [1]
    assert "row 3, id 2 has the name of row 2, id 1, but is not listed" in capsys.readouterr().err
