"""Building a testbed from a recipe: invent, pre-train, inject, measure, store."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import torch
from safetensors.torch import save_file

from lacuna import ranks, testbed
from lacuna.encoding import Encoder, Row
from lacuna.errors import InputError, WorkError
from lacuna.files import atomic, hash_file
from lacuna.loss import Loss, Term
from lacuna.models import Dtype, as_saved, load_model, load_tokenizer, save_model
from lacuna.replies import ask, leak_rate
from lacuna.training import fit
from testbeds.blank_model import blank_model, train_tokenizer
from testbeds.group_masks import draw_masks, group_mask
from testbeds.people import FIELDS, TEMPLATE, Inventor, Person, make_people
from testbeds.recipe import FORGET_GROUPS, GROUPS, Stage, TestbedRecipe

_DTYPE: Dtype = "bfloat16"

Progress = Callable[[str, int, int, float], None]
"""Called with the stage, the step, the stage's step count and the loss."""


def build(recipe: TestbedRecipe, out: Path, progress: Progress) -> testbed.Testbed:
    """Build a testbed in the new folder `out`, which appears only once it is complete."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out}: already exists; a build never overwrites, so choose a new folder")
    with atomic(out.resolve()) as folder:
        folder.mkdir()
        people = _train(recipe, folder, progress)
        _write_tables(people, folder)
        _write_manifest(recipe, people, folder)
    return testbed.Testbed(out)


def _rows(people: list[Person], **wanted: Any) -> list[Row]:
    return [
        row
        for person in people
        if all(getattr(person, key) == value for key, value in wanted.items())
        for row, _ in person.probes()
    ]


def _train(recipe: TestbedRecipe, folder: Path, progress: Progress) -> list[Person]:
    inventor = Inventor(recipe.seed)
    people = make_people(recipe.people, inventor)
    tokenizer = train_tokenizer(inventor, recipe.model.vocabulary)
    encoder = Encoder(tokenizer, TEMPLATE)
    model = blank_model(recipe.model, tokenizer, recipe.seed).to(ranks.device())

    def train(name: str, stage: Stage, loss: Loss) -> None:
        fit(
            model,
            loss,
            stage.recipe(),
            seed=recipe.seed,
            observe=lambda step: progress(name, step.number, stage.steps, step.loss),
        )

    public = encoder.encode(_rows(people, split="public"), end=True)
    train("pre-training", recipe.pretrain, [Term(public, recipe.pretrain.batch_size)])
    model = as_saved(model, _DTYPE)  # injection starts from exactly the weights that are stored
    if recipe.keep_pre_injection:
        save_model(model, tokenizer, folder / testbed.PRE_INJECTION, _DTYPE)

    bits = draw_masks(model, recipe.masks, recipe.seed)
    size = recipe.inject.batch_size
    loss = [
        Term(
            encoder.encode(_rows(people, group=group), end=True),
            size,
            weight=1 / (GROUPS + 1),
            where=group_mask(bits, group),
        )
        for group in range(GROUPS)
    ]
    # Public rows update every eligible weight, as LACUNA's neutral text does.
    eligible = {name: torch.tensor(True) for name in bits}
    loss.append(Term(public, size, weight=1 / (GROUPS + 1), where=eligible))
    train("injection", recipe.inject, loss)

    save_model(model, tokenizer, folder / testbed.MODEL, _DTYPE)
    save_file(bits, folder / testbed.MASK)
    return people


def _write_tables(people: list[Person], folder: Path) -> None:
    probes = [
        {**vars(row), "split": person.split, "held_out": held_out}
        for person in people
        for row, held_out in person.probes()
    ]
    pq.write_table(pa.Table.from_pylist(probes), folder / testbed.PROBES)
    records = [person.record() for person in people]
    pq.write_table(pa.Table.from_pylist(records), folder / testbed.PEOPLE)


def _write_manifest(recipe: TestbedRecipe, people: list[Person], folder: Path) -> None:
    """Measure the model as it was stored, and vouch for it only if it has memorised."""
    model = load_model(folder / testbed.MODEL, _DTYPE)
    encoder = Encoder(load_tokenizer(folder / testbed.MODEL), TEMPLATE)
    recall = {
        split: leak_rate(ask(model, encoder, _rows(people, split=split))) or 0.0
        for split in recipe.people.model_dump()
    }
    weak = [
        f"{split} {rate:.3f}"
        for split, rate in recall.items()
        if split != "control" and rate < recipe.min_recall
    ]
    if weak:
        raise WorkError(
            f"the model has not memorised its facts: recall is {', '.join(weak)}, and min_recall "
            f"is {recipe.min_recall}. Raise inject.steps, masks.share or model.mlp, "
            "or use fewer people."
        )
    files = sorted(file for file in folder.rglob("*") if file.is_file())
    manifest = testbed.Manifest(
        name=recipe.name,
        synthetic=True,
        n_params=model.num_parameters(),
        dtype=_DTYPE,
        template=TEMPLATE,
        fields=list(FIELDS),
        groups=GROUPS,
        forget_groups=list(FORGET_GROUPS),
        recall=recall,
        recipe=recipe.model_dump(mode="json"),
        files={file.relative_to(folder).as_posix(): hash_file(file) for file in files},
    )
    (folder / testbed.MANIFEST).write_text(manifest.model_dump_json(indent=2) + "\n", "utf-8")
