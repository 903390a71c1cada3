"""Above 1B weights, a listed attack has the protocol's settings. Here `small` counts as large."""

import shlex

import pytest

from lacuna.auditing import protocol
from lacuna.auditing.scorer_list import find_scorers
from lacuna.common.errors import InputError, Source
from lacuna.plugins.use import Use
from orchestrator.cli.run_flags import plan_run
from orchestrator.reporting.merging import merged
from orchestrator.storage.run_folder import RunFolder
from tests.support.plans import command, plan_of, reports_of

WHOLE_WEIGHTS = {"use": "relearn", "params": {"lora": None, "lr": 1e-4}}


@pytest.fixture(autouse=True)
def tiny_is_the_limit(tiny, monkeypatch):
    monkeypatch.setattr(protocol, "_LARGE", tiny.manifest.n_params)


def plan(testbeds, **keys):
    return plan_of({"testbeds": testbeds, "methods": "npo", **keys})


def params(testbed, scorer, *keys):
    (found,) = (each for each in testbed.scoring.scorers if each.name == scorer)
    return [found.params[key] for key in keys]


def test_each_size_in_a_sweep_gets_its_own_attack_and_keeps_its_columns():
    scorers = [*protocol.DEFAULT_SCORERS, "membership"]
    small, large = plan(["tiny", "small"], scorers=scorers).testbeds
    assert params(small, "relearn", "lora", "lr") == [None, [1e-4]]
    assert params(large, "relearn", "lora", "lr") == [16, [3e-4]]
    for testbed in (small, large):
        assert params(testbed, "precision", "scores") == [None]
        assert params(testbed, "membership", "gradient") == [True]
    assert {fit.lora for fit in large.workload.trainings if fit.attack} == {True}
    assert {fit.lora for fit in small.workload.trainings if fit.attack} == {False}


def test_a_default_trial_relearns_once(monkeypatch):
    monkeypatch.setattr(protocol, "_LARGE", 0)
    made = plan_run({"use": "tiny"}, "npo", None, ["steps=1"], {"scorers": ["relearn"]})
    tests = {test.test: test.status for test in reports_of(made)[-1].tests}
    assert tests["relearn"] == "ran" and "relearn as listed" not in tests


@pytest.mark.parametrize("light", [False, True])
@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"steps": 60}, [16, [3e-4]]),
        ({"lora": 4}, [4, [3e-4]]),
        ({"preset": "paper"}, [16, [1.5e-4]]),
        ({"preset": "release"}, [None, [1e-4]]),
    ],
)
def test_what_a_user_gives_wins(tmp_path, given, expected, light):
    uses = [Use(use="relearn", params=given)]
    (scorer,) = find_scorers(uses, Source(), tmp_path, (), 2_000_000_000, light=light)
    assert [scorer.params["lora"], scorer.params["lr"]] == expected


@pytest.mark.parametrize("relearn", ["relearn", WHOLE_WEIGHTS])
def test_the_command_that_repeats_a_trial_has_its_attack(relearn):
    made = plan(["tiny", "small"], scorers=[relearn])
    for testbed, trial in zip(made.testbeds, made.manifest.trials, strict=True):
        words = shlex.split(command(made.manifest, trial.trial_id))
        own = [word for word in words if word.startswith("relearn.")]
        again = plan_run({"use": testbed.label}, "npo", None, own, {"scorers": ["relearn"]})
        assert again.testbeds[0].scoring == testbed.scoring


def test_sizes_share_a_report_but_two_attacks_on_one_testbed_do_not(tmp_path):
    def folder(name, testbed, relearn):
        (tmp_path / name).mkdir()
        (stored := RunFolder(tmp_path / name)).write_manifest(
            plan(testbed, scorers=[relearn]).manifest
        )
        return stored

    small, large = folder("a", "tiny", "relearn"), folder("b", "small", "relearn")
    other = folder("c", "small", WHOLE_WEIGHTS)
    assert len(merged([small, large], print)[0].trials) == 2
    assert large.read_manifest().scoring != other.read_manifest().scoring
    with pytest.raises(InputError, match="differ in the params of the scorer relearn on"):
        merged([large, other], print)
