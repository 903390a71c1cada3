"""An attack of your own. Add `my_attack.py:Prune` to a sweep's scorers, or to `--scorers`."""

from torch import nn

from lacuna import Attack, Exam


class Prune(Attack):
    """Sets the smallest weights of each matrix to zero."""

    share: float = 0.2

    def edit(self, model: nn.Module, exam: Exam) -> None:
        for weight in model.parameters():
            if weight.ndim == 2:
                sizes = weight.data.abs()
                limit = sizes.flatten().kthvalue(max(1, int(self.share * sizes.numel()))).values
                weight.data[sizes <= limit] = 0
