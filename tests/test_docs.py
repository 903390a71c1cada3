"""The files that the docs show are files that work."""

import pkgutil
import re
import shlex
import shutil
import subprocess
import sys

import pytest
import yaml

from lacuna.common.yaml_files import read_yaml
from orchestrator import load_results
from orchestrator.config.sweep_file import SweepFile
from orchestrator.planning.planner import plan_sweep
from testbeds import find_recipe
from testbeds.common.recipe import TestbedRecipe, read_recipe
from tests.support.commands import ROOT, lacuna


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


PACKAGES = ("lacuna", "methods", "orchestrator", "scorers", "testbeds")


def first_block(page, language):
    return blocks(page, language)[0]


def commands(page):
    """The arguments of each `lacuna` command that a page shows."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("lacuna ")]


@pytest.mark.parametrize(
    ("page", "trials"),
    [("README.md", 6), ("docs/sweeps.md", 16), ("docs/methods.md", 5), ("docs/attacks.md", 2)],
)
def test_the_sweep_files(tmp_path, page, trials):
    (tmp_path / "sweep.yaml").write_text(first_block(page, "yaml"))
    assert len(plan_sweep(tmp_path / "sweep.yaml").specs) == trials


@pytest.mark.parametrize(
    ("page", "trials"), [("docs/clusters.md", [3]), ("docs/tuning.md", [2 * (24 + 9), 1])]
)
def test_the_searches_and_layouts(tmp_path, page, trials):
    for block, count in zip(blocks(page, "yaml"), trials, strict=True):
        (tmp_path / "sweep.yaml").write_text(block)
        plan = plan_sweep(tmp_path / "sweep.yaml")
        assert sum(map(plan.trials_on, plan.testbeds)) == count


def test_every_link_leads_somewhere():
    def anchors(file):
        headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}

    pages = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *ROOT.glob("docs/*.md")]
    for page in pages:
        for path, anchor in re.findall(r"]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            file = page.parent / path if path else page
            assert file.exists(), (page, path)
            assert not anchor or anchor in anchors(file), (page, path, anchor)
    assert all(f"(docs/{page.name})" in pages[0].read_text() for page in pages[2:])


def test_every_import_that_the_docs_and_examples_show_works():
    texts = [
        file.read_text() for p in ("*.md", "docs/*.md", "examples/*.py") for file in ROOT.glob(p)
    ]
    imports = re.findall(r"^from (?:lacuna|orchestrator)\S* import .*", "\n".join(texts), re.M)
    names = re.findall(r"`((?:lacuna|orchestrator)\.[A-Za-z_.]+)", "\n".join(texts))
    assert len(imports) >= 3 and len(names) >= 3
    for statement in imports:
        exec(statement, {})
    for name in set(names) - {
        "lacuna.methods",
        "lacuna.localizers",
        "lacuna.scorers",
        "lacuna.log",
    }:
        pkgutil.resolve_name(name)


def test_the_architecture_page_maps_every_folder():
    folders = {file.parent for name in PACKAGES for file in (ROOT / name).glob("*/__init__.py")}
    page = (ROOT / "docs" / "architecture.md").read_text()
    assert {f for f in folders if f"`{f.relative_to(ROOT)}/`" not in page} == set() != folders


def test_the_citation_credits_both_papers():
    papers = yaml.safe_load((ROOT / "CITATION.cff").read_text())["references"]
    assert {each["url"].rsplit("/")[-1] for each in papers} == {"2607.02513", "2605.27083"}


@pytest.mark.slow
def test_the_commands_that_need_no_download(tmp_path):
    (tmp_path / "sweep.yaml").write_text(first_block("README.md", "yaml"))
    (saving,) = commands("docs/sweeps.md")
    lacuna(*saving, cwd=tmp_path)
    shutil.move(tmp_path / "runs" / "one" / "weights", tmp_path / "DIR")
    shutil.rmtree(tmp_path / "runs" / "one")
    for command in commands("README.md"):
        if command[:2] not in (["testbed", "build"], ["testbed", "import"], ["audit", "--testbed"]):
            lacuna(*command, cwd=tmp_path)
    assert list(load_results(tmp_path / "runs" / "sweep")["status"]) == ["done"] * 6

    shutil.copytree(tmp_path / "runs" / "sweep", tmp_path / "runs" / "email")
    script = [sys.executable, "-c", first_block("docs/python.md", "python")]
    assert "resurfacing" in subprocess.check_output(script, cwd=tmp_path, text=True)
    for command in commands("docs/report.md"):
        lacuna(*command, cwd=tmp_path)
    assert (tmp_path / "strict" / "report.html").exists()
    assert (tmp_path / "runs" / "email" / "figures" / "roc.pdf").exists()


def test_the_recipe_shows_the_defaults(tmp_path):
    (tmp_path / "mine.yaml").write_text(first_block("docs/building.md", "yaml"))
    assert read_recipe(tmp_path / "mine.yaml") == TestbedRecipe(name="mine")


def test_the_smollm2_recipe_and_examples_are_valid():
    """Running them needs the Hub."""
    assert read_recipe(find_recipe("smollm2-135m")).people.bystanders == 6
    for name, methods in (("smollm2-135m", 19), ("smollm2-360m", 1)):
        sweep = SweepFile.parse(read_yaml(ROOT / "examples" / f"{name}.yaml"), name)
        assert len(sweep.methods) == methods


def test_the_plugin_is_the_example_that_the_tests_run():
    example = (ROOT / "examples" / "my_method.py").read_text()
    assert example.endswith(first_block("docs/plugins.md", "python"))


def test_the_attack_is_the_example_that_the_tests_run():
    example = (ROOT / "examples" / "my_attack.py").read_text()
    assert example.endswith(blocks("docs/plugins.md", "python")[1])


def test_the_demo_has_16_trials_on_two_testbeds_with_the_default_scorers():
    index = plan_sweep(ROOT / "orchestrator" / "demo.yaml").manifest
    assert len(index.trials) == 16
    assert {each.testbed for each in index.trials} == {"tiny", "isolated"}
    assert set(index.scorers) == {"recall", "utility", "precision", "linkage", "relearn"}


@pytest.mark.parametrize(
    ("name", "trials"),
    [
        ("defaults", 40),
        ("localizers", 14),
        ("localizers-by-element", 7),
        ("precise", 2),
        ("purity", 72),
        ("rwku-plus", 12),
    ],
)
def test_the_sweeps_behind_the_findings(name, trials):
    assert len(plan_sweep(ROOT / "examples" / f"{name}.yaml").specs) == trials
