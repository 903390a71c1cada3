"""A parameter that has no effect under the others makes no new trial."""

import json

import pytest
import torch

from lacuna.plugins.plugin import BUILT_IN, Plugin
from orchestrator.cli.dry_run import dry_run
from orchestrator.running import run_plan
from tests.orchestrator.search.test_search import drive, plan
from tests.support.jobs import toy_job
from tests.support.plans import plan_of

ALPHAS = {"lora_alpha": {"grid": [4, 8, 16]}}


def method_plan(use, params, base, **keys):
    return plan_of({"testbeds": "tiny", "methods": {"use": use, "params": params}, **keys}, base)


def test_every_condition_is_of_a_parameter_and_can_be_read():
    for kind, classes in BUILT_IN.items():
        for name, cls in classes.items():
            declared = {key for base in cls.__mro__ for key in vars(base).get("used_if", ())}
            assert declared <= cls.model_fields.keys()
            given = {"text": "a.txt"} if name == "perplexity" else {}
            plugin = Plugin(kind=kind, name=name).with_params(given, "", "")
            assert plugin.without_unused() == plugin


@pytest.mark.parametrize(
    ("use", "params", "trials"),
    [
        ("npo", ALPHAS, 1),
        ("npo", ALPHAS | {"lora": {"grid": [None, 2]}}, 1 + 3),
        ("grad_ascent", {"retain_rows": {"grid": ["all", "same_field"]}}, 1),
        ("memflex", {"alpha": 0, "retain_rows": {"grid": ["all", "same_field"]}}, 2),
        ("retrain", {"lr": {"grid": [None, 1e-3]}, "lr_factor": {"grid": [1, 3]}}, 2 + 1),
        ("alphaedit", {"threshold": 0.1, "free": {"grid": [0.1, 0.2]}}, 1),
        ("pdu", {"eta": {"grid": [0, 5]}, "frozen": {"grid": [0, 0.5, 1]}}, 4),
    ],
)
def test_a_grid_has_one_trial_for_each_result(use, params, trials, tmp_path):
    assert len(method_plan(use, params, tmp_path).specs) == trials


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("grad_ascent", {"retain_loss": "kl", "lora_alpha": 1, "warmup_from_zero": True}),
        ("grad_diff", {"lat_steps": 2, "lat_lr": 1, "lat_block": 1}),
        ("grad_diff", {"warmup": 1, "schedule": "cosine"}),
        ("mudman", {"adam_epsilon": 1, "max_grad_norm": 1e-6, "fork_every": 1, "adversary_lr": 9}),
        ("pdu", {"eta": 0, "frozen": 0.5}),
        ("pdu", {"eta": 0, "frozen": 1}),
    ],
)
def test_the_defaults_give_the_weights_of_the_values_that_they_replace(name, params):
    given = Plugin(kind="method", name=name).with_params(params | {"steps": 3}, "", "")
    assert given.without_unused().params != given.params
    jobs = toy_job(), toy_job()
    for plugin, job in zip((given, given.without_unused()), jobs, strict=True):
        plugin.build().unlearn(job)
    torch.testing.assert_close(*(job.model.state_dict() for job in jobs), rtol=0, atol=0)


@pytest.mark.parametrize(("own", "trials"), [("pass", 3), ("used_if = LossMethod.used_if", 1)])
def test_a_plugin_has_only_the_conditions_that_it_declares(own, trials, tmp_path):
    imports = "from lacuna import LossMethod\nfrom lacuna.methods import NPO\n"
    (tmp_path / "mine.py").write_text(f"{imports}class Mine(NPO):\n    {own}\n")
    assert len(method_plan("mine.py:Mine", ALPHAS, tmp_path).specs) == trials


@pytest.mark.parametrize(
    "search",
    [{"early_stop": True}, {"kind": "random", "samples": 5}, {"kind": "optuna", "samples": 5}],
)
def test_a_search_spends_nothing_on_it(search, tmp_path):
    results, ran = drive(plan(search, ALPHAS | {"lr": {"grid": [1e-4, 1e-3]}}), tmp_path)
    assert len(ran) == 2 and sorted(results["lr"]) == [1e-4, 1e-3]


def test_a_scorers_unused_parameter_changes_no_scoring(tmp_path):
    def scoring(**params):
        scorers = {"use": "relearn", "params": params}
        return method_plan("npo", {}, tmp_path, scorers=scorers).manifest.scoring

    assert scoring() == scoring(lora_alpha=2, passages=3, min_utility=0.5)
    assert scoring(lora=2) == scoring(lora=2, embedding=False) != scoring(lora=2, lora_alpha=2)


def test_a_trial_that_was_stored_with_unused_parameters_stands(tmp_path, monkeypatch):
    scorers = [{"use": "relearn", "params": {"steps": 1, "min_utility": 0.5}}]
    own = {"steps": 1, "lora_alpha": 4}
    with monkeypatch.context() as patch:  # as format 3 stored it
        patch.setattr(Plugin, "without_unused", lambda plugin: plugin)
        (stored,) = run_plan(method_plan("npo", own, tmp_path, scorers=scorers), tmp_path / "a")[
            "trial_id"
        ]
    for file in (tmp_path / "a/run.json", *tmp_path.glob("a/trials/*")):
        file.write_text(json.dumps(json.loads(file.read_text()) | {"format_version": 3}))
    made = method_plan("npo", own, tmp_path, scorers=scorers)
    assert stored not in made.specs
    assert dry_run(made, tmp_path / "a", None)[0][-1].endswith(
        "1 stored, 0 to score again, 0 to train"
    )
    for _ in range(2):  # the second time, the folder is in the present format
        row = run_plan(made, tmp_path / "a").iloc[0]
        assert (row["trial_id"], json.loads(row["params"])["lora_alpha"]) == (stored, 32)
    assert (tmp_path / "a/lacuna.log").read_text().count("attempt 1") == 1
