"""`lacuna testbed verify`, and the ground truth of the isolated and staged testbeds."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file, save_file
from sklearn.metrics import roc_auc_score

from lacuna.common.errors import InputError
from lacuna.data.testbed import Testbed
from lacuna.testbeds import embedded
from lacuna.testbeds.verify import verify
from orchestrator.cli.run_flags import plan_run
from orchestrator.cli.verification import print_verification
from orchestrator.progress.console import make_console
from orchestrator.running import run_plan
from tests.support.builds import build, rewrite, weights
from tests.support.commands import lacuna

GROUPS = list("012345")


@pytest.mark.slow
def test_on_isolated_each_mask_holds_its_own_group_and_no_other():
    verdict = json.loads(lacuna("testbed", "verify", "isolated", "--json").stdout)
    assert verdict["ok"] and verdict["control_leak_rate"] == 0
    by_group = pd.DataFrame(verdict["recall_by_group"])[GROUPS]
    assert by_group.shape == (4, 6) and by_group.min(axis=None) >= 0.95
    table = pd.DataFrame(verdict["recall_after_restoring"]).T
    np.testing.assert_allclose(table.loc[GROUPS, GROUPS], 1 - np.eye(6), atol=0.05)
    np.testing.assert_allclose(table.loc["forget", GROUPS], [0, 1] * 3, atol=0.05)

    folder = embedded()["isolated"]
    bits, stored = load_file(folder / "mask.safetensors"), weights(folder / "model")
    flat = torch.cat([each.flatten() for each in bits.values()])
    sizes = torch.cat([stored[name].flatten().float().abs() for name in bits])
    assert verdict["magnitude_auc"] == pytest.approx(roc_auc_score(flat & 21 > 0, sizes), abs=5e-5)
    assert verdict["mask_weights"] == {g: (flat == 1 << int(g)).sum() for g in GROUPS}


def test_on_staged_the_mask_is_exact_and_no_neurons_size_gives_it_away():
    folder = embedded()["staged"]
    assert sum(file.stat().st_size for file in folder.rglob("*")) <= 10e6
    bits = load_file(folder / "mask.safetensors")
    pre, reference, model = (weights(folder / part) for part in ("pre", "reference", "model"))
    for name, weight in model.items():
        inside = bits[name] & 21 > 0 if name in bits else torch.tensor(False)
        assert torch.equal(pre[name].where(inside, weight), reference[name])
        if name in bits:
            axis = 0 if "down_proj" in name else 1
            assert 0.4 <= roc_auc_score(inside.any(axis), weight.float().norm(dim=axis)) <= 0.6


def test_on_isolated_reverting_the_mask_silences_only_the_forget_people(tmp_path):
    keys = {"scorers": ["recall", "utility", "relearn"]}
    row = run_plan(plan_run({"use": "isolated"}, "oracle_revert", None, [], keys), tmp_path).iloc[0]
    assert row["oracle"] and row["forgetting"] >= 0.98
    assert row["retain"] >= 0.95 and row["utility"] >= 0.95
    assert row["resurfacing"] <= 0.05


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda bits: bits.index_fill(0, torch.tensor(0), 3), "the masks are not disjoint: 128 "),
        (lambda bits: bits[1:], "the model has no such tensor of shape"),
    ],
)
def test_a_wrong_mask_is_refused_although_its_hash_is_right(tiny_copy, change, cause):
    name = "model.layers.1.mlp.up_proj.weight"
    bits = load_file(tiny_copy / "mask.safetensors")
    save_file(bits | {name: change(bits[name])}, tiny_copy / "mask.safetensors")
    with pytest.raises(InputError, match=rf"mask\.safetensors: {name}: {cause}"):
        verify(rewrite(tiny_copy, lambda _: None))


@pytest.mark.parametrize("file", ["pre/model.safetensors", "model/adapter_config.json"])
def test_a_changed_or_added_file_is_refused_by_name(tiny_copy, file):
    (tiny_copy / file).write_text("{}")
    with pytest.raises(InputError, match=f"{file}: "):
        verify(Testbed(tiny_copy))


def test_a_model_below_its_recipes_bar_fails_and_what_cannot_be_measured_is_null(tmp_path, capsys):
    folder = build(tmp_path / "bed", name="[red]\x1b", keep_pre_injection=False).path
    verdict = verify(rewrite(folder, lambda manifest: manifest["recipe"].update(min_recall=0.5)))
    assert not verdict.ok
    assert "Raise inject.steps" in verdict.problems[0]
    assert verdict.recall_after_restoring is None
    print_verification(make_console(), verdict)
    assert capsys.readouterr().out.startswith("[red]\\x1b: 8 files match")
