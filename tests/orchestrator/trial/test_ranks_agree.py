"""An edit outside `fit`, such as AlphaEdit's, leaves every rank with the same weights."""

from functools import partial

import pytest

from lacuna.data.testbed import Testbed
from lacuna.distributed import ranks
from lacuna.distributed.launch import launch
from orchestrator.trial.loaded_testbed import LoadedTestbed
from orchestrator.trial.unlearning import Unlearning
from orchestrator.trial.worker import TrialWorker
from tests.support.plans import attempts_of, plan_of


def edit_by_rank(attempt, emit):
    work = Unlearning(attempt, LoadedTestbed(Testbed(attempt.testbed)))
    weight = work.model.lm_head.weight
    weight.data.fill_(1 + ranks.rank_and_world_size()[0])
    work.round()
    emit(ranks.all_gather(lambda: weight.unique().tolist()))


@pytest.mark.slow
def test_every_rank_scores_the_weights_of_rank_0():
    [attempt] = attempts_of(plan_of({"testbeds": ["tiny"], "methods": ["alphaedit"]}))
    found = []
    launch(partial(edit_by_rank, attempt), 2, found.append)
    assert found == [[[1.0], [1.0]]]


@pytest.mark.slow
@pytest.mark.long
def test_auto_chooses_the_same_scale_on_any_layout():
    def last_report(**layout):
        method = {"use": "simnpo", "params": {"steps": 8, "lr": 4e-4, "scale": "auto"}}
        keys = {"methods": method, "scorers": ["recall"], "require": {"bystanders": 0.5}}
        [attempt] = attempts_of(plan_of(keys | {"testbeds": {"use": "tiny", **layout}}))
        reports = []
        launch(partial(TrialWorker().run, attempt), attempt.placement.layout.ranks, reports.append)
        return reports[-1]

    alone, sharded = last_report(), last_report(ranks=2, zero=3)
    assert sharded.scale == pytest.approx(alone.scale, abs=1 / 32)
    assert sharded.values["bystanders"] >= 0.5
