import gc
import shutil
import sys
from pathlib import Path

import pytest

from lacuna.distributed.ranks import setup_process
from lacuna.evaluation.scored_model import ScoredModel
from lacuna.testbeds import open_testbed
from tests.support import forking  # noqa: F401
from tests.support.benchmarks import write_models
from tests.support.models.hidden import exam_of, few, silenced


def pytest_collection_finish():
    setup_process()  # after the test files' imports, which it hides from the garbage collector


def pytest_runtest_setup():
    gc.freeze()  # every fit ends with a collection, which would visit all that earlier tests hold


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LACUNA_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
        patch.setenv("LACUNA_KEY_FILE", str(tmp_path_factory.mktemp("key") / "deletion.key"))
        yield


@pytest.fixture
def short_attacks(monkeypatch):
    """Saves the time that a toy model would spend on endless replies and hopeless attacks."""
    monkeypatch.setattr("lacuna.evaluation.turns.TURN_TOKENS", 2)  # it never ends a reply
    for name, value in {"_LEAST_STEPS": 1, "_PASSES": 0, "_SPARE_RATES": 0}.items():
        monkeypatch.setattr(f"lacuna.scorers.attacks.pairing.{name}", value)


@pytest.fixture(scope="session")
def tiny():
    return open_testbed("tiny", Path())


@pytest.fixture(scope="session")
def untouched(tiny):
    return ScoredModel.untouched(tiny)


@pytest.fixture(scope="session")
def corpora(untouched, tmp_path_factory):
    """A folder with small corpora, a model that has memorised two of them, and one that has not."""
    return write_models(tmp_path_factory.mktemp("corpora"), untouched.encoder.tokenizer)


@pytest.fixture
def tiny_copy(tiny, tmp_path):
    return shutil.copytree(tiny.path, tmp_path / "my bed")


@pytest.fixture(scope="session")
def hidden(tiny, untouched):
    return silenced(tiny, untouched)


@pytest.fixture(scope="session")
def exam(tiny, untouched, hidden):
    """Three forget people, whose addresses are hidden, and three control people."""
    return exam_of(hidden, few(tiny), untouched)
