"""The methods that are built against relearning, each against plain PyTorch."""

import copy
import math

import pytest
import torch
from torch.nn.functional import cross_entropy, kl_div
from torch.nn.utils import parameters_to_vector

from lacuna import Term
from lacuna.methods import LOCALIZERS, METHODS
from lacuna.methods.repselect import damped, size_within
from lacuna.methods.undo import xavier
from lacuna.training.lora import initial_a
from lacuna.training.loss import draw_batches
from lacuna.training.recipe import Lora
from tests.support.jobs import toy_job
from tests.support.models.toys import plain_nll, toy_model


@pytest.fixture
def job():
    return toy_job()


@pytest.fixture
def plain():
    return toy_model()


def batches(job, step, size=3):
    terms = [Term(job.encode(job.forget), size), Term(job.encode(job.retain, end=True), size)]
    return draw_batches(terms, 0, step)


def mean_nll(model, rows):
    return torch.cat([plain_nll(model, row) for row in rows]).mean()


def log_probs(model, rows):
    parts = (model(torch.tensor([r.inputs])).logits[0, len(r.prompt) - 1 :] for r in rows)
    return torch.cat(list(parts)).log_softmax(-1)


def kl(teacher, student, rows):
    target = log_probs(teacher, rows).detach()
    return kl_div(log_probs(student, rows), target, log_target=True, reduction="batchmean")


def train(model, steps, lr, backward):
    optimizer = torch.optim.AdamW(model.parameters(), 1, weight_decay=0)
    for step in range(steps):
        optimizer.zero_grad()
        optimizer.param_groups[0]["lr"] = lr(step) if callable(lr) else lr
        backward(step)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()


def assert_same_change(job, plain, within=0.01):
    start, found, wanted = (
        parameters_to_vector(model.parameters()) for model in (toy_model(), job.model, plain)
    )
    assert (found - wanted).norm() < within * (wanted - start).norm()


def test_sam(job, plain):
    def backward(step):
        forget, retain = batches(job, step)
        (2 * mean_nll(plain, retain)).backward()
        uphill = copy.deepcopy(plain)
        first = torch.autograd.grad(-mean_nll(uphill, forget), list(uphill.parameters()))
        for weight, part in zip(uphill.parameters(), first, strict=True):
            weight.data += 0.5 * part / parameters_to_vector(first).norm()
        second = torch.autograd.grad(-mean_nll(uphill, forget), list(uphill.parameters()))
        for weight, part in zip(plain.parameters(), second, strict=True):
            weight.grad += part

    METHODS["grad_diff"](steps=3, batch_size=3, lr=1e-3, alpha=2, sam_rho=0.5).unlearn(job)
    train(plain, 3, 1e-3, backward)
    assert_same_change(job, plain)


def test_lat(job, plain):
    def summed_nll(row, added):
        def add(_module, _inputs, states):
            return torch.cat([states[:, : len(added)] + added, states[:, len(added) :]], 1)

        with plain.model.layers[0].register_forward_hook(add):
            return plain_nll(plain, row).sum()

    def backward(step):
        forget, retain = batches(job, step)
        mean_nll(plain, retain).backward()
        for row in forget:
            added = torch.zeros(len(row.prompt), 16, requires_grad=True)
            attack = torch.optim.Adam([added], 0.3, eps=1e-12)
            for _ in range(4):
                [added.grad] = torch.autograd.grad(summed_nll(row, added), added)
                attack.step()
                added.data = added.data.renorm(2, 0, 1.5)
            (-summed_nll(row, added.detach()) / sum(len(r.answer) for r in forget)).backward()

    options = {"lat_epsilon": 1.5, "lat_steps": 4, "lat_lr": 0.3}
    METHODS["grad_diff"](steps=2, batch_size=3, lr=1e-3, alpha=1, **options).unlearn(job)
    train(plain, 2, 1e-3, backward)
    assert_same_change(job, plain)


def test_task_vector(job, plain):
    METHODS["task_vector"](steps=3, batch_size=3, lr=1e-3, scale=4).unlearn(job)
    rate = lambda step: 1e-3 * (1 + math.cos(math.pi * step / 3)) / 2  # noqa: E731
    train(plain, 3, rate, lambda step: mean_nll(plain, batches(job, step)[0]).backward())
    for weight, start in zip(plain.parameters(), toy_model().parameters(), strict=True):
        weight.data = start - 4 * (weight - start)
    assert_same_change(job, plain)


def test_mudman(job, plain):
    def gates(model):
        return [layer.mlp.gate_proj.weight for layer in model.model.layers]

    def gradient(model, loss):
        return torch.stack(torch.autograd.grad(loss, gates(model)))

    mean = 0
    for step in range(5):
        forget, retain = batches(job, step)
        if step % 3 == 0:
            adversary = copy.deepcopy(plain)
        mean = 0.9 * mean + 0.1 * gradient(plain, mean_nll(plain, retain))
        log_p = log_probs(adversary, forget)
        unlearning = gradient(adversary, (log_p.exp() * log_p).sum(-1).mean())
        relearning = gradient(adversary, mean_nll(adversary, forget))
        masked = unlearning * (unlearning.sign() == mean.sign()) / unlearning.norm()
        for number in range(2):
            gates(adversary)[number].data -= 0.2 * relearning[number]
            gates(plain)[number].data -= 0.05 * mean[number] + 0.1 * masked[number]
    options = {"lr": 0.1, "alpha": 0.5, "adversary_lr": 0.2, "fork_every": 3}
    METHODS["mudman"](steps=5, batch_size=3, **options).unlearn(job)
    assert_same_change(job, plain, 1e-4)


def test_undo(job, plain):
    def unlearning(step):
        forget, retain = batches(job, step)
        log_p = log_probs(plain, forget)
        uniform = torch.full_like(log_p, 1 / log_p.shape[1])
        (cross_entropy(log_p, uniform) + 2 * mean_nll(plain, retain)).backward()

    train(plain, 2, 1e-2, unlearning)
    teacher = copy.deepcopy(plain)
    for name, weight in plain.named_parameters():
        noise = xavier(name, weight, 0)
        bound = math.sqrt(6 / sum(weight.shape)) if weight.ndim == 2 else 0
        assert 0.9 * bound <= noise.abs().max() <= bound
        weight.data = 0.98 * weight + 0.02 * 0.5 * noise
    train(plain, 3, 1e-2, lambda n: sum(kl(teacher, plain, b) for b in batches(job, n)).backward())
    options = {"noise": 0.02, "noise_scale": 0.5, "distil_lr": 1e-2, "distil_steps": 3}
    METHODS["undo"](steps=2, batch_size=3, lr=1e-2, alpha=2, **options).unlearn(job)
    assert_same_change(job, plain)


def filtered(forget, retain, count):
    """The authors' filter, on both sides, from a full SVD."""
    u, s, v = torch.linalg.svd(retain.double(), full_matrices=False)
    u, v, cut = u[:, :count], v[:count].T, 1 - (s[count - 1] / s[:count]) ** 2
    left, right = (torch.eye(len(x)) - x * cut @ x.T for x in (u, v))
    return (left @ forget.double() @ right).float()


@pytest.mark.parametrize("shape", [(9, 14), (14, 9)])
def test_repselect_damps_the_main_directions(shape):
    forget, retain = torch.randn((2, *shape), generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(damped(forget, retain, 4), filtered(forget, retain, 4))


def test_repselect_takes_a_retain_gradient_of_too_low_a_rank():
    forget, retain = torch.ones(3, 3), torch.zeros(3, 3)
    assert torch.equal(damped(forget, retain, 2), forget)
    retain[0, 0] = 5
    wanted = torch.tensor([[0.0, 0, 0], [0, 1, 1], [0, 1, 1]])
    torch.testing.assert_close(damped(forget, retain, 2), wanted)


@pytest.mark.parametrize("scale", [1e-7, 1, 3e5])
def test_repselect_finds_its_step_from_any_start(scale):
    assert 0.0095 <= scale * size_within(0.01, lambda size: scale * size**2) ** 2 <= 0.01


@pytest.mark.parametrize("lora_lr", [0, 0.3])
def test_repselect(job, plain, lora_lr):
    names = [name for name, _ in plain.named_parameters() if ".mlp." in name]
    weights, forget = list(map(plain.get_parameter, names)), job.encode(job.forget)
    # One step on adapters whose B starts at zero moves a matrix by -lr G A' A.
    first = torch.autograd.grad(mean_nll(plain, forget), weights)
    for name, weight, gradient in zip(names, weights, first, strict=True):
        a = initial_a(name, weight.shape[1], Lora(rank=8, alpha=8), 0)
        weight.data -= lora_lr * gradient @ a.T @ a
    gradients = torch.autograd.grad(mean_nll(plain, forget), weights)
    kept = torch.autograd.grad(mean_nll(plain, job.encode(job.retain, end=True)), weights)
    wanted = parameters_to_vector(map(filtered, gradients, kept, [3] * len(kept)))
    METHODS["repselect"](components=3, lora_lr=lora_lr, batch_size=4, kl_budget=0.02).unlearn(job)
    start = toy_model()
    found = parameters_to_vector(job.model.get_parameter(n) - start.get_parameter(n) for n in names)
    torch.testing.assert_close(found / found.norm(), wanted / wanted.norm(), atol=1e-4, rtol=0)
    assert 0.019 <= kl(start, job.model, job.encode(job.retain, end=True)) <= 0.02


def test_wagle(job, plain):
    found = LOCALIZERS["wagle"](share=0.25, mu=0.1).locate(job)
    weights = list(map(plain.get_parameter, found))
    w, forget, retain = (
        parameters_to_vector(tensors)
        for tensors in (
            weights,
            torch.autograd.grad(mean_nll(plain, job.encode(job.forget)), weights),
            torch.autograd.grad(mean_nll(plain, job.encode(job.retain)), weights),
        )
    )
    scores = ((w - retain / 0.1) * forget).abs()
    assert torch.equal(parameters_to_vector(found.values()), scores > scores.quantile(0.75))
