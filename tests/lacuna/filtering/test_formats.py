"""The filtered corpus is the input, less some rows. Everybody here is synthetic."""

import gzip
import json

import openpyxl
import pandas as pd
import pytest

from lacuna.common.errors import InputError
from lacuna.data.corpus import TextSource
from lacuna.data.data_sets import import_datasets
from lacuna.filtering.corpus_filter import CorpusFilter
from lacuna.filtering.corpus_rows import CorpusRows
from lacuna.filtering.earlier import Requests
from lacuna.filtering.settings import FilterSettings
from tests.support.benchmarks import write_data_set
from tests.support.filtering import RECORDS, places, run_filter

TEXTS = ['It is "late",\nagain.', "Zoë Brandt rang.", "Mary Tarn rang.", "Where is it?"]
TABLE = pd.DataFrame({"text": TEXTS, "owner": ["x", "y", "z", "C-1004"]})
FORMATS = {
    "t.jsonl": (
        lambda t, f: t.to_json(f, orient="records", lines=True),
        lambda f: pd.read_json(f, lines=True),
    ),
    "t.json": (lambda t, f: t.to_json(f, orient="records", indent=2), pd.read_json),
    "t.csv": (lambda t, f: t.to_csv(f, index=False), pd.read_csv),
    "t.tsv": (lambda t, f: t.to_csv(f, index=False, sep="\t"), pd.read_table),
    "t.parquet": (pd.DataFrame.to_parquet, pd.read_parquet),
    "t.feather": (pd.DataFrame.to_feather, pd.read_feather),
    "t.xlsx": (lambda t, f: t.to_excel(f, index=False), pd.read_excel),
}
FORMATS |= {"t.jsonl.gz": FORMATS["t.jsonl"], "t.csv.xz": FORMATS["t.csv"]}


@pytest.mark.parametrize("name", FORMATS)
def test_a_table_keeps_its_name_and_format(tmp_path, name):
    write, read = FORMATS[name]
    write(TABLE, tmp_path / name)
    run_filter(tmp_path, name)
    kept = read(tmp_path / "out" / "corpus" / name)
    assert kept.to_dict("list") == TABLE.iloc[[0, 2]].to_dict("list")


def test_kept_lines_keep_their_bytes(tmp_path):
    lines = ['{"n":1.10,  "text": "caf\\u00e9"}\n', "\n", '{"text": "Ms Voss"}\n', '"plain"\n']
    (tmp_path / "t.jsonl").write_text("".join(lines))
    assert places(run_filter(tmp_path, "t.jsonl")) == [3]
    assert (tmp_path / "out/corpus/t.jsonl").read_text() == lines[0] + lines[3]


def test_a_title_and_a_repeated_key_carry_no_name_into_the_copy(tmp_path):
    (tmp_path / "t.csv").write_text("Notes on Zoë Brandt\nid,text\nx,Fine.\n")
    run_filter(tmp_path, "t.csv")
    assert (tmp_path / "out/corpus/t.csv").read_text() == "id,text\nx,Fine.\n"
    (tmp_path / "t.jsonl").write_text('{"text": "Ms Voss", "text": "x"}\n{"text": "y"}')
    assert places(run_filter(tmp_path, "t.jsonl")) == [1]


def test_a_cell_that_reads_like_a_heading_is_no_header(tmp_path):
    lines = ["id,kind,body\n", "a,mail,Fine.\n", "b,text,Hello.\n", "c,mail,Ms Voss rang.\n"]
    (tmp_path / "t.csv").write_text("".join(lines))
    assert places(run_filter(tmp_path, "t.csv")) == [4]
    assert (tmp_path / "out/corpus/t.csv").read_text() == "".join(lines[:3])


def test_a_formatted_number_in_excel_is_copied_as_that_number(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["text", "price"]), book.active.append(["Fine.", 12.5])
    book.active["B2"].number_format = "0.00"
    book.save(tmp_path / "t.xlsx")
    run_filter(tmp_path, "t.xlsx")
    assert pd.read_excel(tmp_path / "out/corpus/t.xlsx").to_numpy().tolist() == [["Fine.", 12.5]]


def test_a_code_page_is_refused_since_a_garbled_name_would_stay(tmp_path):
    (tmp_path / "t.csv").write_text("text\nFine.\n\u0412\u043e\u0441\u0441 rang.\n", "cp1251")
    with pytest.raises(InputError, match=r"t\.csv: row 3: not utf-8 text"):
        run_filter(tmp_path, "t.csv")


def test_a_data_set_is_copied_as_json_lines(tmp_path):
    write_data_set(tmp_path / "set", {"default": {"train": TABLE.to_dict("records")}})
    assert places(run_filter(tmp_path, "set")) == [2, 4]
    kept = pd.read_json(tmp_path / "out/corpus/train.jsonl", lines=True)
    assert kept.to_dict("list") == TABLE.iloc[[0, 2]].to_dict("list")


def test_a_corpus_that_changes_after_the_search_is_not_copied(tmp_path):
    (tmp_path / "t.txt").write_text("Fine.\n")
    rows = CorpusRows(TextSource(use="t.txt"), tmp_path, "line")
    (tmp_path / "t.txt").write_text("Ms Voss rang.\nFine.\n")
    with pytest.raises(InputError, match="has changed since it was searched"):
        rows.copy(tmp_path / "out", [], [])


def test_a_categorical_column_keeps_no_dropped_value(tmp_path):
    TABLE.astype("category").to_feather(tmp_path / "t.feather", compression="uncompressed")
    run_filter(tmp_path, "t.feather")
    assert b"Brandt" not in (tmp_path / "out/corpus/t.feather").read_bytes()


def test_a_saved_data_set_still_loads(tmp_path):
    datasets = import_datasets()
    datasets.Dataset.from_pandas(TABLE).save_to_disk(tmp_path / "saved")
    run_filter(tmp_path, "saved")
    assert list(datasets.load_from_disk(tmp_path / "out/corpus")["text"]) == [TEXTS[0], TEXTS[2]]


NOTES = "Patient: Zoë Brandt\nBorn in May.\n\nShe has lupus.\n---\nPatient: Mary Tarn\n"


@pytest.mark.parametrize(
    ("unit", "kept"),
    [
        ("line", NOTES.partition("\n")[2]),
        ("paragraph", NOTES.partition("May.\n")[2]),
        ("separator:---", "---\nPatient: Mary Tarn\n"),
    ],
)
def test_a_text_file_is_cut_as_the_user_says(tmp_path, unit, kept):
    (tmp_path / "notes.txt.gz").write_bytes(gzip.compress(NOTES.encode()))
    assert places(run_filter(tmp_path, "notes.txt.gz", f"--document={unit}")) == [1]
    assert gzip.decompress((tmp_path / "out/corpus/notes.txt.gz").read_bytes()).decode() == kept


def test_rows_that_share_a_column_are_one_document(tmp_path):
    rows = [(7, "It hurts."), (8, "Hello."), (7, "Signed, Zoë Brandt"), (7, "I have lupus.")]
    pd.DataFrame(rows, columns=["Ticket ID", "body"]).to_csv(tmp_path / "t.csv", index=False)
    assert places(run_filter(tmp_path, "t.csv", "--document=column:Ticket ID")) == [2, 4, 5]


def test_a_kept_row_of_such_a_document_still_has_its_people_and_words(tmp_path):
    (tmp_path / "people.csv").write_text(RECORDS), (tmp_path / "delete.txt").write_text("C-1004")
    files = {"corpus": "t.csv", "records": "people.csv", "forget": "delete.txt"}
    (tmp_path / "t.csv").write_text("case,text\n1,Ms Voss\n2,Mary Tarn rang.\n")
    settings = FilterSettings(**files, document="column:case")
    _, kept = CorpusFilter(settings, tmp_path, Requests(), str, print).decisions()
    assert [person.name for person in kept.found.staying] == ["Mary Tarn"]
    assert kept.words == {"case", "2", "text", "mary", "tarn", "rang"}


def test_a_file_of_a_folder_goes_whole_and_its_name_is_searched_and_masked(tmp_path):
    (folder := tmp_path / "notes" / "2024").mkdir(parents=True)
    files = {"a.txt": NOTES, "b.txt": "Fine.\n", "zoe_brandt.txt": "She has lupus."}
    for name, text in files.items():
        (folder / name).write_text(text)
    assert [row["file"] for row in run_filter(tmp_path, "notes")] == ["2024/a.txt", "file 3"]
    assert [file.name for file in (tmp_path / "out/corpus").rglob("*.txt")] == ["b.txt"]


@pytest.mark.parametrize(
    ("name", "content", "flags", "message"),
    [
        ("t.txt", NOTES, [], r"t\.txt: is plain text, which does not say where a document ends"),
        ("t.txt", NOTES, ["--document=file"], "nothing is left to keep"),
        ("t.txt", NOTES, ["--document=page"], "--document: expected line, paragraph, file"),
        ("t.jsonl", json.dumps({"input_ids": [1, 2]}), [], "row 1: holds only tokens"),
        ("t.jsonl", '{"text": "a"}\n{"text', [], r"t\.jsonl: row 2: cannot be read as JSON"),
        ("t.jsonl", '{"text": "a"}', ["--document=column:case"], "row 1: .*unknown column 'case'"),
        ("t.jsonl", "", [], "is empty"),
        ("t.csv", "text,id\nShe has lupus.\nMs Voss,7", [], "row 2: has 1 cells, but the header"),
        ("t.csv", "text\na,b", [], "row 2: has 2 cells, but the header has 1"),
    ],
)
def test_a_corpus_that_is_unclear_is_refused(tmp_path, name, content, flags, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        run_filter(tmp_path, name, *flags)
    assert not (tmp_path / "out").exists()
