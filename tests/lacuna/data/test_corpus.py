"""All of a corpus is read, or it is refused."""

import gzip
import json
import lzma
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

from lacuna import InputError
from lacuna.common.files import hash_content
from lacuna.data.corpus import Corpus, TextSource

TEXTS = [f"Ticket {number} is about Zoë." for number in range(3)]
TABLE = pd.DataFrame({"id": range(3), "text": TEXTS})
LINES = TABLE.to_json(orient="records", lines=True).encode()


def arrow_stream(path):
    table = pa.Table.from_pandas(TABLE)
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write(table)


WRITERS = {
    "staff-training-notes.jsonl": lambda path: path.write_bytes(LINES),
    "test.NDJSON": lambda path: path.write_bytes(LINES),
    "a.jsonl.gz": lambda path: path.write_bytes(gzip.compress(LINES)),
    "c4.json.xz": lambda path: path.write_bytes(lzma.compress(LINES)),
    "a.jsonl.zst": lambda path: path.write_bytes(pa.compress(LINES, "zstd", asbytes=True)),
    "array.json.gz": lambda path: TABLE.to_json(path, orient="records", indent=1),
    "columns.json": lambda path: path.write_text(json.dumps({"text": TEXTS})),
    "unseen.parquet": TABLE.to_parquet,
    "a.feather": TABLE.to_feather,
    "data-00000-of-00001.arrow": arrow_stream,
    "a.csv.bz2": TABLE.to_csv,
    "a.xlsx": TABLE.to_excel,
}


def read(use, **keys):
    corpus = Corpus(TextSource(use=str(use), **keys), Path())
    return [text for text, _ in corpus], corpus.summary()


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_in_the_current_folder(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    WRITERS[name](tmp_path / name)
    assert read(name) == (TEXTS, f"{name}: read 3 documents from 1 file")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["a.csv", "a.tsv.gz"])
def test_a_table_is_read_as_excel_saves_it(tmp_path, name, encoding):
    separator = ";" if name == "a.csv" else "\t"
    TABLE.to_csv(tmp_path / name, sep=separator, encoding=encoding, lineterminator="\r\n")
    assert read(tmp_path)[0] == TEXTS


def test_quotes_far_down_in_a_joined_tsv_are_text(tmp_path):
    texts = [*["plain"] * 20_000, '"open', 'shut"']
    (tmp_path / "a.tsv").write_text("text\tid\n" + "".join(f"{text}\t1\n" for text in texts))
    assert read(tmp_path)[0] == texts


def test_a_reader_that_stops_early_does_not_reach_the_end(tmp_path):
    (tmp_path / "a.csv").write_bytes(b"text\n" + b"plain\n" * 20_000 + b"Zo\xeb\n")
    pieces = iter(Corpus(TextSource(use="a.csv"), tmp_path))
    assert next(pieces) == ("plain", True)
    with pytest.raises(InputError, match=r"a\.csv: row 20002: not utf-8 text"):
        list(pieces)


def test_a_folder_gives_every_visible_file_once(tmp_path):
    folder, elsewhere = tmp_path / "corpus", tmp_path / "elsewhere"
    for place in (folder / ".trash", elsewhere):
        place.mkdir(parents=True)
        (place / "note.TXT").write_text(place.name)
    (folder / "linked").symlink_to(elsewhere), (elsewhere / "loop").symlink_to(folder)
    (folder / "README.txt").write_text("About."), (folder / "z.md").write_text("# Z")
    for name, write in WRITERS.items():
        write(folder / name)
    texts, summary = read(folder)
    assert sorted(texts) == sorted([*TEXTS * len(WRITERS), "elsewhere", "# Z"])
    assert summary.endswith("read 38 documents from 14 files, and left out README.txt")
    assert read(folder, split="test")[0] == TEXTS
    before = hash_content(folder)
    (elsewhere / "note.TXT").unlink()
    assert hash_content(folder) != before


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("scan.pdf", b"%PDF-1.4", "scan.pdf: is of no known kind"),
        ("scan", b"%PDF-1.4", "scan: is no plain text"),
        ("a.txt", b"PK\x03\x04\x14\x00\x06\x00", "a.txt: is no plain text"),
        ("a.jsonl.gz", gzip.compress(LINES, mtime=0)[:-20], "a.jsonl.gz: cannot be read"),
        ("a.parquet", b"PAR1", "a.parquet: cannot be read"),
        ("a.jsonl", b'{"text": 1}', "a.jsonl: row 1: text holds no text"),
    ],
)
def test_what_is_not_understood_is_refused(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read(tmp_path)


def test_half_of_an_emoji_is_read_as_a_damaged_character(tmp_path):
    (tmp_path / "a.jsonl").write_text(r'{"text": "\ud83d\ude00 \\ud83d \ud83d"}')
    assert read(tmp_path)[0] == ["\U0001f600 \\ud83d \ufffd"]
