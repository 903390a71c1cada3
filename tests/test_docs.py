"""The files that the docs show are files that work."""

import pkgutil
import re
import runpy
import shlex
import shutil
import subprocess
import sys

import pandas as pd
import pytest
import typer
import yaml

from lacuna.common.yaml_files import read_yaml
from lacuna.scorers import SCORERS
from lacuna.testbeds import find_recipe
from lacuna.testbeds.common.recipe import TestbedRecipe, read_recipe
from orchestrator import load_results
from orchestrator.cli.commands import app
from orchestrator.config.sweep_file import SweepFile
from orchestrator.planning.planner import plan_sweep
from orchestrator.results.columns import describe
from tests.support.commands import ROOT, lacuna
from tests.support.marks import long
from tests.support.pages import follow


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


PACKAGES = ("lacuna", "methods", "orchestrator", "scorers", "testbeds")
PAGES = [ROOT / "README.md", *ROOT.glob("C*.md"), *ROOT.glob("docs/**/*.md")]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def first_block(page, language):
    return blocks(page, language)[0]


def commands(page):
    """The arguments of each `lacuna` command that a page shows."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("lacuna ")]


@pytest.mark.parametrize(
    ("page", "trials"),
    [("docs/sweeps.md", 16), ("docs/reference/methods.md", 5), ("docs/reference/attacks.md", 2)],
)
def test_the_sweep_files(tmp_path, page, trials):
    (tmp_path / "sweep.yaml").write_text(first_block(page, "yaml"))
    assert len(plan_sweep(tmp_path / "sweep.yaml").specs) == trials


@pytest.mark.parametrize(
    ("page", "trials"),
    [("docs/reference/clusters.md", [3]), ("docs/tuning.md", [2 * 1000, 2 * (24 + 9), 1])],
)
def test_the_searches_and_layouts(tmp_path, page, trials):
    for block, count in zip(blocks(page, "yaml"), trials, strict=True):
        (tmp_path / "sweep.yaml").write_text(block)
        plan = plan_sweep(tmp_path / "sweep.yaml")
        assert sum(map(plan.trials_on, plan.testbeds)) == count


def test_the_readmes_sweep_and_the_papers(tmp_path):
    (tmp_path / "sweep.yaml").write_text(first_block("README.md", "yaml"))
    assert len(plan_sweep(tmp_path / "sweep.yaml").studies) == 2
    file = ROOT / "examples" / "paper" / "sweep.yaml"
    assert first_block("docs/how-to/write-a-paper.md", "yaml") in file.read_text()
    assert len(plan_sweep(file).studies) == 10


def test_every_link_leads_somewhere():
    def anchors(file):
        headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}

    for page in PAGES:
        for path, anchor in re.findall(r"]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
            file = page.parent / path if path else page
            assert file.exists(), (page, path)
            assert not anchor or anchor in anchors(file), (page, path, anchor)
    assert all(f"({page.relative_to(ROOT)})" in PAGES[0].read_text() for page in PAGES[1:])


def test_the_references_are_those_of_the_code():
    """If this fails, run `make docs`."""
    for file, text in runpy.run_path(str(ROOT / "docs" / "references.py"))["pages"]().items():
        assert file.read_text() == text
        assert "|  |\n" not in text, f"{file.name} has a row without a meaning"
    names = (name for cls in SCORERS.values() for name in cls.model_construct().columns())
    assert [name for name in names if not describe(name).meaning] == []


def test_every_command_has_flags_that_exist():
    shown = "\n".join(b for page in PAGES for kind in ("sh", "console") for b in blocks(page, kind))
    lines = re.findall(r"^[ \t]*lacuna ([^>\n]*)", shown.replace("\\\n", ""), re.MULTILINE)
    assert len(lines) > 30
    for line in lines:
        command, words = typer.main.get_command(app), shlex.split(line, comments=True)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        with command.make_context("lacuna", words):
            pass


def test_the_manual_can_be_finished():
    manual = [page for page in PAGES if not {"reference", "experiments"} & {*page.parts}]
    assert 5_000 < sum(len(page.read_text().split()) for page in manual) <= 18_000
    assert sum(len(page.read_text().split()) for page in ROOT.glob("docs/**/*.md")) < 55_000


def bring_own_models(tiny, folder):
    """Stand in for the reader's two models and questions."""
    (folder / "my-model").symlink_to(tiny.path / "model")
    (folder / "my-unlearned-model").symlink_to(folder / "runs" / "npo" / "weights")
    rows = [
        {"name": tiny.people[row.person].name, "question": row.question, "answer": row.answer}
        | {"split": split}
        for split in ("forget", "retain")
        for row in tiny.rows(split, "email")[:30:5]
    ]
    pd.DataFrame(rows).to_csv(folder / "questions.csv", index=False)


FOLLOWED = ["tutorial", "audit-a-checkpoint", "write-a-method", "debug"]
FOLLOWED_LONG = ["compare-methods", "run-on-a-cluster", "write-an-attack", "write-a-paper"]


def test_every_page_with_commands_is_followed():
    """test_install.py runs the demo, test_forget.py deletes people, and a benchmark is fetched."""
    elsewhere = {"delete-people", "run-a-benchmark", "from-open-unlearning", *FOLLOWED_LONG}
    assert {page.stem for page in ROOT.glob("docs/how-to/*.md")} <= {*FOLLOWED, *elsewhere}
    assert re.findall(r"^make \w+", first_block("README.md", "console"), re.M) == [
        "make demo",
        "make test",
    ]


@pytest.mark.slow
@pytest.mark.parametrize("page", [*FOLLOWED, *long(*FOLLOWED_LONG)])
def test_a_reader_can_follow_the_page(page, tiny, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    bring_own_models(tiny, tmp_path)
    assert follow(next(ROOT.glob(f"docs/**/{page}.md")), tmp_path, skip=["demo"])
    for run in tmp_path.glob("runs/*"):
        assert set(load_results(run)["status"]) == {"done"}
    if page == "write-a-paper":
        log = (tmp_path / "examples/paper/paper.log").read_text()
        assert "Output written on paper.pdf" in log and "Overfull" not in log
    if page == "tutorial":
        assert {"pareto.pdf", "comparison.tex"} <= {f.name for f in tmp_path.glob("paper/*")}
        assert len(load_results(tmp_path / "runs" / "mine")) == 12


def test_every_import_that_the_docs_and_examples_show_works():
    texts = [file.read_text() for file in (*PAGES, *ROOT.glob("examples/**/*.py"))]
    imports = re.findall(r"^from (?:lacuna|orchestrator)\S* import .*", "\n".join(texts), re.M)
    names = re.findall(r"`((?:lacuna|orchestrator)\.[A-Za-z_.]+)", "\n".join(texts))
    assert len(imports) >= 3 and len(names) >= 3
    for statement in imports:
        exec(statement, {})
    for name in set(names) - {"lacuna.localizers", "lacuna.log"}:
        pkgutil.resolve_name(name)


def test_the_architecture_page_maps_every_folder():
    folders = {file.parent for name in PACKAGES for file in (ROOT / name).glob("*/__init__.py")}
    folders = {folder for folder in folders if not folder.is_symlink()}
    page = (ROOT / "docs" / "architecture.md").read_text()
    assert {f for f in folders if f"`{f.relative_to(ROOT)}/`" not in page} == set() != folders


def test_the_citation_credits_both_papers():
    papers = yaml.safe_load((ROOT / "CITATION.cff").read_text())["references"]
    assert {each["url"].rsplit("/")[-1] for each in papers} == {"2607.02513", "2605.27083"}
    assert [len(each["authors"]) for each in papers] == [5, 4]


@pytest.mark.slow
@pytest.mark.long
def test_the_commands_of_the_guides(tmp_path):
    follow(ROOT / "docs/sweeps.md", tmp_path), follow(ROOT / "docs/testbeds.md", tmp_path)
    assert (tmp_path / "runs" / "one" / "weights").exists()
    (tmp_path / "sweep.yaml").write_text("testbeds: [tiny]\nmethods: [simnpo, npo]")
    script = [sys.executable, "-c", blocks("docs/python.md", "python")[-1]]
    assert "resurfacing" in subprocess.check_output(script, cwd=tmp_path, text=True)
    for command in commands("docs/report.md"):
        lacuna(*command, cwd=tmp_path)
    assert (tmp_path / "strict" / "report.html").exists()
    assert (tmp_path / "runs" / "email" / "figures" / "roc.pdf").exists()


def test_the_recipe_shows_the_defaults(tmp_path):
    (tmp_path / "mine.yaml").write_text(first_block("docs/reference/data/building.md", "yaml"))
    assert read_recipe(tmp_path / "mine.yaml") == TestbedRecipe(name="mine")


def example(name):
    return next(ROOT.glob(f"examples/**/{name}.yaml"))


def test_the_smollm2_recipe_and_examples_are_valid():
    """Running them needs the Hub."""
    assert read_recipe(find_recipe("smollm2-135m")).people.bystanders == 6
    for name, methods in (("smollm2-135m", 19), ("smollm2-360m", 1)):
        sweep = SweepFile.parse(read_yaml(example(name)), name)
        assert len(sweep.methods) == methods


@pytest.mark.parametrize(("page", "file"), [("a-method", "my_hooks"), ("an-attack", "my_attack")])
def test_the_how_tos_show_the_examples_that_the_tests_run(page, file):
    shown = blocks(f"docs/how-to/write-{page}.md", "python")
    assert shown and all(block in (ROOT / "examples" / f"{file}.py").read_text() for block in shown)


def test_the_demo_has_ten_trials_on_staged_with_the_default_scorers():
    index = plan_sweep(ROOT / "orchestrator" / "demo.yaml").manifest
    assert len(index.trials) == 10
    assert {each.testbed for each in index.trials} == {"staged"}
    assert set(index.scorers) == {"recall", "utility", "precision", "linkage", "relearn", "audit"}


@pytest.mark.parametrize(
    ("name", "trials"),
    [
        ("defaults", 54),
        ("unlink", 12),
        ("localizers", 16),
        ("localizers-by-element", 7),
        ("rwku-plus", 12),
    ],
)
def test_the_sweeps_behind_the_findings(name, trials):
    assert len(plan_sweep(example(name)).specs) == trials


def test_the_search_over_the_methods_against_relearning():
    assert len(plan_sweep(ROOT / "examples" / "robust.yaml").studies) == 8
