"""The `gradient` hook and `TrainingState`, against plain PyTorch."""

from dataclasses import replace

import pytest
import torch
from torch.nn.utils import parameters_to_vector

from lacuna import Recipe, Term, TrainingState, Weights, fit
from lacuna.common.errors import Diverged
from lacuna.common.parallel import ParallelConfig
from lacuna.training.checkpoints import Checkpoints
from lacuna.training.loss import draw_batches, nll
from tests.support.models.toys import (
    plain_nll,
    really_partitioned,
    toy_examples,
    toy_mask,
    toy_model,
)

ROWS = toy_examples(7, 0)
ONE_STEP = Recipe(lr=1, steps=1, optimizer="sgd", clip=None)
LAYOUTS = [
    {},
    {"zero": 1, "micro_batch": 2},
    {"zero": 2, "offload": True},
    {"zero": 3, "micro_batch": 3, "activation_checkpointing": True},
]


def vector(model):
    return parameters_to_vector(model.parameters()).detach()


def plain_gradient(model, rows):
    loss = torch.cat([plain_nll(model, row) for row in rows]).mean()
    names, weights = zip(*model.named_parameters(), strict=True)
    return dict(zip(names, torch.autograd.grad(loss, weights), strict=True))


def in_hook(action, model=None, **options):
    """Return what `action(step)` gives in the first step of a fit on all rows."""
    found = []

    def hook(step):
        found.append(action(step))
        return Weights()

    fit(model or toy_model(), [Term(ROWS, len(ROWS))], ONE_STEP, gradient=hook, **options)
    return found[0]


def test_weights_behave_as_vectors():
    a, b = Weights(x=torch.tensor([3.0]), y=torch.tensor([4.0])), Weights(x=torch.tensor([2.0]))
    assert (a.norm(), a.dot(b)) == (5, 6)
    assert (b - a, 2 * a + b, -a / 2) == (
        {"x": -1, "y": -4},
        {"x": 8, "y": 8},
        {"x": -1.5, "y": -2},
    )
    assert torch.tensor(2.0) * b == {"x": 4}
    assert a.orthogonal_to(b) == {"x": 0, "y": 4}
    assert a.orthogonal_to(0 * b) == a


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_hook_that_adds_the_terms_up_trains_as_the_plain_loop_does(layout):
    loss = [Term(ROWS, 3), Term(toy_examples(5, 1), 2, weight=-0.3)]
    recipe = Recipe(lr=0.1, steps=4, optimizer="sgd", weight_decay=0.1, clip=0.5)
    one, other, losses = toy_model(), toy_model(), ([], [])
    where = toy_mask(one, 0)
    fit(one, loss, recipe, where, observe=lambda step: losses[0].append(step.loss))
    options = {"layout": ParallelConfig(**layout), "gradient": lambda s: s.grad(*s.terms)}
    with really_partitioned():
        fit(other, loss, recipe, where, observe=lambda s: losses[1].append(s.loss), **options)
    torch.testing.assert_close(vector(other), vector(one))
    assert losses[1] == pytest.approx(losses[0], rel=1e-5)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_shift_moves_only_the_mask_and_leaves_no_trace(layout):
    model, moved = toy_model(), toy_model()
    where, before = toy_mask(model, 0), vector(model)
    for name, inside in where.items():
        moved.get_parameter(name).data += 0.03 * inside
    expected = {k: v * where[k] for k, v in plain_gradient(moved, ROWS).items() if k in where}

    def action(step):
        ones = step.weights.map(torch.ones_like)
        with step.shifted(0.01 * ones), step.shifted(0.02 * ones):
            return step.grad(*step.terms)

    with really_partitioned():
        found = in_hook(action, model, where=where, layout=ParallelConfig(**layout))
    torch.testing.assert_close(dict(found), expected)
    assert torch.equal(vector(model), before)


def test_another_pass_adds_to_a_blocks_output():
    model, added = toy_model(), torch.linspace(-1, 1, 16)

    def action(step):
        return step.grad(replace(step.terms[0], value=lambda a: nll(step.predict(a, {0: added}))))

    found = in_hook(action, layout=ParallelConfig(micro_batch=2))
    model.model.layers[0].register_forward_hook(lambda _m, _i, output: output + added)
    torch.testing.assert_close(dict(found), plain_gradient(model, ROWS))


def test_generations_are_the_live_models_own():
    def action(step):
        with step.shifted(Weights.of(toy_model(seed=1), step.weights) - step.weights):
            greedy = step.generate(ROWS, range(10), tokens=6)
        return greedy, *(step.generate(ROWS, (), temperature=1.0) for _ in range(2))

    greedy, first, second = in_hook(action)
    for row, reply in zip(ROWS, greedy, strict=True):
        options = {"max_new_tokens": 6, "eos_token_id": list(range(10)), "do_sample": False}
        ids = toy_model(seed=1).generate(torch.tensor([row.prompt]), **options)
        assert reply.prompt + reply.answer == tuple(ids[0].tolist())
    assert first != second
    assert in_hook(action)[1:] == (first, second)


def test_a_bad_gradient_is_refused():
    loss = [Term(ROWS, 2)]
    with pytest.raises(ValueError, match="nothing is not one of the weights"):
        fit(toy_model(), loss, ONE_STEP, gradient=lambda _: {"nothing": torch.zeros(1)})
    with pytest.raises(Diverged, match="not finite"):
        fit(toy_model(), loss, ONE_STEP, gradient=lambda step: step.weights / 0)


def test_a_hook_resumes_from_a_checkpoint(tmp_path):
    one, other = toy_model(), toy_model()
    for model in (one, other):  # the second fit finds the first one's checkpoint of step 2
        options = {"gradient": lambda s: -s.grad(*s.terms), "checkpoints": Checkpoints(tmp_path, 2)}
        steps = []
        fit(model, [Term(ROWS, 3)], Recipe(lr=0.01, steps=4), observe=steps.append, **options)
    assert [step.number for step in steps] == [3, 4]
    assert torch.equal(vector(one), vector(other))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_stages_that_continue_equal_one_fit(layout):
    whole, staged, state, loss = toy_model(), toy_model(), TrainingState(), [Term(ROWS, 3)]
    with really_partitioned():
        fit(whole, loss, Recipe(lr=0.01, steps=6), layout=ParallelConfig(**layout))
        for steps in (1, 3, 2):
            recipe = Recipe(lr=0.01, steps=steps)
            fit(staged, loss, recipe, layout=ParallelConfig(**layout), state=state)
    assert torch.equal(vector(staged), vector(whole))


def test_an_edit_between_stages_is_kept():
    model, plain, state, loss = toy_model(), toy_model(), TrainingState(), [Term(ROWS, 3)]
    optimizer = torch.optim.AdamW(plain.parameters(), 1e-3, weight_decay=0)
    for step in range(3):
        fit(model, loss, Recipe(lr=1e-3, steps=1, clip=None), state=state)
        for name, gradient in plain_gradient(plain, draw_batches(loss, 0, step)[0]).items():
            plain.get_parameter(name).grad = gradient
        optimizer.step()
        for each in (model, plain):
            each.lm_head.weight.data[:20] *= 0.5
    torch.testing.assert_close(vector(model), vector(plain), atol=2e-5, rtol=0)
    with pytest.raises(ValueError, match="other trained tensors"):
        fit(model, loss, ONE_STEP, state=state)
