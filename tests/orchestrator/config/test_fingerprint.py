"""A plugin's trials run again exactly when code that the class may use has changed."""

import pytest

from lacuna.plugins.plugin import find_plugin

FILE = '''
"""Two methods."""
import math
from lacuna import Method

LIMIT = 4
OTHER = 5

def clipped(value):
    return min(value, LIMIT)

class Base(Method):
    size: float = 1.0

    def unlearn(self, job):
        """Does nothing."""
        return clipped(self.size)  # a comment

class Mine(Base):
    depth: int = 2

class Other(Method):
    def unlearn(self, job):
        return math.floor(OTHER)
'''


def is_kept(tmp_path, old, new, added=""):
    identities = []
    assert old in FILE
    for text in (FILE, FILE.replace(old, new)):
        (tmp_path / "mine.py").write_text(text + added)
        identities.append(find_plugin("method", "mine.py:Mine", tmp_path).identity())
    return identities[0] == identities[1]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("# a comment", "# another"),
        ("Does nothing.", "Does little."),
        ("min(value, LIMIT)", "min(\n        value, LIMIT,\n    )"),
        ("math.floor(OTHER)", "math.ceil(OTHER)"),
        ("OTHER = 5", "OTHER = 6"),
        ("depth: int = 2", "depth: int = 2\n    space = {'depth': [1, 3]}"),
        ("import math", "import math, json"),
        ("import Method", "import LossMethod, Method"),
        ("class Other(Method):", "class Third(Base): pass\nclass Other(Method):"),
    ],
)
def test_comments_layout_and_other_classes_keep_the_trials(tmp_path, old, new):
    assert is_kept(tmp_path, old, new)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("LIMIT = 4", "LIMIT = 3"),
        ("depth: int = 2", "depth: int = 2\n    space = {}\n    def f(self): return self.space"),
        ("min(value", "max(value"),
        ("clipped(self.size)", "clipped(-self.size)"),
        ("OTHER = 5", "OTHER = 5\nLIMIT += 1"),
        ("OTHER = 5", "OTHER = print()"),
        ("OTHER = 5", "OTHER = 5\nimport yaml"),
        ("class Other(Method):", "class Other(Method):\n    print()"),
        ("class Other(Method):", "@(lambda cls: cls)\nclass Other(Method):"),
        ("class Other(Method):", "def clipped(value): return 0\nclass Other(Method):"),
    ],
)
def test_code_that_the_class_uses_or_that_runs_on_import_does_not(tmp_path, old, new):
    assert not is_kept(tmp_path, old, new)


@pytest.mark.parametrize(
    "added",
    [
        "Base.helper = Other",
        "Base.name = 'Other'",
        "def f(name): return globals()[name]",
        "def f(): return Method.__subclasses__()",
        "import sys\ndef f(): return sys.modules[__name__]",
    ],
)
def test_a_class_that_may_be_reached_in_another_way_counts(tmp_path, added):
    assert not is_kept(tmp_path, "math.floor(OTHER)", "math.ceil(OTHER)", added)


def test_a_docstring_counts_where_it_may_be_read(tmp_path):
    assert not is_kept(tmp_path, "Does nothing.", "Other.", "PROMPT = Base.unlearn.__doc__")
