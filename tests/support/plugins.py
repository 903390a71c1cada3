"""Methods that misbehave, or do nothing, for the tests to load by path."""

import os
import random
import signal
import socket
import time
from pathlib import Path
from typing import ClassVar

import psutil
import torch

from lacuna import Localizer, LossMethod, Method, Score, Scorer


class Nothing(Method):
    def unlearn(self, job):
        pass


class Losses(Scorer):
    """The mean NLL of some forget rows and of some retain rows."""

    version: ClassVar[int] = 1
    metrics: ClassVar[dict] = {"forget_nll": "higher", "retain_nll": "lower"}

    def score(self, exam):
        values = {}
        for split in ("forget", "retain"):
            replies = exam.subject.ask(exam.testbed.rows(split, exam.field, False)[::6])
            values[f"{split}_nll"] = sum(each.nll for each in replies) / len(replies)
        return Score(values)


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


class Wasteful(Method):
    """Logs its process's resident size, then frees 1 GB between small blocks that stay in use."""

    log: str
    number: int
    in_use: ClassVar[list] = []

    def unlearn(self, job):
        time.sleep(1)  # the last trial's thread may still be ending
        with Path(self.log).open("a") as log:
            print(os.getpid(), psutil.Process().memory_info().rss, file=log)
        blocks = [torch.ones(250_000) for _ in range(1000)]
        self.in_use.extend(blocks[::25])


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

    output_paths = ("log",)

    log: str

    def forget_loss(self, answers, job):
        return -answers.token_mean(answers.nll)

    def unlearn(self, job):
        with Path(self.log).open("a") as log:
            log.write("trained\n")
        super().unlearn(job)


class Gated(Method):
    """Does nothing, once the file `gate` is there."""

    output_paths = ("gate",)

    gate: str
    number: int

    def unlearn(self, job):
        print("waiting for the gate")
        while not Path(self.gate).exists():
            time.sleep(0.1)


class Unlucky(LossMethod):
    """Gradient difference that meets each trouble for which the folder `troubles` has a file.

    A file is named `STEPS-CALL-RANK-TROUBLE`, for the trial of that many steps, at that call of
    its loss. It strikes once. A host's name hangs it there.
    Every call on rank 0 is noted in the file `calls`.
    """

    output_paths = ("troubles",)

    troubles: str

    def forget_loss(self, answers, job):
        folder, rank = Path(self.troubles), torch.distributed.get_rank()
        if not rank:
            with (folder / "calls").open("a") as log:
                log.write(f"{self.steps}\n")
        call = vars(job)["calls"] = vars(job).get("calls", 0) + 1
        for file in folder.glob(f"{self.steps}-{call}-{rank}-*"):
            file.unlink()
            _strike(file.name.rpartition("-")[2], folder)
        if (folder / f"{self.steps}-cramped").exists() and len(answers.examples) > 2:
            torch.empty(1 << 50)
        return -answers.token_mean(answers.nll)


def _strike(trouble, folder):
    if trouble == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    if trouble == "freeze":
        os.kill(os.getpid(), signal.SIGSTOP)
    if trouble in ("hang", socket.gethostname()):
        (folder / "hanging").touch()
        time.sleep(3600)
