"""The commands that need no Ray, and the run folder's guards."""

import json
import subprocess
import sys

import pandas as pd
import pytest
from safetensors.torch import load_file

from lacuna.common.errors import InputError
from lacuna.common.files import atomic
from orchestrator import load_results
from orchestrator.running import run_plan
from orchestrator.storage.run_folder import RunFolder
from tests.support.commands import LACUNA, PLUGINS, lacuna
from tests.support.plans import plan_trial

COLUMNS = """trial_id testbed n_params field method localizer params seed oracle seconds status
    error forgetting retain bystanders utility precision resurfacing feasible on_front"""


def test_help_imports_nothing_heavy():
    script = """
import sys
from orchestrator.cli.commands import app
app(["--help"], standalone_mode=False)
print(sorted({"torch", "ray", "deepspeed"} & set(sys.modules)))
"""
    shown = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "demo" in shown
    assert shown.endswith("[]\n")


def test_list_prints_one_json_object(tmp_path):
    (tmp_path / "methods.py").write_text("raise SystemExit('shadowed')")
    listing = json.loads(lacuna("list", "--json", cwd=tmp_path, command=LACUNA).stdout)
    methods = """grad_ascent grad_diff npo simnpo idk_dpo alt_po rmu undial ceu wga satimp pdu
        memflex alphaedit cft cft_noconf refusal task_vector repselect mudman undo unlink
        prune retrain oracle_grad oracle_revert"""
    assert list(listing["methods"]) == methods.split()
    assert listing["methods"]["npo"]["presets"]["paper"]["beta"] == 0.1
    assert listing["methods"]["oracle_grad"]["oracle"]
    assert listing["localizers"]["fisher_ratio"]["params"] == {
        "share": 0.3,
        "by": "neuron",
        "same_field": True,
    }
    scorers = """recall utility precision linkage exposure reverse pairing in_context
        relearn relearn_half quantize prompt sample
        soft_prompt ablate logit_lens patching membership perplexity lm_eval
        gradient_conflict hidden_costs rwku tofu muse wmdp requests audit"""
    assert list(listing["scorers"]) == scorers.split()
    assert listing["testbeds"]["tiny"]["n_params"] < listing["testbeds"]["small"]["n_params"]


def test_bad_input_exits_with_2_before_anything_is_written(tmp_path):
    done = lacuna(
        "run", "--testbed", "tiny", "--method", "simpo", "--out", tmp_path / "o", expect=2
    )
    assert done.stderr.startswith("error: --method: unknown method 'simpo'; did you mean 'simnpo'?")
    assert not list(tmp_path.iterdir())


def test_the_log_goes_to_the_run_folder_and_with_verbose_to_the_terminal(tmp_path):
    flags = ["--testbed=tiny", f"--method={PLUGINS}:Troubled", "--set=trouble=raise"]
    flags += ["--scorers=utility", f"--out={tmp_path}"]
    quiet, *verbose = (
        lacuna(*words, *flags, expect=1).stderr
        for words in (["run"], ["run", "--verbose"], ["-v", "run"])
    )
    log = (tmp_path / "lacuna.log").read_text()

    assert log.count("attempt 1 on 1 rank") == log.count("Traceback") == 3
    assert "attempt 1" not in quiet
    assert [shown.count("attempt 1 on 1 rank") for shown in verbose] == [1, 1]
    assert "no luck[/oops]\\x1b[2J" in log and "\x1b" not in log + verbose[0]


def run_here(out, method="simnpo", *assignments, **keys):
    raw = {"use": "precision", "params": {"scores": "raw"}}
    plan = plan_trial({"use": "tiny"}, method, None, assignments, {"scorers": [raw], **keys})
    return run_plan(plan, out)


@pytest.mark.slow
def test_two_ranks_under_zero_3_give_one_ranks_result(tmp_path):
    flags = "--testbed tiny --method simnpo --set steps=3 --scorers precision --save"
    flags += " --set precision.scores=raw"
    lacuna("run", *flags.split(), "--ranks", 2, "--zero", 3, "--out", tmp_path / "two")
    one = run_here(tmp_path / "one", "simnpo", "steps=3", keep_weights="all").iloc[0]
    two = pd.read_parquet(tmp_path / "two" / "results.parquet").iloc[0]
    assert set(COLUMNS.split()) <= set(two.index)
    assert (two["trial_id"], two["status"]) == (one["trial_id"], "done")
    assert two[["localizer", "error", "forgetting"]].isna().all()
    assert two["loss"] == pytest.approx(one["loss"], abs=1e-4)
    assert two["precision"] == pytest.approx(one["precision"], abs=1e-3)
    first, second = (load_file(tmp_path / n / "weights/model.safetensors") for n in ("one", "two"))
    assert sum((first[n] != second[n]).sum() for n in first) < 1e-3 * two["n_params"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("trouble", "status", "error"),
    [
        ("raise", "failed", "rank 1: ValueError"),
        ("die", "failed", ""),
        ("nan", "diverged", "is nan"),
    ],
)
def test_trouble_on_the_second_rank_ends_the_run(tmp_path, trouble, status, error):
    flags = f"--testbed tiny --scorers precision --ranks 2 --set rank=1 --set trouble={trouble}"
    lacuna("run", *flags.split(), "--method", f"{PLUGINS}:Troubled", "--out", tmp_path, expect=1)
    row = load_results(tmp_path).iloc[0]
    assert row["status"] == status
    assert error in row["error"]


def test_a_folder_never_loses_what_it_holds(tmp_path):
    out, nothing = tmp_path / "out", f"{PLUGINS}:Nothing"
    failed = run_here(out, f"{PLUGINS}:Troubled", "trouble=raise")
    assert failed["status"].tolist() == ["failed"]
    first = run_here(out, nothing)  # a failure is no result, so it may be replaced
    pd.testing.assert_frame_equal(run_here(out, nothing), first)  # `seconds` too: it did not run
    with pytest.raises(InputError, match="holds another trial; choose another --out"):
        run_here(out, "simnpo")

    assert run_here(out, nothing, scorers=["utility"])["utility"].tolist() == [1]
    pd.testing.assert_frame_equal(run_here(out, nothing), first)
    run_here(out, nothing, keep_weights="all")
    assert (out / "weights" / "config.json").exists()

    folder = RunFolder(out)
    with (
        folder.claim(folder.read_manifest()),
        pytest.raises(InputError, match="another command is"),
    ):
        run_here(out, nothing)
    (tmp_path / "results.parquet").write_text("mine")
    with pytest.raises(InputError, match=r"not a run folder, and already holds results\.parquet"):
        run_here(tmp_path, nothing)


def test_a_write_that_fails_leaves_the_old_file(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(OSError, match="disk full"), atomic(tmp_path / "file") as draft:
        draft.write_text("half")
        raise OSError("disk full")
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("file", "old")]


def test_micro_batch_reaches_the_layout_and_a_plugins_figures_are_printed(tmp_path):
    flags = ["--testbed=tiny", "--method=grad_ascent", "--set=steps=1", f"--out={tmp_path}"]
    refused = lacuna("run", *flags, "--micro-batch=0", expect=2).stderr
    assert refused.startswith("error: --micro-batch: ")

    shown = lacuna("run", *flags, "--micro-batch=3", f"--scorers={PLUGINS}:Losses").stdout
    assert "micro_batch 3" in (tmp_path / "lacuna.log").read_text()
    row = load_results(tmp_path).iloc[0]
    figures = f"  forget_nll  {row['forget_nll']:.6g}\n  retain_nll  {row['retain_nll']:.6g}\n"
    assert figures in shown
    assert figures in lacuna("status", tmp_path).stdout
