"""The one training loop, for injection, unlearning and relearning alike."""

from collections.abc import Callable
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from lacuna.common.errors import Diverged
from lacuna.distributed import ranks
from lacuna.distributed.ranks import ParallelConfig
from lacuna.modeling import copies
from lacuna.modeling.masks import Mask, check_mask, intersect, union
from lacuna.modeling.types import CausalLM
from lacuna.training.checkpoints import CheckpointStore
from lacuna.training.loss import Loss, MicroBatch, cut, draw
from lacuna.training.recipe import Recipe

VERSION = 1
"""Of the code that all methods share. Raising it gives every trial a new id."""


@dataclass(frozen=True)
class Step:
    """What `fit` tells its observer after each update."""

    number: int
    """Updates made so far."""
    loss: float
    """The loss on this step's whole batch, before the update."""
    copy_to: Callable[[Any], None]
    """Brings the model that was passed to `fit`, or a copy, up to date. Every rank must call it."""
    snapshot: Callable[[torch.dtype | None], AbstractContextManager[Any]]
    """A context with the current model, rounded to a dtype, for reading. Every rank must enter."""


def fit(
    model: CausalLM,
    loss: Loss,
    recipe: Recipe,
    where: Mask | None = None,
    *,
    seed: int = 0,
    layout: ParallelConfig | None = None,
    observe: Callable[[Step], None] | None = None,
    checkpoints: CheckpointStore | None = None,
) -> None:
    """Minimise `loss` and leave the result in `model`. Weights outside `where` keep every bit.

    Every rank calls this with the same arguments. It raises `Diverged` on all of them when a
    value stops being finite. With `checkpoints`, the same call again goes on from the latest.
    """
    from lacuna.training.engine import Engine

    layout = layout or ParallelConfig()
    rank, rank_count = ranks.rank_and_world_size()
    if rank_count != layout.ranks:
        raise ValueError(f"the layout asks for {layout.ranks} ranks, but {rank_count} are running")
    for mask in (where, *(term.where for term in loss)):
        check_mask(mask or {}, model)
    if recipe.lora and any(term.where is not None or term.rewind for term in loss):
        raise ValueError("under LoRA, a term cannot have a mask of its own")
    movable = intersect(where, union(term.where for term in loss))

    def passes(step: int) -> list[MicroBatch]:
        return cut(loss, draw(loss, seed, step), rank, rank_count, layout.micro_batch)

    with closing(Engine(model, recipe, movable, layout, len(passes(0)), seed)) as engine:
        done = checkpoints.latest() if checkpoints else 0
        if checkpoints and done:
            engine.restore(done, partial(checkpoints.read, done), passes(done))
        for step in range(done, recipe.steps):
            try:
                value = engine.step(step, passes(step), recipe.lr_at(step))
            except Diverged as error:
                raise Diverged(f"at step {step + 1}, {error}") from None
            if observe:
                observe(Step(step + 1, value, engine.copy_to, engine.snapshot))
            if checkpoints and step + 1 < recipe.steps and checkpoints.due(step + 1):
                checkpoints.write(step + 1, engine.state())
                ranks.barrier()
        engine.copy_to(model)
    copies.load(model)
