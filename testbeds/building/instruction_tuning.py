"""LACUNA's instruction tuning: LoRA on the last blocks, merged where it did best."""

import math
from collections.abc import Callable

import torch

from lacuna.evaluation.perplexity import mean_nll
from lacuna.modeling.masks import block_matrices, find_blocks
from lacuna.modeling.types import CausalLM
from lacuna.training.loop import Step, fit
from lacuna.training.loss import Term
from lacuna.training.recipe import Lora, Recipe
from testbeds.building.inputs import BuildInputs
from testbeds.common.recipe import Tune

_CHECK_EVERY = 25
_CHECK_SHARE = 0.3


def instruction_tune(
    model: CausalLM, inputs: BuildInputs, tune: Tune, show: Callable[[Step, int], None]
) -> None:
    """Teach the prompt format on the `tune` people, some of whom only judge the result."""
    people = inputs.split("tune")
    judges = max(1, round(_CHECK_SHARE * len(people)))
    checks, examples = inputs.questions(people[:judges]), inputs.questions(people[judges:])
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
                if (loss := mean_nll(now, checks)) < lowest:
                    lowest = loss
                    best.update({name: now.get_parameter(name).detach() for name in tuned})

    fit(
        model,
        [Term(examples, tune.batch_size)],
        Recipe(
            lr=tune.lr,
            steps=steps,
            betas=(0.9, 0.95),
            weight_decay=0.1,
            warmup=steps // 10,
            cosine_to=0,
            lora=Lora(rank=tune.rank, alpha=tune.alpha),
        ),
        dict.fromkeys(tuned, torch.tensor(True)),
        seed=inputs.recipe.seed,
        layout=inputs.recipe.layout,
        observe=observe,
    )
    model.load_state_dict(best, strict=False)
