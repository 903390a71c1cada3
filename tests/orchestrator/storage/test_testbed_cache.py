"""The copies of testbeds that a worker fetches."""

import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from lacuna.common.files import hash_file
from lacuna.data.testbed import MANIFEST, Testbed
from orchestrator.storage.testbed_cache import discard, fetched

WEIGHTS = "model/model.safetensors"


@pytest.fixture
def twin(tiny_copy, monkeypatch, tmp_path):
    """Another testbed with the model of `tiny`, which it also holds as its reference."""
    monkeypatch.setenv("LACUNA_CACHE", str(tmp_path / "cache"))
    shutil.copytree(tiny_copy / "model", tiny_copy / "reference", dirs_exist_ok=True)
    (tiny_copy / "own.txt").write_text("own")
    manifest = json.loads((tiny_copy / MANIFEST).read_text())
    for file in (*tiny_copy.glob("reference/*"), tiny_copy / "own.txt"):
        manifest["files"][file.relative_to(tiny_copy).as_posix()] = hash_file(file)
    (tiny_copy / MANIFEST).write_text(json.dumps(manifest))
    return Testbed(tiny_copy)


def fetch(testbed, sent, job=None):
    def copy(names, folder):
        time.sleep(0.1)  # so that two fetches overlap
        for name in names:
            (folder / name).parent.mkdir(exist_ok=True)
            sent.append(hash_file(shutil.copyfile(testbed.path / name, folder / name)))

    return fetched(testbed.content_hash, [MANIFEST, *testbed.manifest.files], copy, job)


def test_each_distinct_file_is_fetched_and_stored_once(tiny, twin):
    sent = []
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda testbed: fetch(testbed, sent), (tiny, twin))
    assert len(sent) == len(set(sent))
    assert (first / WEIGHTS).samefile(second / WEIGHTS)
    assert (first / WEIGHTS).samefile(second / "reference/model.safetensors")
    assert (second / "own.txt").read_text() == "own"


def test_a_jobs_files_go_with_the_last_testbed_that_has_them(tiny, twin, tmp_path):
    fetch(twin, [], "first job")
    kept = fetch(tiny, [], "second job")
    discard([twin.content_hash], "first job")
    Testbed(kept).check_files()
    assert (kept / WEIGHTS).stat().st_nlink == 1
    discard([tiny.content_hash], "second job")
    assert not list((tmp_path / "cache/testbeds").iterdir())
