"""LACUNA's instruction tuning: LoRA on the last blocks, merged where it did best."""

import math
from collections.abc import Callable
from typing import Any

import torch
from transformers.pytorch_utils import Conv1D

from lacuna import ranks
from lacuna.loss import Term
from lacuna.masks import block_matrices
from lacuna.perplexity import mean_nll
from lacuna.recipe import Recipe
from lacuna.training import Step, fit
from testbeds.blocks import find_blocks
from testbeds.materials import Materials
from testbeds.recipe import Tune

_CHECK_EVERY = 25
_CHECK_SHARE = 0.3


def instruction_tune(
    model: Any, materials: Materials, tune: Tune, show: Callable[[Step, int], None]
) -> Any:
    """Teach the prompt format on the `tune` people, some of whom only judge the result."""
    from peft import LoraConfig, get_peft_model

    people = materials.split("tune")
    judges = max(1, round(_CHECK_SHARE * len(people)))
    checks, lessons = materials.questions(people[:judges]), materials.questions(people[judges:])
    steps = math.ceil(tune.epochs * len(lessons) / tune.batch_size)

    last = tuple(find_blocks(model)[-tune.layers :])
    targets = [n.removesuffix(".weight") for n in block_matrices(model) if n.startswith(last)]
    config = LoraConfig(
        r=tune.rank,
        lora_alpha=tune.alpha,
        target_modules=targets,
        fan_in_fan_out=isinstance(model.get_submodule(targets[0]), Conv1D),
    )
    torch.manual_seed(materials.recipe.seed)
    wrapped = get_peft_model(model, config).eval()  # adds the adapters to `model` itself
    adapters = {name: w for name, w in model.named_parameters() if w.requires_grad}
    best: dict[str, torch.Tensor] = {}
    lowest = math.inf

    def observe(step: Step) -> None:
        nonlocal lowest
        show(step, steps)
        if step.number % _CHECK_EVERY == 0 or step.number == steps:
            step.copy_to(model)
            if (loss := ranks.from_first(mean_nll(model, checks))) < lowest:
                lowest = loss
                best.update({name: weight.detach().clone() for name, weight in adapters.items()})

    fit(
        model,
        [Term(lessons, tune.batch_size)],
        Recipe(
            lr=tune.lr,
            steps=steps,
            betas=(0.9, 0.95),
            weight_decay=0.1,
            warmup=steps // 10,
            cosine_to=0,
        ),
        dict.fromkeys(adapters, torch.tensor(True)),
        seed=materials.recipe.seed,
        layout=materials.recipe.layout,
        observe=observe,
    )
    model.load_state_dict(best, strict=False)
    return wrapped.merge_and_unload()
