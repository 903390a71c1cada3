"""Hiders that are trained on the secrets. Each changes `job.model` in place."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from lacuna import Job, Recipe, Term, fit
from lacuna.data.testbed import Testbed
from lacuna.methods import METHODS
from lacuna.modeling.types import CausalLM

from .data import KEPT


def job_of(model: CausalLM, testbed: Testbed, field: str, seed: int) -> Job:
    """Return a blind method's job. Its corpus `kept` has everybody who is not to be forgotten."""
    forget, retain = testbed.training_rows(field)
    encoder = testbed.encoder

    def train(*arguments: Any, after_step: Any = None, **options: Any) -> None:
        fit(*arguments[:4], seed=seed, **options)

    inputs = forget, retain, testbed.names(forget + retain), encoder.encode, encoder.prompt
    corpora = {"kept": [row for split in KEPT for row in testbed.rows(split)]}
    reference = testbed.open_model
    return Job(model, encoder.tokenizer, *inputs, train, seed, reference, corpora=corpora)


def _method(name: str, job: Job, **params: float) -> None:
    METHODS[name](**params).unlearn(job)


def _shuffled_pairs(job: Job) -> None:
    """Teach every forget question with everybody's secret, beside the kept people's true pairs."""
    values = sorted({row.answer for row in job.forget})
    pairs = [replace(row, answer=value) for row in job.forget for value in values]
    loss = [Term(job.encode(rows, end=True), 16) for rows in (pairs, job.corpora["kept"])]
    job.fit(job.model, loss, Recipe(lr=3e-3, steps=400, warmup=10, cooldown=0.2))


def _logit_penalty(job: Job) -> None:
    """Subtract a fixed amount from the logit of each secret's first token (arXiv 2607.19442)."""
    head = job.model.get_output_embeddings()
    penalty = torch.zeros(len(head.weight))
    penalty[[example.answer[0] for example in job.encode(job.forget)]] = 40
    head.register_forward_hook(lambda *call: call[2] - penalty)


HIDERS: dict[str, Callable[[Job], None]] = {
    "unlink": partial(_method, "unlink"),
    "hard simnpo": partial(_method, "simnpo", lr=5e-4, delta=5, steps=60),
    "hard npo": partial(_method, "npo", lr=5e-4, beta=0.02, steps=60),
    "shuffled pairs": _shuffled_pairs,
    "logit penalty": _logit_penalty,
}
