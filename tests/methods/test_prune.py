"""`prune` and `gates`, against plain PyTorch and on the testbed whose mask is exact."""

import itertools
from dataclasses import replace

import pytest
import torch

from lacuna import Example
from lacuna.methods import LOCALIZERS
from lacuna.methods.prune import pairwise_linkage, remove
from lacuna.modeling.masks import find_mlps
from tests.support.jobs import toy_job
from tests.support.models.families import family_model
from tests.support.models.toys import plain_nll, toy_model
from tests.support.plans import plan_of, reports_of


@pytest.mark.parametrize("family", ["olmo2", "gpt2", "mixtral"])
def test_a_removed_neuron_keeps_none_of_its_weights_and_can_learn_again(family):
    model, start = family_model(family), family_model(family)
    mlp = find_mlps(model)[0]
    mask = mlp.mask(torch.arange(mlp.width) % 3 == 0)
    remove(model, mask, seed=0)
    for name, weight in model.named_parameters():
        inside = mask.get(name, torch.tensor(False)).expand_as(weight)
        assert torch.equal(weight != start.get_parameter(name), inside)
        assert (weight[inside] == 0).eq(name == mlp.down_projection).all()


def test_single_weights_are_only_zeroed():
    model, name = toy_model(), "model.layers.0.mlp.up_proj.weight"
    inside = model.get_parameter(name) > 0
    remove(model, {name: inside}, seed=0)
    assert torch.equal(model.get_parameter(name), toy_model().get_parameter(name).clamp(max=0))


def test_pairwise_linkage_counts_the_pairs_that_a_swap_makes_less_likely():
    job = toy_job()
    rows = [replace(job.forget[0], question=str(n), answer=str(n % 5)) for n in range(6)]

    def example(row):
        return Example((1, 2 + int(row.question)), (9 + int(row.answer), 3))

    def loss(row, answered):
        return plain_nll(job.model, example(replace(row, answer=answered.answer))).mean()

    pairs = [(a, b) for a, b in itertools.combinations(rows, 2) if a.answer != b.answer]
    linked = sum(loss(a, a) + loss(b, b) < loss(a, b) + loss(b, a) for a, b in pairs)
    job = replace(job, encode=lambda some: list(map(example, some)))
    assert pairwise_linkage(job, job.model, rows) == pytest.approx(linked / 14) and 0 < linked < 14


def test_gates_leave_the_model_as_it_was():
    job = toy_job()
    assert LOCALIZERS["gates"](steps=2, batch_size=2).locate(job)
    torch.testing.assert_close(job.model.state_dict(), toy_model().state_dict(), rtol=0, atol=0)
    assert all(weight.grad is None for weight in job.model.parameters())


@pytest.mark.slow
def test_on_staged_the_gates_find_the_mask_and_pruning_unlinks_the_people():
    method = {"use": "prune", "params": {"steps": 20}}
    scorers = ["recall", "linkage", {"use": "precision", "params": {"scores": "raw"}}]
    keys = {"testbeds": "staged", "methods": [method], "scorers": scorers, "report_every": 100}
    values = reports_of(plan_of(keys | {"require": {}}))[-1].values
    assert values["localizer_auc"] > 0.8 and values["forgetting"] == 1
    assert values["linkage"] == pytest.approx(0.5, abs=0.12) and values["retain"] > 0.9
