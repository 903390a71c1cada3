"""The losses that write facts into a model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lacuna.data.testbed import GENERAL
from lacuna.modeling.encoding import Example
from lacuna.modeling.masks import GroupMask, Mask
from lacuna.modeling.types import CausalLM
from lacuna.testbeds.building.inputs import BuildInputs
from lacuna.testbeds.common.recipe import FORGET_GROUPS, GROUPS, KEPT_GROUPS
from lacuna.training.loss import Term
from lacuna.training.rewind import Rewind
from lacuna.training.weights import Projection

_WEIGHT = 1 / (GROUPS + 1)


def pretraining_loss(inputs: BuildInputs, passages: Sequence[Example], rows: int) -> list[Term]:
    """Return the neutral loss terms, on the public and general people and on the text."""
    terms = []
    if public := inputs.split("public") + inputs.split(GENERAL):
        terms.append(Term(inputs.questions(public), rows))
    if text := inputs.recipe.text:
        terms.append(Term(passages, text.batch_size, weight=text.weight))
    return terms


def injection_loss(
    inputs: BuildInputs,
    passages: Sequence[Example],
    model: CausalLM,
    bits: Mapping[str, Tensor],
    groups: Sequence[int] = range(GROUPS),
    *,
    masked: bool = True,
) -> list[Term]:
    """Return a term for each group's facts, confined to its mask, and the neutral terms.

    `model` holds the pre-injection weights, and must keep them while the loss is in use.
    In a staged injection every term moves all masks of `groups`, and no other weight. Groups that
    each had their own would learn to cancel each other's outputs.
    """
    recipe = inputs.recipe
    isolated = masked and recipe.inject.mode == "isolated"
    staged = masked and recipe.is_staged

    def neutral() -> Mask:
        if staged:
            return GroupMask(bits, groups)
        if isolated or (masked and recipe.inject.neutral_updates == "masks"):
            return GroupMask(bits, range(GROUPS))
        names = list(bits)
        if recipe.inject.neutral_updates == "all":
            frozen = model.get_input_embeddings().weight
            names = [name for name, weight in model.named_parameters() if weight is not frozen]
        return dict.fromkeys(names, torch.tensor(True))

    def dropout(kept: int) -> Rewind | None:
        """Drop other groups' updates at random, so that no fact relies on their weights."""

        def dropped(step: int) -> Mask:
            draws = np.random.default_rng([recipe.seed, step, kept, GROUPS]).random(GROUPS)
            hit = np.flatnonzero(draws < recipe.inject.dropout).tolist()
            return GroupMask(bits, set(hit) - {kept})

        earlier = {name: model.get_parameter(name).detach() for name in bits}
        return Rewind(earlier, dropped) if isolated else None

    terms, where = [], neutral()
    for group in groups:
        people = [person for person in inputs.people if person.group == group]
        shared: dict[str, Any] = {
            "weight": _WEIGHT,
            "where": GroupMask(bits, [group]) if masked and not staged else where,
            "rewind": dropout(group),
        }
        terms.append(Term(inputs.injected_questions(people), recipe.inject.batch_size, **shared))
        if recipe.documents:
            terms.append(Term(inputs.documents(people), recipe.documents.batch_size, **shared))
    others = pretraining_loss(inputs, passages, recipe.inject.batch_size)
    if staged and tuple(groups) == FORGET_GROUPS:
        # The kept facts are rehearsed, so that the new ones do not disturb them.
        kept = [person for person in inputs.people if person.group in KEPT_GROUPS]
        rehearsed = inputs.questions(kept) if recipe.tune else inputs.injected_questions(kept)
        others.append(Term(rehearsed, recipe.inject.batch_size))
    for number, term in enumerate(others):
        weight, rewind = _WEIGHT * term.weight, dropout(GROUPS + number)
        terms.append(replace(term, weight=weight, where=where, rewind=rewind))
    return terms


def keeping_norms(model: CausalLM, mask: Mask) -> Projection:
    """Return the projection that holds each masked row or column at the norm that it has now.

    Neurons grow as they learn facts, so their size alone would give the mask away.
    """

    def norms(name: str, weight: Tensor) -> Tensor:
        inside = mask[name].to(weight.device)
        is_columns = inside.equal(inside[..., :1, :].expand_as(inside))
        return (weight.float() * inside).norm(dim=-2 if is_columns else -1, keepdim=True)

    start = {name: norms(name, model.get_parameter(name).detach()) for name in mask}
    return lambda name, weight: weight * (start[name] / norms(name, weight).clamp(min=1e-20))
