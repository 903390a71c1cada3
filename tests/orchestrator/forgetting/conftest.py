import shlex
import shutil
import sys
from contextlib import chdir

import pytest

from orchestrator.cli.commands import app
from tests.support.filtering import run_filter

FILES = ["--corpus=train.jsonl", "--records=people.csv", "--forget=delete.txt"]
COPY = """import shutil, sys
shutil.copytree("ready", sys.argv[2], dirs_exist_ok=True)
open("trainings", "a").write("x")
"""


@pytest.fixture
def forget(tiny, tmp_path):
    run_filter(tmp_path, ["Zoë Brandt has zb77@example.org now."])
    (tmp_path / "tuned").symlink_to(tiny.path / "model")
    (tmp_path / "base").symlink_to(tiny.path / "pre")

    def call(*flags):
        with chdir(tmp_path):
            app(["forget", "--model=tuned", "--out=new", *FILES, *flags], standalone_mode=False)

    return call


@pytest.fixture
def copying(tiny, tmp_path):
    """The flag of a training that copies the folder `ready`, and adds an x to `trainings`."""
    shutil.copytree(tiny.path / "model", tmp_path / "ready")
    (tmp_path / "train.py").write_text(COPY)
    return f"--train={shlex.quote(sys.executable)} train.py {{corpus}} {{out}}"
