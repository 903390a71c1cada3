"""The tables for a paper: their figures by hand, and that LaTeX compiles them."""

import shutil
import subprocess

import pytest

from orchestrator.reporting.against_baseline import BaselineComparison
from orchestrator.reporting.lacuna_table import LacunaTable
from orchestrator.reporting.paper_tables import comparison_as_tex, fronts_as_tex, settings_as_tex
from orchestrator.reporting.report_data import ReportData
from tests.support.made_up_runs import METRICS, run, trial

FURTHER = {
    "forget_em": 0.25,
    "precision_best": 0.7,
    "auc_raw_unified": 0.6,
    "auc_qtile_unified": 0.65,
}
FURTHER |= dict.fromkeys(["retain", "bystanders", "linkage"], 0.95)


def found(*trials):
    for record in trials:
        record.last.values |= FURTHER if record.last.status == "done" else {}
    return ReportData.of(*run(trials, metrics=METRICS | dict.fromkeys(FURTHER, "higher")))


def test_a_row_has_its_method_its_verdict_and_its_intervals():
    data = found(trial(0, 24, 6, testbed="[a]_b&\\input{x}%"))
    assert r"{[}a{]}\_b\&\textbackslash{}input\{" in (tex := fronts_as_tex(data))
    method, forgetting = r"m\par\scriptsize \textit{hidden}", r"1.00\par\scriptsize $[.86$, $1]$"
    assert rf"\raggedright {method} & \centering {forgetting} &" in tex


def test_newly_resurfaced_people_and_their_overlap():
    """Whoever was not forgotten leaks under relearning too, and is left out."""
    backs = {"a": (20, 6), "b": (12, 2), "c": (24, 0)}
    table = LacunaTable(found(*(trial(n, *backs[m], method=m) for n, m in enumerate(backs))))
    figures = table.figures.set_index(["group", "metric"])[list(backs)]
    assert list(figures.loc["Relearning", "Newly resurfaced"]) == pytest.approx([25, 100 / 12, 0])
    assert list(figures["a"].dropna())[:3] == [25, 0.65, 0.7]
    overlaps = table.jaccard.set_index("method")[list(backs)].fillna(-1).to_numpy().tolist()
    assert overlaps == [[1, 1 / 3, 0], [1 / 3, 1, 0], [0, 0, -1]]


def test_the_table_says_how_its_prompts_differ_from_the_papers():
    record = trial(0, 20, 6)
    for number, row in enumerate(record.last.people):
        row.probes = 2 if row.attack == "none" else 8 + 4 * (number % 2)
    table = LacunaTable(found(record))
    assert table.figures.set_index("metric").loc["Prompts a person (paper: 200)", "m"] == 10
    assert "all held-out prompts, where the paper has one" in table.as_tex()


@pytest.mark.parametrize("engine", ["pdflatex", "xelatex"])
@pytest.mark.parametrize("layout", ["onecolumn", "twocolumn"])
def test_every_table_compiles_in_any_script_and_fits_its_column(tmp_path, engine, layout):
    if not shutil.which(engine):
        pytest.skip(f"needs {engine}")
    params = {f"a_long_setting_{number}": 1.234e-5 for number in range(9)}
    methods = {"simnpo": (24, 0), "β" * 90: (12, 6), "grad_diff": (20, 3, 0.9, 0.1)}
    keys = {"testbed": "Δοκιμή 北京 Уфа 🙂", "params": params}
    trials = [
        trial(f"{seed}{method}", *figures, method=method, seed=seed, **keys)
        for method, figures in methods.items()
        for seed in (0, 1)
    ]
    data = found(*trials, trial(9, 0, status="diverged", method="wild", **keys))
    comparison = BaselineComparison.of(
        data, metrics=["forgetting", "precision", "resurfacing", "utility"]
    )
    tables = [fronts_as_tex(data), comparison_as_tex(comparison), LacunaTable(data).as_tex()]
    tables.append(settings_as_tex(comparison))
    body = "".join(rf"\begin{{table}}{tex}\caption{{A}}\end{{table}}" for tex in tables)
    start = rf"\documentclass[{layout}]{{article}}\usepackage{{booktabs}}\begin{{document}}"
    (tmp_path / "paper.tex").write_text(start + body + r"\end{document}")
    done = subprocess.run([engine, "-halt-on-error", "paper"], cwd=tmp_path, capture_output=True)
    log = (tmp_path / "paper.log").read_text(errors="replace")
    assert done.returncode == 0, log
    assert "Overfull" not in log and "Missing character" not in log
