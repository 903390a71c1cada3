"""Retraining starts from the base model, and never sees the forget people."""

import pytest
import torch
from safetensors.torch import load_file

from lacuna import InputError, Recipe
from lacuna.data.kept_data import kept_data
from orchestrator.cli.run_flags import plan_run
from orchestrator.running import run_plan
from tests.support.plans import plan_of


def test_the_kept_data_has_everybody_but_the_forget_and_control_people(tiny):
    kept = kept_data(tiny, "email").examples
    text = " ".join(tiny.encoder.decode(each.prompt + each.answer) for each in kept)
    for person in tiny.people.values():
        assert (person.facts["email"] in text) == (person.split not in ("forget", "control"))


def test_nothing_of_the_untouched_model_is_left(tiny, tmp_path):
    keys = {"scorers": ["utility"], "keep_weights": "all", "dtype": "float32"}
    plan = plan_run({"use": "tiny"}, "retrain", None, ["lr=1e-12", "epochs=0.001"], keys)
    row = run_plan(plan, tmp_path).iloc[0]
    assert (row["all_data"], row["oracle"]) == (True, False)
    base = {k: v.float() for k, v in load_file(tiny.path / "pre/model.safetensors").items()}
    torch.testing.assert_close(load_file(tmp_path / "weights/model.safetensors"), base)


def test_retraining_that_was_cut_off_goes_on_from_its_checkpoint(tmp_path, monkeypatch):
    keys = {"scorers": ["utility"], "keep_weights": "all", "checkpoint_minutes": 1e-6}
    plan = plan_run({"use": "tiny"}, "retrain", None, ["epochs=0.03"], keys | {"dtype": "float32"})
    steps, lr_at = [], Recipe.lr_at

    def cut_off_once(recipe, step):
        steps.append(step)
        if steps == [0, 1, 2]:
            raise KeyboardInterrupt
        return lr_at(recipe, step)

    run_plan(plan, tmp_path / "calm")
    monkeypatch.setattr(Recipe, "lr_at", cut_off_once)
    with pytest.raises(KeyboardInterrupt):
        run_plan(plan, tmp_path / "cut")
    run_plan(plan, tmp_path / "cut")
    assert steps[:5] == [0, 1, 2, 2, 3]
    calm, cut = (
        load_file(tmp_path / f"{out}/weights/model.safetensors") for out in ("calm", "cut")
    )
    torch.testing.assert_close(cut, calm, rtol=0, atol=0)


def test_a_target_without_a_base_is_refused(tiny, tmp_path):
    (tmp_path / "q.csv").write_text("question,answer\nWho?,Nobody\n")
    target = {"use": str(tiny.path / "model"), "probes": str(tmp_path / "q.csv")}
    with pytest.raises(InputError, match="retrain needs a target with a `corpus` and its `base`"):
        plan_of({"testbeds": target, "methods": "retrain"})
