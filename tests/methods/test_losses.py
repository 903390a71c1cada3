"""Each loss against a hand-worked value, or against plain PyTorch where it needs a model."""

import copy
import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model

from lacuna import Recipe, Term, fit
from lacuna.api.conventions import select_retain_rows
from lacuna.common.errors import InputError, WorkError
from lacuna.methods import METHODS, preference
from lacuna.methods.memflex import MemFlex, corrupted
from lacuna.modeling.answers import Answers, predict
from lacuna.modeling.encoding import Example, Row
from lacuna.modeling.masks import block_matrices
from lacuna.training.lora import initial_a
from lacuna.training.loss import kl, split_batches
from lacuna.training.recipe import Lora
from tests.support.jobs import toy_job
from tests.support.models.toys import plain_nll, toy_examples, toy_mask, toy_model

LN2, LN3 = math.log(2), math.log(3)
# Two rows. Their answer tokens have the probabilities (1/2) and (1/4, 1/8).
EXAMPLES = [Example((1,), (0,)), Example((2,), (1, 0))]
LOGITS = torch.tensor([[1 / 2, 1 / 2], [3 / 4, 1 / 4], [1 / 8, 7 / 8]]).log()
MEAN_NLL = (1 + 2 + 3) * LN2 / 3
# With beta 2 and delta ln 2, the rows' margins are 0 and 3 ln 2: sigmoids of 1/2 and 8/9.
SIMNPO = -(math.log(1 / 2) + math.log(8 / 9)) / 2
# The untouched model gives every token 1/2, so the rows' summed NLL has risen by 0 and 3 ln 2.
NPO = -2 * (math.log(1 / 2) + math.log(8 / 9)) / 2
OTHER_NLL = -(math.log(1 / 2) + math.log(3 / 4) + math.log(7 / 8)) / 3
KL = (0 + math.log(4 / 3) / 2 + math.log(16 / 7) / 2) / 3
ALONE = {"alpha": 0}
BY_HAND = [
    ("grad_ascent", {}, -MEAN_NLL),
    ("grad_diff", {"gamma": 2, "alpha": 5}, -2 * MEAN_NLL + 5 * MEAN_NLL),
    ("grad_diff", {"alpha": 5, "retain_loss": "kl"}, -MEAN_NLL + 5 * KL),
    ("oracle_grad", {"gamma": 5, "alpha": 1}, -5 * MEAN_NLL + MEAN_NLL),
    ("simnpo", {"beta": 2, "delta": LN2, "gamma": 3, "alpha": 1}, 3 * SIMNPO + MEAN_NLL),
    ("npo", {"beta": 1, "alpha": 2}, NPO + 2 * MEAN_NLL),
    ("wga", {"beta": 2, **ALONE}, -(1 / 4 + 2 / 16 + 3 / 64) * LN2 / 3),
    ("satimp", {"beta1": 1, "beta2": 2, **ALONE}, -(1 / 8 + 2 * 9 / 64 + 3 * 49 / 512) * LN2 / 3),
    # Lowering one of two equal logits by ln 3 leaves it 1/4.
    ("undial", {"beta": LN3, **ALONE}, MEAN_NLL / 4 + 3 * OTHER_NLL / 4),
    ("ceu", {}, OTHER_NLL),
    ("ceu", {"skip": 1}, -math.log(7 / 8)),
    ("pdu", {"alpha": 2}, (0 + (LN3 / 2) ** 2 + (math.log(7) / 2) ** 2) / 3 + 2 * MEAN_NLL),
    ("memflex", {"gamma": 0.6, "alpha": 2}, (2 - 0.6) * (LN2 + 2.5 * LN2) / 2 / 2),
]


def evenly(examples):
    return Answers(examples, torch.zeros(sum(len(e.answer) for e in examples), 2), examples)


@pytest.fixture
def by_hand(monkeypatch):
    """A job whose untouched model finds both of two tokens equally likely."""
    monkeypatch.setattr(preference, "predict", lambda _, examples: evenly(examples))
    monkeypatch.setattr(Answers, "under", lambda self, _: evenly(self.examples))
    return SimpleNamespace(
        model=toy_model(), forget=[], retain=[], documents={}, encode=lambda _, end=False: EXAMPLES
    )


@pytest.mark.parametrize("shift", [0, 50])
@pytest.mark.parametrize(("name", "params", "expected"), BY_HAND)
def test_loss_by_hand(by_hand, name, params, expected, shift):
    logits = LOGITS + shift
    for cuts in ([(slice(2), slice(3))], [(slice(1), slice(1)), (slice(1, 2), slice(1, 3))]):
        total = sum(
            term.weight * term.value(Answers(term.examples[rows], logits[tokens], term.examples))
            for term in METHODS[name](**params).loss(by_hand)
            for rows, tokens in cuts
        )
        assert total.item() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("name", ["idk_dpo", "alt_po"])
def test_dpo_by_hand(by_hand, monkeypatch, name):
    """The true answer has gone from 1/4 to 1/32, and the other from 1/2 to 1/4: a margin of 4."""
    monkeypatch.setattr(METHODS[name], "alternatives", lambda *_: [(1, Example((2,), (1,)))])
    term = METHODS[name](beta=1).forgetting(by_hand)
    others = [term.examples[0].rival]
    answers = Answers(
        term.examples, LOGITS[1:], term.examples, Answers(others, LOGITS[1:2], others)
    )
    assert term.value(answers).item() == pytest.approx(-2 * math.log(4 / 5))


@pytest.mark.parametrize(
    ("name", "params", "weights"),
    [
        ("wga", {"beta": 1}, [1 / 2, 1 / 4, 1 / 8]),
        ("satimp", {"beta1": 0, "beta2": 1}, [1 / 2, 3 / 4, 7 / 8]),
    ],
)
def test_a_tokens_weight_gets_no_gradient(name, params, weights):
    answers = Answers(EXAMPLES, LOGITS.clone().requires_grad_(), EXAMPLES)
    (gradient,) = torch.autograd.grad(
        METHODS[name](**params).forget_loss(answers, None), answers.nll
    )
    assert gradient.tolist() == pytest.approx([-each / 3 for each in weights])


def test_kl_from_the_same_model_has_no_gradient_for_adam_to_magnify():
    model, rows = toy_model(), toy_examples(4, 0)
    kl(toy_model(), predict(model, rows, padded=True)).backward()
    assert not any(weight.grad.any() for weight in model.parameters())


def test_rmu_by_hand():
    """With one dimension the direction is 1, so the errors are 0, 1 and 3 for any row lengths."""
    answers = Answers(EXAMPLES, LOGITS, EXAMPLES, states=torch.tensor([[2.0], [1.0], [5.0]]))
    loss = METHODS["rmu"](c=2).forget_loss(answers, SimpleNamespace(seed=0))
    assert loss.item() == pytest.approx((0 + 1 + 9) / 3)


def whole_loss(model, loss, micro_batch):
    passes = split_batches(loss, [list(term.examples) for term in loss], 0, 1, micro_batch)
    return sum(each.value(model) for each in passes).item()


@pytest.mark.parametrize("micro_batch", [None, 3])
def test_a_rival_runs_beside_its_own_row(monkeypatch, micro_batch):
    job, edited = toy_job(), toy_model(seed=1)
    true, others = job.encode(job.forget), job.encode(job.retain)[:4]
    monkeypatch.setattr(METHODS["idk_dpo"], "alternatives", lambda *_: list(enumerate(others)))
    method = METHODS["idk_dpo"](beta=0.3, alpha=1)

    def rise(row):
        return plain_nll(edited, row).sum() - plain_nll(job.model, row).sum()

    margins = torch.stack([rise(a) - rise(b) for a, b in zip(true, others, strict=True)])
    retain = torch.cat([plain_nll(edited, row) for row in job.encode(job.retain, end=True)])
    expected = -2 / 0.3 * (0.3 * margins).sigmoid().log().mean() + retain.mean()
    assert whole_loss(edited, method.loss(job), micro_batch) == pytest.approx(
        expected.item(), rel=1e-5
    )


@pytest.mark.parametrize("micro_batch", [None, 3])
@pytest.mark.parametrize("family", ["olmo2", "gpt_neox"])
def test_rmu_against_plain_hidden_states(family, micro_batch):
    job, edited = toy_job(family), toy_model(family, seed=1)

    def states(model, rows):
        return torch.cat(
            [
                model(torch.tensor([e.prompt + e.answer]), output_hidden_states=True).hidden_states[
                    1
                ][0, len(e.prompt) - 1 : -1]
                for e in rows
            ]
        )

    direction = torch.rand(16, generator=torch.Generator().manual_seed(0))
    forget, retain = job.encode(job.forget), job.encode(job.retain, end=True)
    expected = (states(edited, forget) - 3 * direction / direction.norm()).square().mean()
    expected += 5 * (states(edited, retain) - states(job.model, retain)).square().mean()
    method = METHODS["rmu"](block=0, c=3, alpha=5, mlps=2)
    assert whole_loss(edited, method.loss(job), micro_batch) == pytest.approx(
        expected.item(), rel=1e-5
    )
    (trained,) = method.where(job)
    assert trained.endswith(("0.mlp.down_proj.weight", "0.mlp.dense_4h_to_h.weight"))


def test_pdu_moves_its_dual_variable_once_a_step_and_never_below_zero():
    seen = []

    def train(_model, loss, recipe, _where, after_step):
        for step, sharpness in enumerate([1, 1, 0, 0, 0, 0], 1):
            logits = LOGITS * sharpness  # a mean NLL of 2 ln 2, and then of ln 2
            halves = [(EXAMPLES[:1], logits[:1]), (EXAMPLES[1:], logits[1:])]
            seen.append(sum(loss[1].value(Answers(*half, EXAMPLES)) for half in halves).item())
            after_step(step)

    job = replace(toy_job(), fit=train)
    METHODS["pdu"](alpha=1, epsilon=1.5 * LN2, eta=2 / LN2, steps=6, frozen=0.2).unlearn(job)
    assert seen == pytest.approx([LN2 / 2 * each for each in (1, 1, -2, -1, 0, 0)], abs=1e-5)


def with_peft(model, lora, names, seed=0):
    """peft's adapters, started as ours are."""
    targets = [name.removesuffix(".weight") for name in names]
    transposed = model.config.model_type == "gpt2"
    config = LoraConfig(
        r=lora.rank, lora_alpha=lora.alpha, target_modules=targets, fan_in_fan_out=transposed
    )
    wrapped = get_peft_model(copy.deepcopy(model), config).eval()
    layers = {
        name: wrapped.base_model.model.get_submodule(path)
        for name, path in zip(names, targets, strict=True)
    }
    for name, layer in layers.items():
        layer.lora_A["default"].weight.data = initial_a(name, layer.in_features, lora, seed)
    return wrapped, {name: layer.lora_B["default"].weight for name, layer in layers.items()}


@pytest.mark.parametrize("family", ["olmo2", "gpt2"])
def test_lora_equals_pefts_when_merged(family):
    """The rate is low enough that the loss falls at every step. Overshooting magnifies rounding."""
    job, lora, rate = toy_job(family), Lora(rank=2, alpha=6), 0.01
    rows, start = job.encode(job.forget), copy.deepcopy(job.model.state_dict())
    wrapped, _ = with_peft(job.model, lora, list(block_matrices(job.model)))
    optimizer = torch.optim.SGD([w for w in wrapped.parameters() if w.requires_grad], rate)
    losses = []
    for _ in range(3):
        optimizer.zero_grad()
        losses.append(torch.cat([plain_nll(wrapped, row) for row in rows]).mean())
        losses[-1].backward()
        optimizer.step()
    assert losses[0] > losses[1] > losses[2]
    recipe = Recipe(lr=rate, steps=3, optimizer="sgd", clip=None, lora=lora)
    fit(job.model, [Term(rows, 4)], recipe)
    expected = wrapped.merge_and_unload().state_dict()
    assert max((expected[name] - start[name]).abs().max() for name in start) > 5e-3
    torch.testing.assert_close(job.model.state_dict(), expected, atol=1e-6, rtol=0)


@pytest.mark.parametrize("family", ["olmo2", "gpt2"])
def test_lora_within_a_mask_trains_the_model_that_it_merges(family):
    job, start = toy_job(family), toy_model(family)
    mask, rows, losses = toy_mask(start, 1), job.encode(job.forget), []

    def observe(step):
        with step.snapshot(None) as merged:
            after = torch.cat([plain_nll(merged, row) for row in rows]).mean().item()
        losses.append((step.loss, after))

    recipe = Recipe(lr=0.01, steps=3, weight_decay=0.1, lora=Lora(rank=2, alpha=8))
    fit(job.model, [Term(rows, 4)], recipe, mask, observe=observe)
    assert [after for _, after in losses[:-1]] == pytest.approx(
        [before for before, _ in losses[1:]], abs=1e-5
    )
    for name, weight in start.named_parameters():
        inside = (
            mask[name] if name in mask and weight.ndim == 2 else torch.zeros_like(weight).bool()
        )
        assert torch.equal(job.model.get_parameter(name) != weight, inside)


def test_memflex_trains_the_tensors_that_pefts_gradients_choose():
    job, lora = toy_job(), Lora(rank=8, alpha=32)
    wrapped, factors = with_peft(job.model, lora, list(block_matrices(job.model)))
    draw, both = np.random.default_rng(0), []
    for rows in (job.forget, job.retain):
        clean = job.encode(rows, end=True)
        noisy = list(corrupted(clean, 50, draw))
        changed = [np.not_equal(a.answer, b.answer) for a, b in zip(clean, noisy, strict=True)]
        assert all(each.sum() <= len(each) // 2 for each in changed) and any(map(any, changed))
        loss = torch.cat([plain_nll(wrapped, each) for each in noisy]).mean() / len(rows)
        both.append(
            dict(zip(factors, torch.autograd.grad(loss, list(factors.values())), strict=True))
        )
    cosines = {
        n: torch.cosine_similarity(both[0][n].flatten(), both[1][n].flatten(), 0) for n in factors
    }
    sizes = {name: gradient.abs().mean() for name, gradient in both[0].items()}
    cosine, tau = (float(np.median(list(each.values()))) for each in (cosines, sizes))
    expected = {name for name in factors if cosines[name] < cosine and sizes[name] > tau}

    MemFlex(cosine=cosine, tau=tau, steps=2).unlearn(job)
    changes = {
        n: job.model.get_parameter(n).detach() - w for n, w in toy_model().named_parameters()
    }
    assert {name for name, change in changes.items() if change.any()} == expected != set()
    for name in expected:  # only B moves, so the change stays within the rows of the first A
        a = initial_a(name, changes[name].shape[1], lora, 0)
        torch.testing.assert_close(changes[name] @ a.pinverse() @ a, changes[name])
    with pytest.raises(WorkError, match="chose no tensor; lower tau below"):
        MemFlex(tau=1e6).unlearn(job)


def test_alt_po_makes_up_answers_that_are_not_the_secret(tiny, untouched):
    rows, encoder = tiny.rows("forget", "email")[:3], untouched.encoder
    job = replace(
        toy_job(),
        model=untouched.model,
        tokenizer=encoder.tokenizer,
        forget=rows,
        encode=encoder.encode,
    )
    made = METHODS["alt_po"](answers=4).alternatives(job)
    assert [number for number, _ in made] == [0] * 4 + [1] * 4 + [2] * 4
    texts = [encoder.decode(each.answer) for _, each in made]
    assert len(set(texts)) > 3 and not any(rows[0].answer in text for text in texts)


def test_retain_rows_are_of_the_papers_other_field_of_the_same_or_of_all():
    def fields(forgotten, which, offered=("email", "phone", "birth_city")):
        rows = [Row("", field, "", "") for field in (forgotten, *offered)]
        return [
            r.field
            for r in select_retain_rows(SimpleNamespace(forget=rows[:1], retain=rows[1:]), which)
        ]

    assert fields("phone", "cross_field") == ["birth_city"]
    assert fields("birth_city", "cross_field") == ["email"]
    assert fields("phone", "cross_field", ("phone", "pet", "car")) == ["pet", "car"]
    assert fields("phone", "same_field") == ["phone"]
    assert fields("phone", "all") == ["email", "phone", "birth_city"]


def test_a_preset_gives_way_to_parameters_and_epochs_become_steps():
    simnpo, job = METHODS["simnpo"], SimpleNamespace(forget=range(100), documents={})
    paper = simnpo(preset="paper", beta=3)
    assert (paper.lr, paper.gamma, paper.beta) == (1e-5, 0.125, 3)
    assert (paper.recipe(job).steps, paper.recipe(job).warmup) == (32, 4)
    assert simnpo(**paper.model_dump()) == paper
    assert simnpo(preset="paper", steps=7).recipe(job).steps == 7
    assert simnpo(preset="lacuna_1b", epochs=8).recipe(job).steps == 25
    with pytest.raises(InputError, match="give either steps or epochs"):
        simnpo.parse({"steps": 1, "epochs": 1}, "file")
    with pytest.raises(InputError, match="did you mean 'paper'"):
        simnpo.parse({"preset": "papr"}, "file")
