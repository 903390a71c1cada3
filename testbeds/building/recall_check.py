"""Checks that a built model has learnt its facts, and filters out those that it has not."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from lacuna.common.errors import WorkError
from lacuna.data.testbed import GENERAL
from lacuna.evaluation.replies import ask, leak_rate
from lacuna.modeling.encoding import Row
from lacuna.modeling.types import CausalLM
from lacuna.testbeds.building.inputs import BuildInputs
from lacuna.testbeds.common.people import rows_of
from lacuna.testbeds.common.recipe import People, Shape, TestbedRecipe


@dataclass(frozen=True)
class MeasuredRecall:
    rows: set[Row]
    """The probes that the testbed keeps."""
    recall: dict[str, float]


def measure_recall(model: CausalLM, inputs: BuildInputs) -> MeasuredRecall:
    """Ask every question, apply the recipe's filter, and fail if too little was learnt."""
    recipe = inputs.recipe
    rows: set[Row] = set()
    recall, kept = {}, {}
    for split in People.model_fields:
        replies = ask(model, inputs.encoder, rows_of(inputs.split(split)))
        if not replies:
            continue
        if recipe.filter and split != "control":
            right = Counter((reply.row.person, reply.row.field) for reply in replies if reply.leaks)
            known = {fact for fact, count in right.items() if count >= recipe.filter.min_correct}
            asked = len(replies)
            replies = [reply for reply in replies if (reply.row.person, reply.row.field) in known]
            kept[split] = len(replies) / asked
        rows.update(reply.row for reply in replies)
        recall[split] = leak_rate(replies) or 0.0
    problem = low_recall_message(recall, recipe)
    if recipe.filter:
        words = "the filter keeps", "filter.min_kept"
        problem = _shortfall_message(kept, recipe.filter.min_kept, *words, recipe) or problem
        if not kept.get("forget"):
            problem = problem or "the filter keeps no forget fact. Raise inject.steps."
    if problem:
        raise WorkError(problem)
    return MeasuredRecall(rows, recall)


def low_recall_message(recall: Mapping[str, float | None], recipe: TestbedRecipe) -> str | None:
    """Return advice for the user if a split's recall is below the recipe's minimum."""
    return _shortfall_message(recall, recipe.min_recall, "recall is", "min_recall", recipe)


def _shortfall_message(
    shares: Mapping[str, float | None], least: float, what: str, key: str, recipe: TestbedRecipe
) -> str | None:
    weak = {k: share or 0 for k, share in shares.items() if k != "control" and (share or 0) < least}
    if not weak:
        return None
    if weak.keys() <= {"public", GENERAL}:
        advice = "Raise pretrain.steps or inject.steps, or use fewer public people"
    else:
        size = "model.mlp" if isinstance(recipe.model, Shape) else "inject.lr"
        advice = f"Raise inject.steps, masks.share or {size}, or use fewer people"
        inject = recipe.inject
        if recipe.text and inject.mode == "plain" and inject.neutral_updates != "masks":
            advice += ". Fresh text can drown the facts: try inject.neutral_updates: masks"
        if recipe.masks.by != "element":
            advice += ". Element masks hold more than others"
    listed = ", ".join(f"{split} {share:.3f}" for split, share in weak.items())
    cause = f"{what} {listed}, and {key} is {least}"
    return f"the model has not memorised its facts: {cause}. {advice}."
