"""Changes weights in one go through `job.fit`, so that the change keeps to a localizer's mask."""

from lacuna import Job, Recipe, Term
from lacuna.modeling.masks import Mask
from lacuna.training.step import GradientHook


def forget_nll(job: Job, batch_size: int) -> Term:
    """Return the negative log-likelihood of the forget passages, or else of the forget rows."""
    return Term(job.documents.get("forget") or job.encode(job.forget), batch_size)


def add_to_weights(job: Job, change: GradientHook, where: Mask | None = None) -> None:
    """Add `change(step)` to the weights. The streamed loss is the NLL of a forget row."""
    recipe = Recipe(lr=1, steps=1, optimizer="sgd", clip=None)
    job.fit(job.model, [forget_nll(job, 1)], recipe, where, gradient=lambda step: -change(step))
