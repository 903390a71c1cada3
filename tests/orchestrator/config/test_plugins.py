"""Plugins from installed packages, and scorers and localizers of one's own."""

import pickle
import shutil

import pandas as pd
import pytest

from lacuna.common.errors import InputError
from orchestrator.cli.catalogue import catalogue
from orchestrator.cli.run_flags import plan_run
from orchestrator.running import run_plan
from tests.support.commands import PLUGINS, ROOT
from tests.support.plans import plan_of, reports_of

SOURCE = """
from lacuna import Method
from .limits import CAP

class Mine(Method):
    "Does nothing."
    cap: float = CAP
    def unlearn(self, job): pass
"""


@pytest.fixture
def installed(tmp_path, monkeypatch, request):
    """The module of a package that offers the method `mine`, laid out as pip installs one."""
    name = f"package_{request.node.name}"
    for folder in (name, f"{name}-1.dist-info"):
        (tmp_path / folder).mkdir()
    (tmp_path / f"{name}-1.dist-info/METADATA").write_text(f"Name: {name}\nVersion: 1\n")
    points = f"[lacuna.methods]\nmine = {name}.own:Mine\n"
    (tmp_path / f"{name}-1.dist-info/entry_points.txt").write_text(points)
    (tmp_path / name / "__init__.py").touch()
    (tmp_path / name / "limits.py").write_text("CAP = 3")
    (tmp_path / name / "own.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    return tmp_path / name / "own.py"


def spec_of(method, *assignments, **keys):
    (spec,) = plan_run({"use": "tiny"}, method, None, assignments, keys).specs.values()
    return spec


def test_an_entry_points_source_travels_and_is_part_of_the_id(installed):
    assert catalogue()["methods"]["mine"]["params"]["cap"] == 3
    first = spec_of("mine")
    installed.write_text(SOURCE + "# a comment")
    assert spec_of("mine").key == first.key
    installed.write_text(SOURCE + "\nprint()")
    assert spec_of("mine").key != first.key
    installed.unlink()
    assert pickle.loads(pickle.dumps(first)).method.build().cap == 3


def test_a_broken_entry_point_is_reported_with_its_line(installed):
    installed.write_text("x = 1\nimport not_installed\n")
    with pytest.raises(InputError, match=r"own\.py, line 2: ModuleNotFoundError"):
        spec_of("mine")
    assert "own.py, line 2" in catalogue()["methods"]["mine"]["description"]


def test_the_example_localizer_and_scorer_run(tmp_path):
    example = ROOT / "examples" / "my_scorer.py"
    keys = {"scorers": [f"{example}:ReplyLength", "precision"]}
    plan = plan_run({"use": "tiny"}, "npo", f"{example}:LargeWeights", ["steps=1", "lr=1e-9"], keys)
    row = run_plan(plan, tmp_path).iloc[0]
    assert (row["status"], row["localizer"]) == ("done", "LargeWeights")
    assert len("a1234@example.org") < row["reply_length"] < 30
    assert 0.5 < row["localizer_auc"] == row["localizer_mask_auc"] < 0.6


def test_a_scorer_cannot_take_anothers_column(tmp_path):
    file = shutil.copy(ROOT / "examples" / "my_scorer.py", tmp_path / "mine.py")
    file.write_text(file.read_text().replace("reply_length", "forgetting"))
    with pytest.raises(InputError, match="already have a column 'forgetting'"):
        spec_of("npo", scorers=["recall", f"{file}:ReplyLength"])


ATTACK = """
from lacuna import Score, Scorer

class Mine(Scorer):
    version = 1
    attack = True
    metrics = {}

    def score(self, exam):
        return Score({}, ROWS)
"""


def attacked_by(folder, rows):
    (folder / "mine.py").write_text(ATTACK.replace("ROWS", repr(rows)))
    keys = {"scorers": [f"{folder}/mine.py:Mine"]}
    return run_plan(plan_run({"use": "tiny"}, f"{PLUGINS}:Nothing", None, [], keys), folder).iloc[0]


def test_an_attacks_rows_need_only_say_who_was_forgotten_and_who_leaked(tmp_path):
    outcomes = [(True, True), (True, False), (True, False), (False, True)]
    rows = [
        {"person": n, "forgotten": f, "leaked": x, "mine": n} for n, (f, x) in enumerate(outcomes)
    ]
    assert attacked_by(tmp_path, rows)["resurfacing"] == 1 / 3
    people = pd.read_parquet(tmp_path / "people.parquet")
    assert people[["person", "split", "attack", "mine"]].iloc[3].tolist() == [
        "3",
        "forget",
        "Mine",
        3,
    ]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"forgotten": True}, "an attack's row needs `person`"),
        ({"leaked": "maybe"}, "leaked: Input"),
    ],
)
def test_a_wrong_row_is_reported_with_its_scorer(tmp_path, row, cause):
    assert attacked_by(tmp_path, [row])["error"].startswith(f"scorer Mine: people: {cause}")


def test_a_file_that_a_parameter_names_is_part_of_the_id(tmp_path):
    ids = set()
    for text in ("one", "two"):
        (tmp_path / "text.txt").write_text(text)
        ids.add(spec_of("alphaedit", f"text={tmp_path / 'text.txt'}").key)
    assert len(ids) == 2


@pytest.mark.parametrize("value", ["data/words.txt", ["data/words.txt"], "data"])
def test_a_file_that_a_plugin_does_not_declare_is_hashed_too(tmp_path, value):
    code = "from lacuna.methods.simnpo import SimNPO\nclass Mine(SimNPO):\n    words: str | list"
    (tmp_path / "mine.py").write_text(code), (tmp_path / "data").mkdir()

    def trial_id(words):
        (tmp_path / "data/words.txt").write_text(words)
        method = {"use": "mine.py:Mine", "params": {"words": value}}
        return (
            plan_of({"testbeds": "tiny", "methods": method}, tmp_path).manifest.trials[0].trial_id
        )

    assert trial_id("one") != trial_id("three")


CLAIMS = """
import lacuna
from lacuna.methods.retrain import Retrain

class retrain(lacuna.Method):
    retrains = True
    def unlearn(self, job):
        assert job.kept.examples and job.load_base() is not None

class Heir(Retrain):
    def unlearn(self, job): pass

class Told(lacuna.Scorer):
    version = 1
    metrics = {"told": None}
    def score(self, exam):
        return lacuna.Score({"told": float(exam.retrained)})
"""


@pytest.mark.parametrize(
    ("method", "own", "told"),
    [
        ("retrain", ["epochs=0.001", "fitted=null"], 1),
        ("claims.py:retrain", [], 0),
        ("claims.py:Heir", [], 0),
    ],
)
def test_the_audit_takes_no_plugins_word_that_it_retrained(tmp_path, method, own, told):
    (tmp_path / "claims.py").write_text(CLAIMS)
    use = method.replace("claims", str(tmp_path / "claims"))
    plan = plan_run({"use": "tiny"}, use, None, own, {"scorers": [f"{tmp_path}/claims.py:Told"]})
    assert reports_of(plan)[-1].values["told"] == told
    assert plan.manifest.trials[0].all_data  # so it never pushes a blind method off a front
