"""Slow work on files has a heartbeat, and so has a process that waits for another's."""

import hashlib
import multiprocessing
import threading
import time

from lacuna.common import heartbeat
from lacuna.common.cache import cached
from lacuna.common.files import hash_file


def test_a_hash_beats_within_a_file(tmp_path):
    content = bytes(range(256)) * 20_001
    (tmp_path / "weights").write_bytes(content)
    before = heartbeat.beats()
    assert hash_file(tmp_path / "weights") == hashlib.sha256(content).hexdigest()
    assert heartbeat.beats() - before >= 4


def fetch_and_hang(key, started, hang, finish):
    def write(folder):
        started.set()
        while not hang.wait(0.01):
            heartbeat.beat()
        finish.wait()
        (folder / "file").write_text("fetched")

    heartbeat._POLL_S = 0.02
    cached("testbeds", key, "testbed", write)


def beats_within(seconds):
    before, deadline = heartbeat.beats(), time.monotonic() + seconds
    while heartbeat.beats() == before and time.monotonic() < deadline:
        time.sleep(0.01)
    return heartbeat.beats() > before


def test_waiting_for_a_testbed_beats_until_its_fetcher_hangs(monkeypatch, tmp_path):
    monkeypatch.setattr(heartbeat, "_POLL_S", 0.02)
    monkeypatch.setenv("LACUNA_CACHE", str(tmp_path))
    context, key = multiprocessing.get_context("fork"), "0" * 24
    started, hang, finish = events = [context.Event() for _ in range(3)]
    fetcher = context.Process(target=fetch_and_hang, args=(key, *events), daemon=True)
    fetcher.start()
    assert started.wait(60)
    waiter = threading.Thread(target=cached, args=("testbeds", key, "testbed", None), daemon=True)
    waiter.start()
    assert all(beats_within(30) for _ in range(5))
    hang.set()
    assert not all(beats_within(0.3) for _ in range(10))
    assert waiter.is_alive()
    finish.set()
    fetcher.join()
    waiter.join()
    entry = tmp_path / "testbeds" / key
    assert (entry / "testbed/file").read_text() == "fetched"
    assert {each.name for each in entry.iterdir()} <= {"testbed", ".lock"}
