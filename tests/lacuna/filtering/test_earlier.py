"""The people of an earlier request stay out. Everybody here is synthetic."""

import hashlib
import json
import re
from collections import deque

import pytest

from lacuna.common.errors import InputError
from lacuna.filtering.corpus_filter import CorpusFilter
from lacuna.filtering.deletion_key import DeletionKey
from lacuna.filtering.earlier import Requests
from lacuna.filtering.settings import FilterSettings
from tests.support.filtering import RECORDS, places, run_filter

ROWS = [
    "William Tarn is cross.",
    "Ring (594) 555-0163 at noon.",
    "Write to zb77@example.org soon.",
    "Bob Mueler is late.",
    "It goes to 12 Elm Street, York.",
    {"text": "Hello", "customer_id": "C-1005"},
    "The tall lady with the parrot rang.",
]
OF_OTHERS = ["Mary Tarn rang.", "Nora Voss wrote from shale18@example.org.", "Robert Poe rang."]
PURGED = "".join(line for line in RECORDS.splitlines(True) if not re.match("C-100[1-5]", line))
BLANKED = re.sub(r"(?m)^(C-100[1-5],[^,]*),.*", r"\1,,,,", RECORDS)


@pytest.fixture
def first(tmp_path):
    """A folder with the requests.json of the first five people."""
    (tmp_path / "add.csv").write_text("row\n7\n")
    run_filter(tmp_path, ROWS + OF_OTHERS)
    files = {"corpus": "train.jsonl", "records": "people.csv", "forget": "delete.txt"}
    settings = FilterSettings.parse(files | {"add": "add.csv"}, "")
    chosen = CorpusFilter(settings, tmp_path, Requests(), str, lambda _: None)
    deque(chosen.decisions())
    (folder := tmp_path / "first").mkdir()
    stored = chosen.outcome().request.under(DeletionKey.read_or_make())
    (folder / "requests.json").write_text(stored.model_dump_json())
    return folder


@pytest.mark.parametrize("records", [RECORDS, PURGED, BLANKED])
def test_they_stay_out_of_a_new_export(tmp_path, first, records):
    exported = [row if isinstance(row, dict) else f"[2027] {row}" for row in ROWS[:-1]]
    exported += [{"body": ROWS[-1], "exported": "2027-01-01"}, *OF_OTHERS]
    left_out = run_filter(tmp_path, exported, "--earlier=first", records=records, listed="C-1007")
    assert places(left_out) == [1, 2, 3, 4, 5, 6, 7, 10]


def test_they_stay_out_where_a_new_export_has_only_parts_of_their_data(tmp_path, first):
    rows = ["See WillPrice.pdf", "user basalt63", "Dear Zoë, it is late.", *OF_OTHERS[:2]]
    left_out = run_filter(tmp_path, rows, "--earlier=first", records=PURGED, listed="C-1007")
    assert places(left_out) == [1, 2, 3]


def test_the_file_confirms_no_guess_without_the_key(tmp_path, first, monkeypatch):
    stored = (first / "requests.json").read_text()
    for guess in ("william tarn", "tarn", "quartz41", "5945550163", "945550163", "c1001"):
        assert guess not in stored.lower()
        assert hashlib.sha256(guess.encode()).hexdigest()[:8] not in stored
    monkeypatch.setenv("LACUNA_KEY_FILE", str(tmp_path / "other.key"))
    with pytest.raises(InputError, match=r"other\.key is missing, .* trained back in"):
        run_filter(tmp_path, ROWS, "--earlier=first")
    other = Requests(people=[{"names": [["tarn"]]}]).under(DeletionKey.read_or_make())
    assert json.loads(other.model_dump_json())["people"][0]["names"][0][0] not in stored
    with pytest.raises(InputError, match="is not the key"):
        run_filter(tmp_path, ROWS, "--earlier=first")
