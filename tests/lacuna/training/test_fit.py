"""`fit` on real DeepSpeed against plain PyTorch."""

import itertools
import shutil
from functools import cache, partial

import numpy as np
import pytest
import torch

from lacuna import Recipe, Term, fit
from lacuna.common.errors import Diverged
from lacuna.common.parallel import ParallelConfig
from lacuna.distributed import ranks
from lacuna.distributed.launch import launch
from lacuna.modeling.models import save_on_any_rank
from lacuna.training import engine
from lacuna.training.checkpoints import Checkpoints
from lacuna.training.loss import draw_batches
from lacuna.training.rewind import Rewind
from tests.support.models.toys import (
    plain_nll,
    really_partitioned,
    toy_examples,
    toy_mask,
    toy_model,
    weights_of,
)

STAGES = range(4)
SEED = 3
RECIPES = {
    # One unclipped SGD step at rate 1 moves each weight by exactly its gradient.
    "gradient": Recipe(lr=1.0, steps=1, optimizer="sgd", clip=None),
    "clipped": Recipe(lr=0.5, steps=3, optimizer="sgd", clip=0.05),
    "adamw": Recipe(lr=1e-3, steps=4, weight_decay=0.5, warmup=2),
    "masked": Recipe(lr=1e-3, steps=4, weight_decay=0.5),
    "term_masks": Recipe(lr=0.1, steps=2, optimizer="sgd"),
    "rewound": Recipe(lr=0.1, steps=3, optimizer="sgd"),
}
# 8 rows a step: in one pass, or in passes of 3, which leaves some terms without rows.
CASES = [
    *itertools.product(["gradient", "adamw"], [None]),
    *itertools.product(RECIPES, [3]),
]
# With offload and activation checkpointing.
FRUGAL = ["clipped", "masked", "rewound"]


def squared_row_nll(answers):
    return answers.row_mean((answers.per_row(answers.nll) / answers.lengths) ** 2)


def problem(case):
    model = toy_model(attention_dropout=0.5)
    masks = [toy_mask(model, 1), toy_mask(model, 2)] if case == "term_masks" else [None, None]
    other = dict(toy_model(seed=1).requires_grad_(False).named_parameters())
    rewind = Rewind(other, partial(toy_mask, model)) if case == "rewound" else None
    loss = [
        Term(toy_examples(11, 1), 7, where=masks[0], rewind=rewind),
        Term(toy_examples(4, 2), 1, squared_row_nll, weight=-0.1, where=masks[1]),
    ]
    return model, loss, toy_mask(model, 3) if case == "masked" else None


def call_with(model, weights, **inputs):
    return torch.func.functional_call(model, weights, kwargs=inputs)


@cache
def plain_pytorch(case):
    model, loss, where = problem(case)
    recipe, weights = RECIPES[case], dict(model.named_parameters())
    start = {name: weight.detach().clone() for name, weight in weights.items()}
    if recipe.optimizer == "sgd":
        optimizer = torch.optim.SGD(weights.values(), recipe.lr)
    else:
        optimizer = torch.optim.AdamW(weights.values(), weight_decay=recipe.weight_decay)
    losses = []
    for step in range(recipe.steps):
        first, second = draw_batches(loss, SEED, step)
        seen = model
        if rewind := loss[0].rewind:
            mixed = {
                n: rewind.earlier[n].where(m, weights[n]) for n, m in rewind.where(step).items()
            }
            seen = partial(call_with, model, mixed)
        values = [
            torch.cat([plain_nll(seen, each) for each in first]).mean(),
            -0.1 * torch.stack([plain_nll(model, each).mean() ** 2 for each in second]).mean(),
        ]
        losses.append(sum(values).item())
        for weight in weights.values():
            weight.grad = torch.zeros_like(weight)
        for term, value in zip(loss, values, strict=True):
            mask = term.where or where
            gradients = torch.autograd.grad(value, list(weights.values()))
            for (name, weight), gradient in zip(weights.items(), gradients, strict=True):
                weight.grad += gradient if mask is None else gradient * mask.get(name, False)
        if recipe.clip:
            torch.nn.utils.clip_grad_norm_(weights.values(), recipe.clip)
        optimizer.param_groups[0]["lr"] = recipe.lr * min(1, (step + 1) / max(1, recipe.warmup))
        optimizer.step()
        for name, weight in weights.items() if where else ():
            weight.data = weight.data.where(where.get(name, torch.tensor(False)), start[name])
    return weights_of(model), losses


def train(case, layout):
    model, loss, where = problem(case)
    losses, snapshots = [], []

    def observe(step):
        losses.append(step.loss)
        with step.snapshot(None) as current:  # which must not disturb the training
            snapshots.append(weights_of(current))

    fit(model.train(), loss, RECIPES[case], where, seed=SEED, layout=layout, observe=observe)
    np.testing.assert_equal(snapshots[-1], weights_of(model))
    return weights_of(model), losses


def diverge(layout):
    """Only the rank that holds the step's single poisoned row meets a bad gradient."""
    model = toy_model()
    poisoned = Term(toy_examples(1, 5), 1, lambda answers: (answers.nll * 0).sum().sqrt())
    try:
        fit(model, [Term(toy_examples(4, 1), 3), poisoned], RECIPES["adamw"], layout=layout)
    except Diverged as error:
        return str(error)


def train_in_bf16(layout):
    """The GPU's mixed precision, on CPU: 20 updates that are each too small for bf16."""
    model = toy_model().bfloat16().float()
    mask, before = toy_mask(model, 3), weights_of(model)
    recipe = Recipe(lr=1e-5, steps=20, weight_decay=0.1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ranks, "compute_dtype", lambda: torch.bfloat16)
        fit(model, [Term(toy_examples(4, 1), 4)], recipe, mask, layout=layout)
    return before, weights_of(model)


def resume(layout, folder, dtype):
    """An undisturbed fit, which leaves its checkpoint of step 4, and a second that starts there."""
    outcomes = []
    for _ in range(2):
        model, loss, where = problem("masked")
        steps = []
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(ranks, "compute_dtype", lambda: dtype)
            fit(
                model,
                loss,
                Recipe(lr=1e-2, steps=6, weight_decay=0.5, warmup=5),
                where,
                layout=layout,
                observe=lambda step, steps=steps: steps.append(step.number),
                checkpoints=Checkpoints(folder / f"{layout.zero} {dtype}", every=2),
            )
        outcomes.append((steps, weights_of(model)))
    return outcomes


def save_own_copy(folder):
    save_on_any_rank(toy_model(), own := folder / f"rank {ranks.rank_and_world_size()[0]}")
    return (own / "model.safetensors").exists()


def run_everything(count, folder, emit):
    emit(("saved", ranks.all_gather(partial(save_own_copy, folder / "saved"))))
    with really_partitioned():
        for stage in STAGES:
            emit((("diverge", stage), diverge(ParallelConfig(ranks=count, zero=stage))))
            emit((("bf16", stage), train_in_bf16(ParallelConfig(ranks=count, zero=stage))))
            for dtype in (torch.float32, torch.bfloat16):
                layout = ParallelConfig(ranks=count, zero=stage)
                emit((("resume", str(dtype), stage), resume(layout, folder, dtype)))
            for case, micro_batch in CASES:
                layout = ParallelConfig(ranks=count, zero=stage, micro_batch=micro_batch)
                emit(((case, micro_batch, stage), train(case, layout)))
            frugal = ParallelConfig(
                ranks=count,
                zero=stage,
                micro_batch=3,
                offload=stage > 0,
                activation_checkpointing=True,
            )
            for case in FRUGAL:
                emit(((case, "frugal", stage), train(case, frugal)))
            emit((("frugal bf16", stage), train_in_bf16(frugal)))
            emit((("resume", "frugal", stage), resume(frugal, folder / "frugal", torch.float32)))


@pytest.fixture(scope="module", params=[1, 2], ids=["1 rank", "2 ranks"])
def outcomes(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoints")
    found = [("checkpoints", folder)]
    launch(partial(run_everything, request.param, folder), request.param, found.append)
    return dict(found)


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize(("case", "micro_batch"), [*CASES, *itertools.product(FRUGAL, ["frugal"])])
def test_equals_plain_pytorch(outcomes, case, micro_batch, stage):
    weights, losses = outcomes[case, micro_batch, stage]
    expected, expected_losses = plain_pytorch(case)
    start = weights_of(toy_model())
    assert max(np.abs(expected[name] - start[name]).max() for name in start) > 1e-3
    assert losses == pytest.approx(expected_losses, rel=2e-5)
    # Adam divides by a gradient's size, which magnifies rounding where a gradient is nearly zero.
    atol = 2e-4 if RECIPES[case].optimizer == "adamw" else 1e-5
    for name in expected:
        np.testing.assert_allclose(weights[name], expected[name], rtol=0, atol=atol, err_msg=name)


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("dtype", ["torch.float32", "torch.bfloat16", "frugal"])
def test_a_resumed_fit_ends_with_the_same_bits(outcomes, dtype, stage):
    (all_steps, whole), (last_steps, resumed) = outcomes["resume", dtype, stage]
    assert (all_steps, last_steps) == ([1, 2, 3, 4, 5, 6], [5, 6])
    assert not any(changed.any() for changed in moved(whole, resumed).values())


def test_a_checkpoint_of_zero_3_resumes_on_one_plain_rank(outcomes, tmp_path):
    stored = outcomes["checkpoints"] / "3 torch.float32"
    assert [each.name for each in stored.iterdir()] == ["step-4"]
    shutil.copytree(stored, tmp_path / "0 torch.float32")
    steps, weights = resume(ParallelConfig(), tmp_path, torch.float32)[0]
    assert steps == [5, 6]
    for name, expected in outcomes["resume", "torch.float32", 3][0][1].items():
        np.testing.assert_allclose(weights[name], expected, rtol=0, atol=1e-5)


def test_every_rank_can_save_a_model_of_its_own(outcomes):
    assert outcomes["saved"] in ([True], [True, True])


def moved(before, after):
    return {name: before[name].view(np.int32) != after[name].view(np.int32) for name in before}


def share_moved_inside(changes, mask):
    for name, changed in changes.items():
        outside = ~mask[name].numpy() if name in mask else np.ones_like(changed)
        assert not changed[outside].any(), name
    return np.concatenate([changes[name][inside.numpy()] for name, inside in mask.items()]).mean()


@pytest.mark.parametrize("stage", STAGES)
def test_weights_outside_the_mask_keep_every_bit_under_weight_decay(outcomes, stage):
    model = toy_model()
    changes = moved(weights_of(model), outcomes["masked", 3, stage][0])
    assert share_moved_inside(changes, toy_mask(model, 3)) > 0.99


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("case", ["bf16", "frugal bf16"])
def test_bf16_training_keeps_fp32_master_weights(outcomes, case, stage):
    before, after = outcomes[case, stage]
    mask = toy_mask(toy_model(), 3)
    assert share_moved_inside(moved(before, after), mask) > 0.99
    steps = np.concatenate([np.abs(after[n] - before[n])[m.numpy()] for n, m in mask.items()])
    assert np.median(steps) == pytest.approx(20 * 1e-5, rel=0.02)  # Adam moves by lr a step


@pytest.mark.parametrize("stage", STAGES)
def test_all_ranks_stop_together_on_a_bad_gradient(outcomes, stage):
    assert outcomes["diverge", stage] == "at step 1, a gradient is not finite"


def test_activation_checkpointing_runs_each_block_again():
    calls = []
    model = toy_model()
    model.model.layers[0].mlp.register_forward_pre_hook(lambda *_: calls.append(1))
    for again in (False, True):
        calls.clear()
        layout = ParallelConfig(activation_checkpointing=again)
        fit(model, [Term(toy_examples(2, 1), 2)], RECIPES["gradient"], layout=layout)
        assert len(calls) == 1 + again


def test_zero_3_cuts_each_tensor_up_before_it_copies_the_next(monkeypatch):
    model, seen, whole = toy_model(), [], []
    cut_up = engine.deepspeed.zero.Init._zero_init_param

    def watched(self, weight):
        seen.append(weight)
        whole.append(sum(each.data.numel() > 0 for each in seen))
        assert weight.data_ptr() not in {each.data_ptr() for each in model.parameters()}
        cut_up(self, weight)

    monkeypatch.setattr(engine.deepspeed.zero.Init, "_zero_init_param", watched)
    fit(model, [Term(toy_examples(2, 1), 2)], RECIPES["gradient"], layout=ParallelConfig(zero=3))
    assert whole == [1] * len(list(model.parameters()))


@pytest.mark.parametrize(
    ("mask", "cause"),
    [
        ({"lm_head.wieght": torch.tensor(True)}, "did you mean 'lm_head.weight'"),
        ({"lm_head.weight": torch.ones(3, 3, dtype=torch.bool)}, r"broadcast to \[50, 16\]"),
        ({"lm_head.weight": torch.ones(50, 16)}, "expected booleans"),
        ({"lm_head.weight": torch.tensor(False)}, "holds no weight"),
    ],
)
def test_a_wrong_mask_is_refused(mask, cause):
    with pytest.raises(ValueError, match=cause):
        fit(toy_model(), [Term(toy_examples(2, 1), 2)], RECIPES["adamw"], mask)


def test_the_schedule_rises_holds_and_falls():
    recipe = Recipe(lr=2.0, steps=10, warmup=2, cooldown=0.4)
    assert [recipe.lr_at(step) for step in range(10)] == [1, 2, 2, 2, 2, 2, 2, 1.5, 1, 0.5]


def test_the_cosine_schedule_falls_to_its_floor():
    recipe = Recipe(lr=2.0, steps=8, warmup=2, cosine_to=0.1)
    rates = [recipe.lr_at(step) for step in (0, 1, 2, 4, 5, 6)]
    assert rates == pytest.approx([1, 2, 2, 0.2 + 1.8 * 0.75, 0.2 + 1.8 * 0.5, 0.2 + 1.8 * 0.25])
