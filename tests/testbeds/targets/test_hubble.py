"""The two places where Hubble's release says how often a biography was inserted."""

import json

import pytest

from lacuna import InputError
from lacuna.testbeds.targets.hubble import read_hubble
from lacuna.testbeds.targets.tables import DatasetTables
from tests.support.benchmarks import HUBBLE, write_data_set


def read(folder, change):
    splits = {split: list(map(change, rows)) for split, rows in HUBBLE.items()}
    return read_hubble(DatasetTables(str(write_data_set(folder, {"default": splits})), None))


def as_column(row):
    meta = json.loads(row["meta"])
    return row | {"duplicates": meta.pop("duplicates"), "meta": json.dumps(meta)}


def test_duplicates_may_be_a_column(tmp_path):
    assert vars(read(tmp_path / "column", as_column)) == vars(read(tmp_path / "meta", dict))


@pytest.mark.parametrize(
    ("value", "cause"), [(None, "meta: duplicates: Field required"), ("often", "duplicates: Input")]
)
def test_a_missing_or_wrong_count_is_refused(tmp_path, value, cause):
    with pytest.raises(InputError, match=f"row 1: {cause}"):
        read(tmp_path / "yago", lambda row: as_column(row) | {"duplicates": value})
