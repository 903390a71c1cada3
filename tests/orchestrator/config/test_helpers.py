"""Helper files that plugins import, and the example plugins that use hooks and stages."""

import pickle
import subprocess
import sys

import pytest

from lacuna import InputError
from lacuna.plugins.plugin import find_plugin
from tests.support.commands import ROOT
from tests.support.plans import plan_of, reports_of

PLUGIN = """
from lacuna import Method

class Mine(Method):
    def unlearn(self, job):
        {line}
        return {value}
"""
STYLES = [
    ("shared.py", "import shared", "shared.VALUE"),
    ("shared.py", "from shared import VALUE", "VALUE"),
    ("shared.py", "from . import shared", "shared.VALUE"),
    ("shared.py", "from between import VALUE", "VALUE"),
    ("lab/tools.py", "import lab.tools", "lab.tools.VALUE"),
    ("lab/tools.py", "from lab import tools", "tools.VALUE"),
    ("lab/tools.py", "from lab.inner import VALUE", "VALUE"),
]


def write(folder, line, value="0"):
    (folder / "mine.py").write_text(PLUGIN.format(line=line, value=value))
    return find_plugin("method", "mine.py:Mine", folder)


@pytest.mark.parametrize(("file", "line", "value"), STYLES)
def test_an_edited_helper_gives_a_new_id_and_each_plugin_keeps_its_own(tmp_path, file, line, value):
    (tmp_path / "lab" / "inner").mkdir(parents=True)
    (tmp_path / "lab" / "inner" / "__init__.py").write_text("from ..tools import VALUE")
    (tmp_path / "between.py").write_text("from shared import *")
    plugins = []
    for number in (1, 2):
        (tmp_path / file).write_text(f"VALUE = {number}")
        plugins.append(write(tmp_path, line, value))
    (tmp_path / file).unlink()
    assert [plugin.build().unlearn(None) for plugin in plugins] == [1, 2]
    assert plugins[0].identity() != plugins[1].identity()
    assert not {"shared", "lab"} & sys.modules.keys()


def test_a_helper_on_pythonpath_travels_to_a_process_that_lacks_it(tmp_path, monkeypatch):
    (library := tmp_path / "library").mkdir()
    (library / "shared.py").write_text("VALUE = 7")
    with monkeypatch.context() as patch:
        patch.setenv("PYTHONPATH", str(library))
        patch.syspath_prepend(library)
        plugin = write(tmp_path, "import shared", "shared.VALUE")
    (library / "shared.py").unlink()
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer).build().unlearn(None))"
    output = subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps(plugin))
    assert output.split()[-1] == b"7"


def test_a_neighbour_does_not_shadow_an_installed_module(tmp_path):
    for name in ("random", "numpy", "methods"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit")
    plugin = write(tmp_path, "import random, numpy, methods")
    assert (plugin.helpers, plugin.build().unlearn(None)) == ((), 0)


@pytest.mark.parametrize(("text", "cause"), [("\n1 / 0", "ZeroDivision"), ("\ndef (", "Syntax")])
def test_an_error_in_a_helper_names_its_file_and_line(tmp_path, text, cause):
    (tmp_path / "shared.py").write_text(text)
    (tmp_path / "mine.py").write_text("import shared")
    with pytest.raises(InputError, match=cause) as caught:
        find_plugin("method", "mine.py:Mine", tmp_path)
    assert "shared.py, line 2" in str(caught.value)


def test_an_installed_plugins_id_follows_the_modules_of_its_package(tmp_path, monkeypatch):
    for folder in ("their_lab", "their_lab-1.dist-info"):
        (tmp_path / folder).mkdir()
    (tmp_path / "their_lab-1.dist-info" / "METADATA").write_text("Name: their_lab\nVersion: 1")
    points = "[lacuna.methods]\ntheirs = their_lab.mine:Mine"
    (tmp_path / "their_lab-1.dist-info" / "entry_points.txt").write_text(points)
    (tmp_path / "their_lab" / "__init__.py").touch()
    (tmp_path / "their_lab" / "mine.py").write_text(PLUGIN.format(line="from . import b", value=0))
    monkeypatch.syspath_prepend(tmp_path)
    ids = []
    for number in (1, 2):
        (tmp_path / "their_lab" / "b.py").write_text(f"VALUE = {number}")
        ids.append(find_plugin("method", "theirs", tmp_path).identity())
    assert ids[0] != ids[1]


def test_every_stage_streams_its_last_step():
    method = {"use": "examples/my_hooks.py:Rounds", "params": {"rounds": 2, "steps": 2}}
    keys = {"testbeds": "tiny", "methods": method, "scorers": "utility", "report_every": 2}
    assert [report.step for report in reports_of(plan_of(keys, ROOT))] == [0, 2, 4, 6, 8]


def test_sam_is_refused_where_a_method_would_ignore_it(tmp_path):
    source = "from lacuna.methods.gradient import GradDiff\n"
    source += "class Own(GradDiff):\n    def loss(self, job):"
    (tmp_path / "own.py").write_text(source + " return [self.forgetting(job)]")
    method = {"use": "own.py:Own", "params": {"steps": 1, "sam_rho": 0.1}}
    with pytest.raises(InputError, match="sam_rho"):
        reports_of(plan_of({"testbeds": "tiny", "methods": method, "scorers": "utility"}, tmp_path))
