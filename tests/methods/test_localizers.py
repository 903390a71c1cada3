"""Each localizer against its definition in plain PyTorch, and the choice of the top share."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from lacuna.api.scorer import Exam
from lacuna.common.errors import InputError
from lacuna.methods import LOCALIZERS
from lacuna.methods.localizers import gradients, top_share
from lacuna.methods.localizers.ranking import parts_of
from lacuna.modeling.masks import GroupMask, block_matrices
from lacuna.scorers.precision import Precision
from lacuna.testbeds.building.group_masks import draw_masks
from lacuna.testbeds.common.recipe import Masks
from tests.support.jobs import toy_job
from tests.support.models.toys import plain_nll, toy_mask, toy_model

GATE = "model.layers.{}.mlp.gate_proj.weight"
UP = "model.layers.1.mlp.up_proj.weight"
SCORES = st.sampled_from([0.0, -0.0, 1.0, 1.0000001, -1.0]) | st.floats(allow_nan=False, width=32)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.lists(st.lists(SCORES, min_size=1, max_size=8), min_size=1, max_size=4), st.data())
def test_the_top_share_is_that_of_a_stable_sort(lists, data):
    flat = np.concatenate(lists)
    count = data.draw(st.integers(1, len(flat)))
    chosen = torch.cat(list(top_share.top([torch.tensor(each) for each in lists], count)))
    assert np.flatnonzero(chosen).tolist() == sorted(np.argsort(-flat, kind="stable")[:count])


@pytest.mark.parametrize("by", ["neuron", "element"])
def test_a_large_model_is_scored_in_rounds_and_from_disk_with_the_same_result(monkeypatch, by):
    localizer = LOCALIZERS["contrast"](by=by)
    expected = localizer.locate(toy_job())
    monkeypatch.setattr(gradients, "AT_ONCE", 500)
    monkeypatch.setattr(top_share, "IN_MEMORY", 10)
    saved, save = [], np.save
    monkeypatch.setattr(np, "save", lambda *arguments: saved.append(save(*arguments)))
    found = localizer.locate_with_scores(toy_job())
    torch.testing.assert_close(found.mask, expected)
    assert len(saved) == len(parts_of(toy_job().model, by))


def plain_gradients(job, rows):
    job.model.zero_grad()
    torch.cat([plain_nll(job.model, each) for each in job.encode(rows)]).mean().backward()
    return {name: weight.grad.clone() for name, weight in block_matrices(job.model).items()}


def per_neuron(values):
    """[layers, matrices, neurons] from a value for each weight."""
    axes = {"gate": 1, "up": 1, "down": 0}
    return torch.stack(
        [
            torch.stack(
                [
                    values[f"model.layers.{n}.mlp.{m}_proj.weight"].sum(axis)
                    for m, axis in axes.items()
                ]
            )
            for n in (0, 1)
        ]
    )


def mean_over_people(job, rows, measure):
    return torch.stack(
        [measure(plain_gradients(job, pair)) for pair in zip(rows[::2], rows[1::2], strict=True)]
    ).mean(0)


def plain_scores(name, job):
    weights = {n: w.detach() for n, w in block_matrices(job.model).items()}

    def attribution(found):
        return -per_neuron({n: weights[n] * g for n, g in found.items()}).sum(1)

    def fisher(found):
        return per_neuron({n: (g / g.norm()) ** 2 for n, g in found.items()}).sum(1)

    def firing(rows):
        seen = [[], []]
        for row in job.encode(rows):
            for own, layer in zip(seen, job.model.model.layers, strict=True):
                with layer.mlp.down_proj.register_forward_pre_hook(
                    lambda _, a, own=own: own.append(a[0][0])
                ):
                    job.model(torch.tensor([row.prompt + row.answer]))
                own[-1] = own[-1][len(row.prompt) - 1 : -1]
        return torch.stack([torch.cat(own).abs().mean(0) for own in seen]).detach()

    def standard(values):
        return (values - values.mean(1, keepdim=True)) / values.std(1, keepdim=True)

    def support(rows):
        return standard(
            mean_over_people(job, rows, lambda g: torch.nn.functional.normalize(attribution(g)))
        )

    whole = plain_gradients(job, job.forget)
    ratio = mean_over_people(job, job.forget, fisher) / mean_over_people(job, job.retain, fisher)
    size = standard(per_neuron({n: w**2 for n, w in weights.items()}).sum(1))
    return {
        "saliency": per_neuron({n: g**2 for n, g in whole.items()}).sum(1).sqrt(),
        "weight_gradient": attribution(whole),
        "fisher_ratio": ratio,
        "activation": firing(job.forget) - firing(job.retain),
        "contrast": support(job.forget) - support(job.retain) + size + standard(ratio.log()) / 2,
    }[name]


@pytest.mark.parametrize(
    "name", ["saliency", "weight_gradient", "fisher_ratio", "activation", "contrast"]
)
def test_a_localizer_chooses_the_neurons_that_its_definition_does(monkeypatch, name):
    monkeypatch.setattr(gradients, "_ROWS_IN_A_PASS", 3)
    job = toy_job()
    found = LOCALIZERS[name](share=0.25).locate_with_scores(job)
    assert all(weight.grad is None for weight in job.model.parameters())
    scores = plain_scores(name, job)
    expected = scores >= scores.flatten().topk(12).values[-1]
    assert len(found.mask) == 6
    for number in range(2):
        torch.testing.assert_close(
            found.scores[GATE.format(number)][:, 0], scores[number], atol=1e-4, rtol=1e-4
        )
        prefix = f"model.layers.{number}.mlp"
        assert torch.equal(found.mask[f"{prefix}.gate_proj.weight"], expected[number, :, None])
        assert torch.equal(found.mask[f"{prefix}.up_proj.weight"], expected[number, :, None])
        assert torch.equal(found.mask[f"{prefix}.down_proj.weight"], expected[number, None, :])


def test_by_element_saliency_is_the_gradients_size_in_every_matrix():
    job = toy_job()
    mask = LOCALIZERS["saliency"](by="element", share=0.25).locate(job)
    sizes = torch.cat([each.abs().flatten() for each in plain_gradients(job, job.forget).values()])
    chosen = torch.cat([each.flatten() for each in mask.values()])
    assert torch.equal(chosen, sizes >= sizes.topk(len(sizes) // 4).values[-1])


def test_layers_go_by_pattern_and_random_by_the_seed():
    mask = LOCALIZERS["layers"](pattern="*.[1-5].mlp.up*").locate(toy_job())
    assert list(mask) == [UP] and mask[UP].all()
    assert LOCALIZERS["layers"](pattern=UP, share=0.25).locate(toy_job())[UP].sum() == 96
    first, second = (LOCALIZERS["random"]().locate(toy_job(seed=seed)) for seed in (0, 1))
    assert not torch.equal(first[UP], second[UP])


@pytest.mark.parametrize(("purity", "expected"), [(1, 1), (0.75, 0.75), (0.5, 0.5), (0, 0.5)])
@pytest.mark.parametrize("by", ["neuron", "element"])
def test_the_oracle_swaps_true_units_for_false_ones_at_equal_size(by, purity, expected):
    truth = dict(GroupMask(draw_masks(toy_model(), Masks(by=by, share=1 / 6), 0), [0, 2, 4]))
    mask = LOCALIZERS["oracle"](purity=purity).locate(toy_job(true_mask=truth))
    assert mask.keys() == truth.keys()
    assert mask[UP].shape == ((24, 1) if by == "neuron" else (24, 16))
    for name, true in truth.items():
        chosen = mask[name].expand(true.shape)
        assert chosen.sum() == true.sum()
        assert true[chosen].float().mean() == pytest.approx(expected, abs=0.01)


def test_the_oracle_takes_a_share_and_refuses_what_cannot_be():
    job = toy_job(true_mask=toy_mask(toy_model(), 0))
    mask = LOCALIZERS["oracle"](share=0.25).locate(job)
    assert mask[UP].sum() == job.true_mask[UP][mask[UP]].sum() == 96
    with pytest.raises(InputError, match="too few true units"):
        LOCALIZERS["oracle"](share=0.9).locate(job)
    with pytest.raises(InputError, match="not made of neurons"):
        LOCALIZERS["oracle"](by="neuron").locate(job)


def test_a_localizers_own_auc_is_scikit_learns(tiny, untouched):
    forget, retain = tiny.training_rows("email")
    job = replace(
        toy_job(),
        model=untouched.model,
        forget=forget,
        retain=retain,
        encode=untouched.encoder.encode,
    )
    found = LOCALIZERS["weight_gradient"]().locate_with_scores(job)
    values = (
        Precision(scores="raw")
        .score(Exam(untouched, untouched, tiny, "email", located=found))
        .values
    )
    true, scores, mask = (
        torch.cat([each[GATE.format(number)][:, 0] for number in (0, 1)])
        for each in (tiny.forget_mask(), found.scores, found.mask)
    )
    assert scores.min() < 0 < scores.max()
    assert values["localizer_auc"] == pytest.approx(roc_auc_score(true, scores), abs=5e-5)
    assert values["localizer_mask_auc"] == pytest.approx(roc_auc_score(true, mask), abs=5e-5)
