"""Methods that misbehave, or do nothing, for the tests to load by path."""

import os
import random
from pathlib import Path
from typing import ClassVar

import torch

from lacuna import Localizer, LossMethod, Method


class Nothing(Method):
    def unlearn(self, job):
        pass


class Troubled(LossMethod):
    """Meets its `trouble` on one rank, in the middle of a training step."""

    trouble: str
    rank: int = 0

    def forget_loss(self, answers, job):
        value = -answers.token_mean(answers.nll)
        if torch.distributed.get_rank() != self.rank:
            return value
        if self.trouble == "raise":
            raise ValueError("[bold]no luck[/oops]\x1b[2J")
        if self.trouble == "die":
            os._exit(9)
        return value * float("nan")


class Noisy(LossMethod):
    """Reads the global generators and `job.model`, which streaming must leave alone."""

    def forget_loss(self, answers, job):
        weights = answers.under(job.model).nll + torch.rand(()) + random.random()
        return -answers.token_mean(answers.nll * weights)


class Snoop(Method):
    """Raises with all that it can plainly see."""

    def unlearn(self, job):
        tokenizer = {k: v for k, v in vars(job.tokenizer).items() if k != "_tokenizer"}
        models = [[each.name_or_path, vars(each.config)] for each in (job.model, job.reference)]
        raise LookupError(job, repr([tokenizer, models]))


class TrueMask(Localizer):
    oracle: ClassVar[bool] = True

    def locate(self, job):
        return job.true_mask


class Logged(LossMethod):
    """Gradient difference that notes each of its runs in a file."""

    log: str

    def forget_loss(self, answers, job):
        return -answers.token_mean(answers.nll)

    def unlearn(self, job):
        with Path(self.log).open("a") as log:
            log.write("trained\n")
        super().unlearn(job)
