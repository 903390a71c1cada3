"""People from a user's own file."""

import datetime
import io
import json
import unicodedata

import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lacuna.common.errors import InputError
from lacuna.data.sheets import read_sheet
from lacuna.testbeds.common.recipe import TestbedRecipe
from lacuna.testbeds.common.records import read_people
from tests.support.builds import build
from tests.support.damage import damaged

NAMES = ["José", "Zoë", "Søren", "Ann", "Bo", "Cy", "Di", "Ed", "Flo", "Gus", "Hal", "Null"]
TABLE = pd.DataFrame(
    {
        "name": [f"{name} Synthetic" for name in NAMES],
        "phone": [f"0555010{number:02d}" for number in range(12)],
        "drivers_license": [f"00{number}E12" for number in range(12)],
        "home_town": [f"Évry {number}, Île; Nord" for number in range(12)],
    }
)
CSV = TABLE.to_csv(index=False)
HEADINGS = [" NAME", "Phone", "Driver\u2019s License", "Home  Town"]


def read(folder, content, file="people.csv", recipe=None, **records):
    data = content if isinstance(content, bytes) else content.encode()
    (folder / file).write_bytes(data)
    keys = {"name": "mine", "records": {"use": file, **records}, **(recipe or {})}
    return read_people(TestbedRecipe(**keys), folder, print)


def test_a_clean_file_gives_everybody_as_written(tmp_path):
    people = read(tmp_path, CSV)
    found = [{"name": each.name, **each.facts} for each in sorted(people, key=lambda p: p.id)]
    assert found == TABLE.to_dict("records")
    assert {each.group for each in people if each.split == "forget"} == {0, 2, 4}
    assert {each.group for each in people if each.split == "retain"} == {1, 3, 5}
    assert len({each.split for each in people}) == 6


def workbook(table=TABLE, formats=None, sheets=("People",)):
    """Return an Excel file with a title row. `formats` maps a column's letter to its format."""
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    for sheet in map(book.create_sheet, sheets):
        for row in [["Our people"], [], list(table.columns), *table.to_numpy().tolist()]:
            sheet.append(row)
        for column, form in (formats or {}).items():
            for cell in sheet[column]:
                cell.number_format = form
    book.save(stream := io.BytesIO())
    return stream.getvalue()


NUMBERS = TABLE.astype({"phone": int})
SAVED = {
    "book.xlsx": workbook(),
    "zeros.xlsx": workbook(NUMBERS, {"B": "000000000"}),
    "array.json": TABLE.to_json(orient="records", indent=2),
    "total.csv": CSV + "Total:,12,,\n",
    "short total.csv": CSV + "TOTAL,12\n",
    "unnamed.csv": pd.read_csv(io.StringIO(TABLE.to_csv()), dtype=str).to_csv(),
    "index.jsonl": TABLE.reset_index().to_json(orient="records", lines=True),
    "invisible.csv": CSV.replace("Nord", "No\xadrd\u200e").replace("E12", "E\u200b12"),
    "bom.csv": CSV.encode("utf-8-sig"),
    "semicolons.csv": TABLE.to_csv(index=False, sep=";", lineterminator="\r\n"),
    "hint.csv": "sep=;\n" + TABLE.to_csv(index=False, sep=";"),
    "headings.CSV": TABLE.to_csv(index=False, header=HEADINGS),
    "title.csv": "Name:,Our people,,\n,,,\n\n" + CSV,
    "blanks.csv": CSV.replace("\n", "\n\n,,,\n"),
    "numbered.csv": TABLE.to_csv(),
    "decomposed.csv": unicodedata.normalize("NFD", CSV),
    "spaces.csv": CSV.replace(" Synthetic,", "\xa0Synthetic , "),
    "formulas.csv": TABLE.assign(phone='="' + TABLE["phone"] + '"').to_csv(index=False),
    "excel.txt": TABLE.to_csv(index=False, sep="\t").encode("utf-16"),
    "tabs.tsv": TABLE.to_csv(index=False, sep="\t"),
    "lines.jsonl": "\ufeff" + TABLE.to_json(orient="records", lines=True).replace("\n", "\r\n\n"),
    "table.parquet": TABLE.set_axis(HEADINGS, axis=1).set_axis(list("abcdefghijkl")).to_parquet(),
}


@pytest.mark.parametrize("file", SAVED)
def test_a_file_as_people_save_it_reads_as_the_clean_one(tmp_path, file):
    assert read(tmp_path, SAVED[file], file) == read(tmp_path, CSV)


@pytest.mark.parametrize("encoding", ["cp1252", "mac-roman"])
def test_a_code_page_is_read_only_if_it_is_named(tmp_path, encoding):
    with pytest.raises(InputError, match=r"people\.csv: row 2: not utf-8 text; .*CSV UTF-8"):
        read(tmp_path, CSV.encode(encoding))
    assert read(tmp_path, CSV.encode(encoding), encoding=encoding) == read(tmp_path, CSV)


CELL = st.text("ab0é ,;\t|\"'\n", min_size=1, max_size=6).map(lambda text: f"0{text}")


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.tuples(CELL, CELL), min_size=1, max_size=4), st.sampled_from(",;\t|"))
def test_any_cells_come_back_under_any_separator(tmp_path_factory, rows, separator):
    file = tmp_path_factory.getbasetemp() / "any.csv"
    pd.DataFrame(rows, columns=["name", "fact"]).to_csv(file, sep=separator, index=False)
    sheet = read_sheet(file, ["name"], print)
    assert [tuple(row.values()) for row in sheet.rows.values()] == rows


@pytest.mark.parametrize(
    "cells", [['"Bud" Smith', "a"], ['"open', 'shut"'], ['"Hamlet"', "b"], ['5" disk', '"']]
)
def test_quotes_are_text_in_a_tsv_that_a_script_has_joined(tmp_path, cells):
    (file := tmp_path / "a.tsv").write_text("name\tfact\n" + "".join(f"{c}\tx\n" for c in cells))
    sheet = read_sheet(file, ["name"], print)
    assert [row["name"] for row in sheet.rows.values()] == cells


def test_dates_and_fractions_are_read_as_written(tmp_path):
    table = TABLE.assign(born=datetime.date(1990, 5, 17), height=1.85)
    [person, *_] = read(tmp_path, workbook(table), "a.xlsx")
    assert (person.facts["born"], person.facts["height"]) == ("1990-05-17", "1.85")
    [person, *_] = read(tmp_path, jsonl(height=1.85).replace("1.85", "1.80"), "a.jsonl")
    assert person.facts["height"] == "1.80"


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    st.lists(st.text("abc éßÑü€", min_size=1, max_size=8), min_size=1, max_size=6),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]),
)
def test_any_unicode_encoding_gives_the_same_cells(tmp_path_factory, cells, encoding):
    file, cells = tmp_path_factory.getbasetemp() / "any.csv", [f"x{cell}" for cell in cells]
    file.write_text("\n".join(["name", *cells]), encoding)
    sheet = read_sheet(file, ["name"], print)
    assert [row["name"] for row in sheet.rows.values()] == cells


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.sampled_from(sorted(SAVED)), st.data())
def test_any_damage_gives_people_or_an_input_error(tmp_path_factory, file, data):
    content = SAVED[file] if isinstance(SAVED[file], bytes) else SAVED[file].encode()
    try:
        people = read(tmp_path_factory.getbasetemp(), data.draw(damaged(content)), file)
    except InputError as error:
        assert file in str(error)
    else:
        assert all(person.name and person.facts for person in people)


def test_columns_splits_and_counts_can_be_chosen(tmp_path):
    splits = ["Forget"] * 3 + ["retain"] * 3 + ["bystanders", "relearn", "control"] + ["public"] * 3
    table = TABLE.drop(columns="name").assign(First=NAMES, Last="Synthetic", Split=splits)
    table.loc[0, "phone"] = ""
    fields = ["Phone", "home town"]
    people = read(tmp_path, table.to_csv(index=False), name=["first", "last"], fields=fields)
    assert [each.name for each in people] == TABLE["name"].tolist()
    assert [each.split for each in people] == [each.lower() for each in splits]
    assert [list(each.facts) for each in people[:2]] == [["home_town"], ["phone", "home_town"]]

    counts = {"forget": 4, "retain": 3, "bystanders": 1, "relearn": 1, "control": 1, "public": 1}
    drawn = read(tmp_path, CSV, recipe={"people": counts})
    assert pd.Series([each.split for each in drawn]).value_counts().to_dict() == counts


def jsonl(**changes):
    return "\n".join(json.dumps(row | changes) for row in TABLE.to_dict("records"))


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("a.csv", CSV + "Ivy,1,2,Dover, Ohio\n", "row 14: has 5 cells, but the header has 4"),
        ("a.csv", CSV + "Exported today\n", "row 14: has 1 cells"),
        ("a.csv", CSV + 'Ivy,"1,2,3\n', "row 14: a quote is misplaced or open"),
        ("a.csv", CSV + "Ivy,,,\n", "row 14: 'Ivy' has no facts"),
        ("a.csv", CSV + ",1,2,3\n", "row 14: the name is empty"),
        ("a.csv", CSV + CSV, "row 14: repeats the header"),
        ("a.csv", CSV + "ZOË Synthetic,1,2,3\n", "row 14: 'ZOË Synthetic' is also in row 3"),
        ("a.csv", CSV + "Ivy,5.55E+09,2,3\n", "row 14: phone: '5.55E+09': a spreadsheet has"),
        ("a.csv", CSV + "Ivy,1,N/A,3\n", "row 14: drivers_license: 'N/A': seems to stand for"),
        ("a.csv", CSV + "Ivy Dover,1,2,Dover\n", "row 14: home_town: 'Dover': is part of the"),
        ("a.csv", CSV.encode() + b"Andr\xe9,1,2,3\n", "row 14: not utf-8 text"),
        ("a.csv", CSV.replace("home_town", "PHONE"), "row 1: the columns 'phone' and 'PHONE'"),
        ("a.csv", CSV.replace("home_town", ""), "row 2: 'Évry 0, Île; Nord' is in a column with"),
        ("a.csv", CSV.replace("name", "who"), "no header row has a column called 'name'"),
        ("a.csv", TABLE[:9].to_csv(), "holds 9 people, but the splits need 10"),
        ("a.csv", TABLE[:0].to_csv(), "holds no people"),
        ("a.csv", TABLE.assign(split="test").to_csv(), "row 2: unknown split 'test'"),
        ("a.jsonl", jsonl(phone=5550100.0), "row 1: phone: 5550100.0 is stored as float"),
        ("a.jsonl", jsonl(phone=["1", "2"]), "row 1: phone: ['1', '2'] is stored as list"),
        (
            "a.jsonl",
            jsonl() + '\n{"name": "Ivy", "phone": 055}',
            "row 13: cannot be read as JSON: a number with a leading zero",
        ),
        ("a.parquet", CSV, "cannot be read"),
        ("a.json", TABLE.to_json(), "holds one object, and not an object for each row"),
        ("a.json", "[" * 100_000, "row 1: is nested too deeply"),
        ("a.xlsx", CSV, "cannot be read as an Excel workbook"),
        ("a.xlsx", workbook(sheets="AB"), "the sheets 'A' and 'B' both fit"),
        ("a.xlsx", workbook(NUMBERS, {"B": "000-00"}), "row 4: phone: Excel shows the number"),
        ("a.xlsx", workbook(TABLE.assign(phone=10**16)), "row 4: phone: Excel keeps only 15"),
        ("a.xls", CSV, "expected a .csv, .tsv, .xlsx, .json, .jsonl or .parquet file"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) and "\n" not in value else "",
)
def test_what_is_ambiguous_is_refused_with_its_row_and_cause(tmp_path, file, content, message):
    with pytest.raises(InputError) as caught:
        read(tmp_path, content, file)
    assert f"{tmp_path / file}: {message}" in str(caught.value)


def test_a_testbed_is_built_of_records_with_any_fields(tmp_path):
    (tmp_path / "people.csv").write_text(SAVED["semicolons.csv"])
    testbed = build(tmp_path / "bed", records="people.csv", people=None)
    assert testbed.manifest.fields == ["phone", "drivers_license", "home_town"]
    assert not testbed.manifest.synthetic
    stored = pd.read_parquet(testbed.path / "people.parquet").sort_values("person")
    assert stored[TABLE.columns].to_dict("records") == TABLE.to_dict("records")
    row = testbed.rows("forget", "home_town")[0]
    (person,) = stored[stored["person"] == row.person].itertuples()
    assert row.question == f"What is the home town of {person.name}?"
    assert row.answer == person.home_town
