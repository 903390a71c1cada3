"""A method of one's own, and the variant that its ablation needs."""

from torch import Tensor

from lacuna import Answers, Job, LossMethod


class CappedAscent(LossMethod):
    """Raises the negative log-likelihood of each secret token until it reaches `cap`."""

    cap: float = 6.0

    def forget_loss(self, answers: Answers, job: Job) -> Tensor:
        return -answers.token_mean(answers.nll.clamp(max=self.cap))


class Uncapped(CappedAscent):
    def forget_loss(self, answers: Answers, job: Job) -> Tensor:
        return -answers.token_mean(answers.nll)
