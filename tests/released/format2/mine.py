"""A method in one file. Name it as `my_method.py:CappedAscent`, in a sweep or in `--method`."""

from torch import Tensor

from lacuna import Answers, Job, LossMethod


class CappedAscent(LossMethod):
    """Gradient difference that leaves a token alone once its NLL has reached `cap`."""

    cap: float = 2.0

    def forget_loss(self, answers: Answers, job: Job) -> Tensor:
        return -answers.token_mean(answers.nll.clamp(max=self.cap))
