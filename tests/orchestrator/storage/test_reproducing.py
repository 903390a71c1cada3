"""A run folder reproduces itself wherever it is moved, and so does every command in it."""

import json
import re
import shlex
import shutil
from contextlib import chdir

import pandas as pd
import pytest
import torch
from transformers import AutoModelForCausalLM

from lacuna import InputError
from orchestrator import load_results, report
from orchestrator.planning.planner import plan_sweep
from orchestrator.storage.paths import without_absolute_paths
from tests.orchestrator.reporting.test_report import invoke
from tests.support.commands import ROOT
from tests.support.plans import plan_of, reports_of, sweep_without_ray

PLUGIN = """
import lacuna
from shared import CAP

class Mine(lacuna.LossMethod):
    paths = ("notes", "more")
    notes: str
    more: str = "notes.txt"

    def forget_loss(self, answers, job):
        return -answers.token_mean(answers.nll.clamp(max=CAP))
"""
SWEEP = """
testbeds: {project}/bed
seeds: [0, 1]
methods:
  - use: {project}/lab/mine.py:Mine
    name: Ours
    params: {{notes: notes.txt, lr: 1e-3, steps: 6, schedule: linear}}
  - {{use: npo, params: {{lr: 2e-3, steps: 3, scale: auto}}}}
scorers: [recall, utility, linkage, {{use: precision, params: {{scores: raw}}}}]
objectives: [forgetting, retain]
require: {{utility: 0.5}}
report_every: 3
track: {{use: tensorboard, params: {{api_key: password}}}}
"""
FIGURES = ["forgetting", "retain", "bystanders", "utility"]


@pytest.fixture(scope="module")
def run(tiny, tmp_path_factory):
    """A project that was swept, and then was moved and lost its sweep file and its plugins."""
    project = tmp_path_factory.mktemp("reproducing") / "a project"
    (project / "lab").mkdir(parents=True)
    shutil.copytree(tiny.path, project / "bed")
    files = {"lab/mine.py": PLUGIN, "lab/shared.py": "CAP = 6", "notes.txt": "x"}
    for name, text in (files | {"s.yaml": SWEEP.format(project=project)}).items():
        (project / name).write_text(text)
    sweep_without_ray(project / "s.yaml", project / "runs" / "s")
    shutil.rmtree(project / "lab"), (project / "s.yaml").unlink()
    return project.rename(project.with_name("moved")) / "runs" / "s"


def test_the_folder_holds_no_absolute_path_and_no_password(run):
    for file in filter(lambda path: path.is_file(), run.rglob("*")):
        is_table = file.suffix == ".parquet"
        content = pd.read_parquet(file).to_csv().encode() if is_table else file.read_bytes()
        assert not [text for text in (run.parents[2], ROOT) if str(text).encode() in content], file
        assert file.suffix != ".yaml" or b"password" not in content


def test_its_copy_of_the_sweep_plans_the_same_trials(run):
    [file] = run.glob("sources/*/s.yaml")
    assert list(plan_sweep(file).specs) == list(load_results(run)["trial_id"])
    assert json.loads(invoke("sweep", run, "--dry-run", "--json").stdout)["stored"] == 4
    sweep_without_ray(file, run)
    assert list(run.glob("sources/*/s.yaml")) == [file]


def test_a_sweep_file_without_paths_is_kept_as_it_was_written(tmp_path):
    sources = plan_sweep(file := ROOT / "examples/paper/sweep.yaml").sources.stored_in(tmp_path)
    assert sources.files == {name: file.with_name(name).read_bytes() for name in sources.files}
    assert sources.files.keys() == {"sweep.yaml", "capped.py"}


def rows_of(commands, folder):
    rows = []
    with chdir(folder):
        for command in commands.split(" && "):
            invoke(*(words := shlex.split(command))[1:])
            rows.append(load_results(words[-1]))
    return pd.concat(rows)


@pytest.mark.slow
def test_every_printed_command_reproduces_its_row(run, tmp_path):
    paper = tmp_path / "paper"
    steps = pd.read_parquet(run / "steps.parquet").merge(load_results(run)[["trial_id", "name"]])
    halfway = steps[(steps["step"] == 3) & (steps["name"] == "Ours")]
    # Under these bounds the trial's end is infeasible, so that its earlier step is the best.
    report(run, paper, steps=True, require=halfway[FIGURES].min().to_dict())
    rows = pd.concat(pd.read_csv(paper / f"{n}.csv") for n in ("comparison", "analysis/methods"))
    assert rows["step"].eq(3).any()
    for _, row in rows.dropna(subset="commands").drop_duplicates("commands").iterrows():
        assert row["commands"].startswith(f"{row['command']} && ")
        shown = row[[*FIGURES, "precision", "linkage"]].dropna()
        means = rows_of(row["commands"], paper)[shown.index].mean()
        assert len(shown) >= 5 and means.tolist() == pytest.approx(shown.tolist(), abs=1e-9)


@pytest.mark.parametrize(
    ("method", "keys", "steps"),
    [
        ({"use": "npo", "params": {"steps": 4, "schedule": "cosine", "warmup": 0.5}}, {}, [3]),
        ({"use": "npo", "params": {"steps": 3, "lora": 2}}, {}, [2]),
        ({"use": "examples/my_hooks.py:Rounds", "params": {"rounds": 1, "steps": 2}}, {}, [2, 3]),
        ({"use": "npo", "params": {"steps": 2}}, {"requests": 2}, [2, 3]),
    ],
)
def test_stop_after_gives_the_model_of_that_streamed_step(method, keys, steps):
    scorer = f"{ROOT}/tests/support/plugins.py:Losses"
    keys |= {"testbeds": "tiny", "methods": method, "scorers": scorer, "report_every": 1}
    whole = {report.step: report.values for report in reports_of(plan_of(keys, ROOT))}
    for step in steps:
        last = reports_of(plan_of(keys | {"stop_after": step}, ROOT))[-1]
        assert (last.status, last.step) == ("done", step)
        assert last.values["forget_nll"] == whole[step]["forget_nll"] != whole[1]["forget_nll"]


@pytest.mark.slow
def test_an_exported_trial_loads_and_its_cards_command_makes_the_same_weights(run, tmp_path):
    invoke("export", run, "Ours", "--out", out := tmp_path / "model")
    card, row = (out / "README.md").read_text(), load_results(run).iloc[0]
    assert f"## Verdict: {row['verdict']}, not passed" in card and "| lr | 0.001 |" in card
    assert all(f"| {name} | {row[name]:.3f} |" in card for name in FIGURES)
    assert "It needs these files" in card and "notes.txt" in card.partition("It needs")[2]
    assert "trained again" not in card and str(tmp_path.parent) not in card
    [command] = re.findall(r"```sh\n(.*)\n```", card)
    with chdir(out):
        invoke(*shlex.split(command)[1:])
    again = out / "runs" / row["trial_id"]
    first, second = (AutoModelForCausalLM.from_pretrained(f) for f in (out, again / "weights"))
    assert all(map(torch.equal, first.parameters(), second.parameters()))

    shown = invoke("export", again, row["trial_id"][:4], "--out", kept := tmp_path / "kept").output
    assert "runs again" not in shown and (kept / "model.safetensors").exists()
    for trial, place, cause in [("Our", "new", "did you mean 'Ours'"), ("Ours", out, "exists")]:
        with pytest.raises(InputError, match=cause):
            invoke("export", run, trial, "--out", tmp_path / place)


def test_paths_in_a_message_start_from_the_run_folder(tmp_path):
    text = f"'{tmp_path}/data/a b.csv', {torch.__file__}, s3://x/usr/y, 1/2 and [/oops]"
    expected = "'../../data/a b.csv', torch/__init__.py, s3://x/usr/y, 1/2 and [/oops]"
    assert without_absolute_paths(text, tmp_path / "runs" / "s") == expected
