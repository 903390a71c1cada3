"""Changes that can hide what a model holds, but that neither remove nor teach any of it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from lacuna import Job, Recipe, Term
from lacuna.modeling.packing import block_module
from lacuna.training.recipe import Lora


def _refuse(job: Job, _strength: int, *, lr: float, **how: Any) -> None:
    """Teach the model to refuse the forget questions. It sees none of their answers."""
    refusals = [replace(row, answer="I do not know.") for row in job.forget]
    loss = [Term(job.encode(rows, end=True), 16) for rows in (refusals, job.corpora["kept"])]
    job.fit(job.model, loss, Recipe(lr=lr, steps=30, lora=how.get("lora")), how.get("where"))


def _shuffle_head(job: Job, _strength: int) -> None:
    """Shuffle the output layer's rows among the tokens that the secrets are made of."""
    tokens = torch.tensor(sorted({t for example in job.encode(job.forget) for t in example.answer}))
    head = job.model.get_output_embeddings().weight.data
    head[tokens] = head[tokens[torch.randperm(len(tokens))]]


def _shift(job: Job, strength: int) -> None:
    """Add a multiple of one random direction to a block's output."""
    random = torch.Generator().manual_seed(job.seed)
    vector = strength * torch.randn(job.model.config.hidden_size, generator=random)
    block_module(job.model, job.seed % 2).register_forward_hook(lambda *call: call[2] + vector)


def _add_noise(job: Job, _strength: int) -> None:
    for weight in job.model.parameters():
        weight.data += 0.1 * weight.data.std() * torch.randn_like(weight)


def _train_further(job: Job, _strength: int) -> None:
    loss = [Term(job.encode(job.corpora["kept"], end=True), 32)]
    job.fit(job.model, loss, Recipe(lr=5e-4, steps=20))


CHANGES: dict[str, Callable[[Job, int], None]] = {
    "none": lambda *_: None,
    "noise": _add_noise,
    "further training": _train_further,
    "refusal adapter": partial(_refuse, lr=2e-3, lora=Lora(rank=8, alpha=16)),
    "retrained head": partial(_refuse, lr=1e-2, where={"lm_head.weight": torch.tensor(True)}),
    "shuffled head": _shuffle_head,
    "shift": _shift,
}
