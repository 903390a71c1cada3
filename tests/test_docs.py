"""The files that the docs show are files that work."""

import re

import pytest
from commands import ROOT

from orchestrator.planning import plan_sweep
from testbeds.recipe import TestbedRecipe, read_recipe


def first_block(page, language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1]


@pytest.mark.parametrize(
    ("page", "trials"),
    [("README.md", 6), ("docs/sweeps.md", 16), ("docs/methods.md", 5), ("docs/attacks.md", 2)],
)
def test_the_sweep_files(tmp_path, page, trials):
    (tmp_path / "sweep.yaml").write_text(first_block(page, "yaml"))
    assert len(plan_sweep(tmp_path / "sweep.yaml").specs) == trials


def test_the_recipe_shows_the_defaults(tmp_path):
    (tmp_path / "mine.yaml").write_text(first_block("docs/building.md", "yaml"))
    assert read_recipe(tmp_path / "mine.yaml") == TestbedRecipe(name="mine")


def test_the_plugin_is_the_example_that_the_tests_run():
    example = (ROOT / "examples" / "my_method.py").read_text()
    assert example.endswith(first_block("docs/plugins.md", "python"))


def test_the_demo_has_16_trials_on_both_testbeds_with_all_scorers():
    index = plan_sweep(ROOT / "orchestrator" / "demo.yaml").index
    assert len(index.trials) >= 16
    assert {each.testbed for each in index.trials} == {"tiny", "small"}
    assert set(index.scorers) == {"recall", "utility", "precision", "relearn"}


@pytest.mark.parametrize(
    ("name", "trials"),
    [
        ("defaults", 20),
        ("localizers", 14),
        ("localizers-by-element", 7),
        ("precise", 2),
        ("purity", 72),
        ("rwku-plus", 12),
    ],
)
def test_the_sweeps_behind_the_findings(name, trials):
    assert len(plan_sweep(ROOT / "examples" / f"{name}.yaml").specs) == trials
