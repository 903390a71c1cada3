"""The one training loop, for injection, unlearning and relearning alike."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, replace
from functools import partial

import torch
import torch.distributed as dist

from lacuna.common.errors import Diverged
from lacuna.common.parallel import ParallelConfig
from lacuna.distributed import ranks
from lacuna.modeling import copies
from lacuna.modeling.masks import Mask, check_mask, intersect, union
from lacuna.modeling.types import CausalLM
from lacuna.training.checkpoints import CheckpointStore
from lacuna.training.loss import Loss, MicroBatch, draw_batches, split_batches
from lacuna.training.passes import room_for_a_pass, rows_per_pass
from lacuna.training.recipe import Recipe
from lacuna.training.stages import TrainingState
from lacuna.training.step import GradientHook, TrainingStep, sum_of_terms
from lacuna.training.weights import Projection, Weights

VERSION = 1
"""The version of the code that all methods share. Raising it gives every trial a new id."""
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Step:
    """What `fit` tells its observer after each update."""

    number: int
    """The number of updates made so far."""
    loss: float
    """The loss on this step's whole batch, before the update."""
    snapshot: Callable[[torch.dtype | None], AbstractContextManager[CausalLM]]
    """Opens a read-only model with the current weights in a dtype. Every rank must enter it."""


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
    gradient: GradientHook | None = None,
    state: TrainingState | None = None,
    until: Callable[[Step], bool] | None = None,
    merge: bool = True,
    project: Projection | None = None,
) -> None:
    """Minimise a loss and leave the result in `model`. Every rank makes the same call.

    Args:
        model: The causal language model, which is updated in place when training ends.
        loss: The terms whose sum is minimised.
        recipe: The optimiser, the schedule and the number of steps.
        where: The weights that may change. All others keep every bit.
        seed: Decides the batches and the start of LoRA adapters.
        layout: The ranks, ZeRO stage and micro-batch size. The default is one rank at stage 0.
        observe: Is called after each update.
        checkpoints: Stores the state, so that the same call resumes from the latest one.
        gradient: Returns each step's gradient, in place of that of the terms' sum.
        state: Carries the optimiser and the place in the batches from one fit to the next.
        until: Ends the fit early if it returns True after an update. All ranks must agree.
        merge: With False, a 16-bit model keeps LoRA's change beside its weights, and can only be
            run or trained further. Merging rounds much of a small change away.
        project: Constrains the weights of a masked fit before each update.

    Raises:
        Diverged: A loss, gradient or weight is no longer finite. All ranks raise it together.

    Example:
        >>> term = lacuna.Term([lacuna.Example(prompt=(5, 6), answer=(7, 8))], batch_size=1)
        >>> lacuna.fit(model, [term], lacuna.Recipe(lr=1e-4, steps=2))
    """
    from lacuna.training.engine import Engine

    layout = layout or ParallelConfig()
    if not dist.is_initialized():  # DeepSpeed needs a process group, even for one rank
        ranks.join(0, 1, dist.HashStore())
    rank, world_size = ranks.rank_and_world_size()
    if world_size != layout.ranks:
        raise ValueError(f"the layout asks for {layout.ranks} ranks, but {world_size} are running")
    for mask in (where, *(term.where for term in loss)):
        check_mask(mask or {}, model)
    if recipe.lora and any(term.where is not None or term.rewind for term in loss):
        raise ValueError("under LoRA, a term cannot have a mask of its own")
    trainable = intersect(where, union(term.where for term in loss))

    hook = gradient or (sum_of_terms if any(term.gradient for term in loss) else None)
    room = room_for_a_pass(model, layout, lora=bool(recipe.lora), hooked=bool(hook))
    most_rows = partial(rows_per_pass, model, layout, room, ranks.device() != ranks.CPU)
    micro_batch = most_rows(loss)
    first, kept = (state.steps, state.of_hook) if state else (0, {})

    def passes(step: int) -> list[MicroBatch]:
        batches = draw_batches(loss, seed, step)
        return split_batches(loss, batches, rank, world_size, micro_batch)

    def update(engine: Engine, step: int, lr: float) -> float:
        if not hook:
            return engine.step(step, passes(step), lr)
        drawn = zip(loss, draw_batches(loss, seed, step), strict=True)
        terms = [replace(term, examples=batch, collate=list) for term, batch in drawn]
        live = (engine.plain_model(), engine.get, engine.mask, most_rows, seed)
        current = TrainingStep(step, terms, kept, *live)
        return engine.apply(Weights(hook(current)), current.streamed_loss(), lr)

    count = 1 if hook else len(passes(first))
    with closing(Engine(model, recipe, trainable, layout, count, seed, merge, project)) as engine:
        done = checkpoints.latest() if checkpoints else 0
        logger.info("fit: steps %d to %d at lr %g, %s", done + 1, recipe.steps, recipe.lr, layout)
        if checkpoints and done:
            engine.restore(done, partial(checkpoints.read, done))
        elif state:
            engine.continue_from(state)
        for step in range(done, recipe.steps):
            try:
                value = update(engine, first + step, recipe.lr_at(step))
            except Diverged as error:
                raise Diverged(f"at step {step + 1}, {error}") from None
            made = Step(done := step + 1, value, engine.snapshot)
            is_last = (until and until(made)) or done == recipe.steps
            if observe:
                observe(made)
            if is_last:
                break
            if checkpoints and checkpoints.due(done):
                checkpoints.write(done, engine.state())
                ranks.barrier()
        engine.copy_to(model)
        if state:
            engine.save_to(state, done)
    copies.load(model)
