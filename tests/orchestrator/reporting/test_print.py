"""Named methods, their ablation, and figures and tables that go into a paper as they are."""

import json
import shutil
import subprocess

import pandas as pd
import pytest
from matplotlib.container import ErrorbarContainer
from matplotlib.text import Text

from lacuna import InputError
from orchestrator import compare, load_studies, plot_pareto, plot_sizes, report
from tests.orchestrator.reporting.test_report import invoke
from tests.orchestrator.search.test_search import drive
from tests.support.commands import ROOT
from tests.support.made_up_runs import run, store, trial
from tests.support.plans import plan_of

FORGOTTEN = {("simnpo", None): 12, ("m", "Ours"): 18, ("m", "No cap"): 24}


def three_methods():
    """Three methods on two sizes. The ablation forgets more than the full method."""
    records = []
    for size, testbed in enumerate("ab", 1):
        for (method, name), count in FORGOTTEN.items():
            for seed in range(3):
                keys = {"method": method, "name": name, "testbed": testbed, "seed": seed}
                record = trial(len(records), count, 1, 0.9 - count / 100, params={}, **keys)
                record.entry.n_params = 1000 * size
                records.append(record)
    return records


@pytest.fixture
def folder(tmp_path):
    return store(tmp_path / "run", three_methods())


def test_an_ablation_is_a_method_of_its_own_and_is_compared_with_the_full_one(folder, tmp_path):
    table = compare(folder, out=tmp_path / "paper", omit="No cap").query("testbed == 'a'")
    assert list(table["label"]) == ["simnpo", "Ours"]
    assert list(table["forgetting"]) == [0.5, 0.75]
    ablation = pd.read_csv(tmp_path / "paper/ablation.csv").query("testbed == 'a'")
    assert ablation[["label", "baseline"]].to_numpy().tolist() == [["Ours"] * 2, ["No cap", "Ours"]]
    assert ablation["forgetting_difference"].iloc[1] == 0.25
    main, variants = ((tmp_path / f"paper/{n}.tex").read_text() for n in ("comparison", "ablation"))
    assert ("No cap" in main, "No cap" in variants, "simnpo" in variants) == (False, True, False)
    printed = json.loads(invoke("compare", folder, "--json").stdout)
    assert [row["forgetting_difference"] for row in printed["rows"][:3]] == [None, 0.25, 0.5]
    assert len(printed["ablations"]) == 4


def test_a_table_holds_no_advice(tmp_path):
    trials = [trial(n, 6 * n, method="mn"[n % 2]) for n in range(1, 5)]
    assert len(report(store(tmp_path, trials))) == 4
    assert "search.validation" in (tmp_path / "report.html").read_text()
    tex = "".join(file.read_text() for file in tmp_path.glob("*.tex"))
    assert not any(advice in tex for advice in ("search.", "Use three", "require`", r"\tiny"))
    assert "chosen on the reported people" in tex


def texts(figure):
    return [each for each in figure.findobj(Text) if each.get_visible() and each.get_text()]


@pytest.mark.parametrize("plot", [plot_pareto, plot_sizes])
@pytest.mark.parametrize("width", [2.5, 3.25, 7])
def test_a_figure_has_its_width_and_can_be_read_there(folder, tmp_path, plot, width):
    figure = plot(folder, width=width, labels={"Ours": "A method with a very long name " * 2})
    figure.savefig(tmp_path / "figure.pdf")
    figure.draw_without_rendering()
    box = figure.get_tightbbox()
    assert figure.get_figwidth() == width and -0.01 <= box.x0 < box.x1 <= width + 0.01
    assert min(text.get_fontsize() for text in texts(figure)) >= 7
    assert b"/Type3" not in (tmp_path / "figure.pdf").read_bytes()


def test_labels_order_and_error_bars_are_the_users(folder):
    labels = {"simnpo": "SimNPO", "a": "Small", "b": "", "forgetting": "Up", "Pareto front": ""}
    look = {"labels": labels, "order": ["Ours", "simnpo", "b"], "omit": ["No cap"]}
    figure = plot_pareto(folder, error_bars=True, verdicts=False, **look)
    legend = [text.get_text() for text in figure.legends[0].texts]
    assert legend[:2] == ["Ours", "SimNPO"] and not {"No cap", "Pareto front"} & {*legend}
    assert [axes.get_title() for axes in figure.axes] == ["", "Small"]
    assert figure.axes[0].get_ylabel() == "Up"
    assert "leaks" not in [text.get_text() for text in texts(figure)]
    ours = report(folder).query("label == 'Ours'").iloc[0]
    bars = (c for c in figure.axes[0].containers if isinstance(c, ErrorbarContainer))
    ends = [list(bar.lines[2][0].get_segments()[0][:, 1]) for bar in bars]
    assert ends[0] == pytest.approx([ours["forgetting_low"], ours["forgetting_high"]])


def test_the_command_takes_the_same_choices(folder, tmp_path):
    flags = [
        "--width=3",
        "--label",
        "simnpo=Sim & NPO",
        "--order=Ours",
        "--order=b",
        "--error-bars",
    ]
    invoke("report", folder, *flags, "--out", tmp_path / "paper")
    assert 'width="216pt"' in (tmp_path / "paper/pareto.svg").read_text()
    tex = (tmp_path / "paper/comparison.tex").read_text()
    assert tex.index("Ours") < tex.index(r"Sim \& NPO")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_examples_paper_compiles_in_two_columns(tmp_path):
    tuned = [trial(90 + n, n, name="Ours", params={"lr": n}) for n in (1, 2)]
    folder = store(tmp_path / "run", [*three_methods(), *tuned])
    compare(folder, out=tmp_path / "results", omit="No cap", width=3.25, error_bars=True)
    words = ["pdflatex", "-halt-on-error", ROOT / "examples/paper/paper.tex"]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and "Overfull" not in done.stdout, done.stdout


def test_a_wrong_choice_is_named(folder):
    for keys, cause in [
        ({"width": 0}, "plot_pareto: width: "),
        ({"order": ["ours"]}, "order: unknown name 'ours'; did you mean 'Ours'"),
        ({"labels": {"simpo": "S"}}, "labels: unknown name 'simpo'; did you mean 'simnpo'"),
        ({"omit": ["simnpo", "Ours", "No cap"]}, "no method is left"),
    ]:
        with pytest.raises(InputError, match=cause):
            plot_pareto(folder, **keys)
    with pytest.raises(InputError, match="--label: unknown name"):
        invoke("report", folder, "--label", "x=y")


def planned(*methods):
    keys = {"testbeds": "tiny", "methods": methods, "objectives": ["forgetting", "retain"]}
    return plan_of(keys, ROOT / "examples" / "paper", "sweep")


def test_names_keep_entries_apart_even_where_they_meet_and_retrain_nothing(tmp_path):
    full = {"use": "npo", "params": {"alpha": {"grid": [0, 1]}}}
    ablation = {"use": "npo", "params": {"alpha": 0}}
    assert "are both npo" in planned(full, ablation).warnings[0]
    drive(planned(full), tmp_path)
    named = planned(full | {"name": "Full"}, ablation | {"name": "No retain"})
    results, ran = drive(named, tmp_path)
    assert (list(results["name"]), len(ran)) == (["Full", "Full", "No retain"], 1)
    assert results["trial_id"].is_unique and len(named.specs) == 3 and not named.warnings
    with pytest.raises(InputError, match=r"methods\[1\].name: methods\[0\] is also called 'npo'"):
        planned("npo", {"use": "simnpo", "name": "npo"})


def test_a_subclass_is_a_variant_of_its_base():
    manifest = planned("npo", "capped.py:CappedAscent", "capped.py:Uncapped").manifest
    assert [manifest.family_of(t.method) for t in manifest.trials] == ["npo", *["CappedAscent"] * 2]


def test_one_trial_under_two_names_in_two_folders_keeps_both(tmp_path):
    folders = [store(tmp_path / name, [trial(0, 12, name=name)]) for name in "AB"]
    assert list(report(folders, tmp_path / "both")["label"]) == ["A", "B"]


def test_two_versions_of_a_plugin_each_keep_their_command(tmp_path):
    def version(number, name):
        records = [trial(number, 12, name=name)]
        origins = run(records)[0].origins
        origins["method m"].use = f"sources/{name}/mine.py:m"
        return store(tmp_path / name, records, origins=origins)

    table = compare([version(0, "old"), version(1, "new")], out=tmp_path / "both")
    assert all(f" sources/{row.label}/mine.py:m " in row.command for row in table.itertuples())


def test_an_automatic_scale_is_a_number_in_optuna(tmp_path):
    records = [trial(n, 6 * n, params={"lr": n, "scale": "auto"}) for n in (1, 2, 3)]
    for record, scale in zip(records, (0.5, 0.25, 1.0), strict=True):
        record.last.scale = scale
    [study] = load_studies(store(tmp_path, records)).values()
    assert [each.params["scale"] for each in study.trials] == [0.5, 0.25, 1.0]
