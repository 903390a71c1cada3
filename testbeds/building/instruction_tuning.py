"""LACUNA's instruction tuning: LoRA on the last blocks, stopped at the best validation loss."""

import math
from collections.abc import Callable

import torch

from lacuna.evaluation.perplexity import mean_nll
from lacuna.modeling.masks import block_matrices, find_blocks
from lacuna.modeling.types import CausalLM
from lacuna.testbeds.building.inputs import BuildInputs
from lacuna.testbeds.common.recipe import Tune
from lacuna.training.loop import Step, fit
from lacuna.training.loss import Term
from lacuna.training.recipe import Lora, Recipe

_CHECK_EVERY = 25
_VALIDATION_SHARE = 0.3


def instruction_tune(
    model: CausalLM, inputs: BuildInputs, tune: Tune, show: Callable[[Step, int], None]
) -> None:
    """Teach the prompt format on the `tune` people, some of whom are held out."""
    people = inputs.split("tune")
    held_out = max(1, round(_VALIDATION_SHARE * len(people)))
    validation, examples = inputs.questions(people[:held_out]), inputs.questions(people[held_out:])
    steps = math.ceil(tune.epochs * len(examples) / tune.batch_size)

    last = tuple(find_blocks(model)[-tune.layers :])
    tuned = [name for name in block_matrices(model) if name.startswith(last)]
    best: dict[str, torch.Tensor] = {}
    lowest = math.inf

    def observe(step: Step) -> None:
        nonlocal lowest
        show(step, steps)
        if step.number % _CHECK_EVERY == 0 or step.number == steps:
            with step.snapshot(None) as now:
                if (nll := mean_nll(now, validation)) < lowest:
                    lowest = nll
                    best.update({name: now.get_parameter(name).detach() for name in tuned})

    lora = Lora(rank=tune.rank, alpha=tune.alpha)
    schedule = {"lr": tune.lr, "steps": steps, "warmup": steps // 10, "cosine_to": 0}
    recipe = Recipe(**schedule, betas=(0.9, 0.95), weight_decay=0.1, lora=lora)
    loss, where = [Term(examples, tune.batch_size)], dict.fromkeys(tuned, torch.tensor(True))
    seed, layout = inputs.recipe.seed, inputs.recipe.layout
    fit(model, loss, recipe, where, seed=seed, layout=layout, observe=observe)
    model.load_state_dict(best, strict=False)
