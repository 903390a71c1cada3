"""Four methods that need more than a loss. docs/reference/plugins.md explains each."""

from dataclasses import replace

import torch
from torch import Tensor

from lacuna import Answers, Job, LossMethod, Term, TrainingState, TrainingStep, Weights


class Ascent(LossMethod):
    def forget_loss(self, answers: Answers, job: Job) -> Tensor:
        return -answers.token_mean(answers.nll.clamp(max=4))


class Projected(Ascent):
    """Removes from the forget gradient whatever would undo retaining."""

    def gradient(self, step: TrainingStep, job: Job) -> Weights:
        forget, retain = map(step.grad, step.terms)
        if forget.dot(retain) < 0:
            forget = forget.orthogonal_to(retain)
        return forget + retain


class Steered(Ascent):
    """Also forgets with a random vector added to the first block's output."""

    size: float = 0.1

    def gradient(self, step: TrainingStep, job: Job) -> Weights:
        forget, generator = step.terms[0], torch.Generator().manual_seed(step.number)
        vector = self.size * torch.randn(job.model.config.hidden_size, generator=generator)

        def steered(answers: Answers) -> Tensor:
            return forget.value(step.predict(answers, added={0: vector}))

        return step.grad(*step.terms, replace(forget, value=steered))


class OwnReplies(Ascent):
    """Forgets whatever the model replies by now, in place of the true answer."""

    def gradient(self, step: TrainingStep, job: Job) -> Weights:
        forget, *others = step.terms
        replies = step.generate(forget.examples, job.ends, temperature=1.0)
        return step.grad(replace(forget, examples=replies), *others)


class Rounds(Ascent):
    """Forgets and repairs by turns."""

    rounds: int = 3

    def unlearn(self, job: Job) -> None:
        forgetting, repairing = TrainingState(), TrainingState()
        repair = [Term(job.encode(job.retain, end=True), self.batch_size)]
        for _ in range(self.rounds):
            job.fit(job.model, self.loss(job), self.recipe(job), state=forgetting)
            job.fit(job.model, repair, self.recipe(job), state=repairing)
