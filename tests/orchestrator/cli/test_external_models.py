"""`lacuna precision` and `lacuna score`, on files as other tools write them."""

import json
import shutil

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file, save_file
from typer.testing import CliRunner

from lacuna.common.errors import InputError
from orchestrator.cli.commands import app
from orchestrator.cli.run_flags import plan_run
from orchestrator.running import run_plan
from tests.support.commands import lacuna
from tests.support.models.toys import toy_model
from tests.support.models.weight_sets import UP, draw, plain_aucs


def invoke(*arguments):
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


@pytest.fixture
def files(tmp_path):
    """Shards, a folder with a PyTorch file, single files, and LACUNA's flat int32 mask."""
    parts = draw()
    for part in ("before", "after"):
        (tmp_path / part).mkdir()
    homes = {name: f"part-{len(name) % 3}.safetensors" for name in parts["before"]}
    for shard in set(homes.values()):
        own = {name: w for name, w in parts["before"].items() if homes[name] == shard}
        save_file(own, tmp_path / "before" / shard)
    (tmp_path / "before/model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))
    torch.save(
        {k: w.float() for k, w in parts["after"].items()}, tmp_path / "after/pytorch_model.bin"
    )
    for part in ("pre", "twin_before", "twin_after", "other", "mask"):
        save_file(parts[part], tmp_path / f"{part}.safetensors")
    flat = {
        n: parts["mask"].get(n, torch.zeros(w.shape)).int().flatten()
        for n, w in parts["pre"].items()
    }
    torch.save(flat, tmp_path / "mask.pt")
    return parts, ["precision", "--before", tmp_path / "before", "--after", tmp_path / "after"]


def test_precision_from_files_with_either_mask(files, tmp_path):
    parts, command = files
    flags = {
        "pre": "pre",
        "twin-before": "twin_before",
        "twin-after": "twin_after",
        "other-field": "other",
    }
    more = [f"--{flag}={tmp_path / part}.safetensors" for flag, part in flags.items()]
    done = lacuna(
        *command, *more, "--mask", tmp_path / "mask.pt", "--json", "--out", tmp_path / "o"
    )
    found, expected = json.loads(done.stdout), plain_aucs(parts)
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-4)
    assert json.loads((tmp_path / "o/result.json").read_text()) == found
    assert len(pd.read_parquet(tmp_path / "o/details/precision_roc.parquet")) == 2 * 12

    command += ["--mask", tmp_path / "mask.safetensors", "--scores", "raw, signrev"]
    some = json.loads(invoke(*command, "--json", "--forget-groups", "0,1,2,3,4,5"))
    assert some["auc_raw"] == pytest.approx(expected["auc_raw_unified"], abs=1e-4)
    assert (some["auc_signrev"], some["why_null"]["auc_signrev"]) == (None, "needs --pre")
    assert "null: needs --pre" in invoke(*command)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--scores qtlie", "--scores: unknown score 'qtlie'; did you mean 'qtile'"),
        ("--pre nowhere", "--pre: nowhere: missing"),
        ("--twin-after pre.safetensors", "give both or neither"),
        ("--forget-groups a", "--forget-groups: expected numbers"),
        ("--out before", "before: already exists; --out never overwrites"),
    ],
)
def test_precision_refuses_bad_flags(files, tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        invoke(*files[1], "--mask", "mask.pt", *flags.split())


def test_a_nan_stops_even_the_quickest_score(files, tmp_path):
    parts, command = files
    parts["after"][UP][3, 3] = torch.nan
    torch.save(parts["after"], tmp_path / "after/pytorch_model.bin")
    with pytest.raises(InputError, match=f"after: {UP} holds NaN or infinite weights"):
        invoke(*command, "--mask", tmp_path / "mask.pt", "--scores", "raw")


def test_score_gives_a_trials_columns_from_its_saved_weights(tmp_path):
    own = ["relearn.steps=2", "precision.scores=[qtile, signrev]"]
    keys = {"scorers": ["utility", "precision", "relearn"], "keep_weights": "all"}
    row = run_plan(
        plan_run({"use": "tiny"}, "simnpo", None, ["steps=4", *own], keys), tmp_path
    ).iloc[0]
    flags = [f"--model={tmp_path / 'weights'}", "--scorers=utility,precision,relearn", "--json"]
    shown = invoke(
        "score",
        "--testbed=tiny",
        *flags,
        *(f"--set={each}" for each in own),
        f"--out={tmp_path / 'o'}",
    )
    found = json.loads(shown)
    assert found.pop("why_null") == json.loads(row["why_null"])
    assert found == {name: None if pd.isna(row[name]) else row[name] for name in found}
    assert None not in (found["resurfacing"], found["auc_signrev"])
    scored, tried = (pd.read_parquet(f / "people.parquet") for f in (tmp_path / "o", tmp_path))
    assert sorted(scored["output"]) == sorted(tried["output"])


def with_weights(change):
    def apply(folder):
        weights = load_file(folder / "model.safetensors")
        change(weights)
        save_file(weights, folder / "model.safetensors")

    return apply


def swap_tokens(folder):
    data = json.loads((folder / "tokenizer.json").read_text())
    vocabulary = data["model"]["vocab"]
    vocabulary["a"], vocabulary["b"] = vocabulary["b"], vocabulary["a"]
    (folder / "tokenizer.json").write_text(json.dumps(data))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (shutil.rmtree, "there is no such folder"),
        (with_weights(lambda w: w.pop(UP)), f"{UP} is missing"),
        (with_weights(lambda w: w.update({UP: w[UP][1:]})), f"{UP} has the shape"),
        (with_weights(lambda w: w[UP].fill_(torch.inf)), f"{UP} holds NaN or infinite"),
        (lambda f: toy_model().save_pretrained(f), "but in the testbed's model it is"),
        (
            lambda f: (f / "model.safetensors").rename(f / "adapter_config.json"),
            "has no adapter_model.safetensors",
        ),
        (swap_tokens, "its tokenizer is not the testbed's"),
    ],
)
def test_score_refuses_what_is_not_the_testbeds_model(tiny_copy, spoil, message):
    spoil(tiny_copy / "model")
    with pytest.raises(InputError, match=f"--model: .*my bed/model: .*{message}"):
        invoke("score", "--testbed", "tiny", "--model", tiny_copy / "model")


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--set=relearn.lr=-1", r"--set relearn\.lr\[0\]: input should be greater than 0"),
        ("--set=relearn.step=3", "--set relearn: unknown key 'step'; did you mean 'steps'"),
        ("--set=sample.samples=3", "--set sample.samples: expected SCORER.KEY"),
        ("--scorers=recal", "--scorers: unknown scorer 'recal'"),
        ("--field=mail", "--field: unknown field 'mail'"),
    ],
)
def test_score_refuses_bad_flags(tiny, flag, message):
    with pytest.raises(InputError, match=message):
        invoke("score", "--testbed", "tiny", "--model", tiny.path / "model", flag)
